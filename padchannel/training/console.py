"""What a run tells people: a live bar on a terminal, plain lines elsewhere, and train.log."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

Item = TypeVar("Item")

_SECONDS_BETWEEN_DRAWS = 0.25


class Console:
    """Never raises: a closed pipe or a full disk under a log must not cost any training.

    Runs that share a terminal each have a `prefix`, and then print plain lines.
    """

    def __init__(self, prefix: str = "", silent: bool = False) -> None:
        self.log_file: Path | None = None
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
        if not self._bar.disable:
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

    def log_to(self, file: Path) -> None:
        """What has been said so far goes in with the next line."""
        self.log_file = file

    def log(self, line: str) -> None:
        self._unlogged.append(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {line}\n")
        if self.log_file is not None:
            with suppress(OSError), self.log_file.open("a", errors="backslashreplace") as file:
                file.writelines(self._unlogged)
            self._unlogged.clear()

    def progress(self, title: str, done: int, total: int, news: str) -> None:
        if self._bar.disable:
            self._print(f"{title}  step {done}/{total}  {news}")
        self._draw(title, done, total, news)

    def tracked(self, items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
        """A bar for a pass that is too short to deserve lines in a log."""
        for done, item in enumerate(items):
            self._draw(title, done, total, news="")
            yield item

    def _draw(self, title: str, done: int, total: int, news: str) -> None:
        if time.monotonic() - self._drawn >= _SECONDS_BETWEEN_DRAWS:
            self._update(description=title, completed=done, total=total, news=news, visible=True)
            self._drawn = time.monotonic()

    def _update(self, **fields: Any) -> None:
        if not self._bar.disable:
            with suppress(OSError):
                self._bar.update(self._task, refresh=True, **fields)

    def _print(self, line: str) -> None:
        if not self._silent:
            with suppress(OSError):
                print(self._prefix + line, flush=True)
