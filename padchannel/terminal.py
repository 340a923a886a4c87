"""What people read: lines, a live bar, tables and quantities."""

import io
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

_SECONDS_BETWEEN_DRAWS = 0.25


class Terminal:
    """Never raises: a closed pipe or a full disk under a log must not cost any training.

    Runs that share a terminal each have a `prefix`, and then print plain lines.
    """

    def __init__(self, prefix: str = "", silent: bool = False) -> None:
        self.log_file: Path | None = None  # once set, it gets the earlier lines too
        self._unlogged: list[str] = []
        self._prefix, self._silent = prefix, silent
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=None),
            MofNCompleteColumn(),
            TextColumn("{task.fields[news]}"),
            transient=True,
            auto_refresh=False,  # a drawing thread would contend with the step
            disable=silent or bool(prefix) or not sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("", news="", visible=False)
        self._drawn = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            with suppress(OSError):
                self._bar.stop()

    def say(self, line: str) -> None:
        self._update(visible=False)
        self._print(line)
        self.log(line)

    def log(self, line: str) -> None:
        self._unlogged.append(stamped(line))
        if self.log_file is not None:
            with suppress(OSError), self.log_file.open("a", errors="backslashreplace") as file:
                file.writelines(self._unlogged)
            self._unlogged.clear()

    def progress(self, title: str, done: int, total: int, news: str = "", line: str = "") -> None:
        """Move the bar or, where there is none, print `line`."""
        if self._bar.disable and line:
            self._print(line)
        elif time.monotonic() - self._drawn >= _SECONDS_BETWEEN_DRAWS:
            self._update(description=title, completed=done, total=total, news=news, visible=True)
            self._drawn = time.monotonic()

    def tracked(self, items: Any, title: str) -> Iterator[Any]:
        """A bar for a pass that is too short to deserve lines in a log."""
        for done, item in enumerate(items):
            self.progress(title, done, len(items))
            yield item

    def _update(self, **fields: Any) -> None:
        with suppress(OSError):
            self._bar.update(self._task, refresh=True, **fields)

    def _print(self, line: str) -> None:
        if not self._silent:
            with suppress(OSError):
                print(self._prefix + line, flush=True)


def stamped(line: str) -> str:
    return f"{datetime.now():%Y-%m-%d %H:%M:%S}  {line}\n"


def aligned(rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    """A table under its header, with numbers to the right. No cell is ever cut or wrapped."""
    grid = Table.grid(padding=(0, 2))
    for number in range(len(rows[0])):
        grid.add_column(justify="left" if number < text_columns else "right")
    # A cell for each column, as rich would need seconds for thousands of cells.
    columns = zip(*rows, strict=True)
    grid.add_row(*(Text("\n".join(printable(str(cell)) for cell in each)) for each in columns))
    Console(file=(text := io.StringIO()), width=100_000, color_system=None).print(grid)
    return text.getvalue().rstrip("\n")


def printable(text: str) -> str:
    """A file's name may hold escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)


def duration(seconds: float) -> str:
    """The two largest units, such as '3d 4h' or '5m 07s'."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def speed(images_per_second: float) -> str:
    return f"{images_per_second:,.{int(images_per_second < 100)}f}"
