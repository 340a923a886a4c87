"""The rows of a CSV file, however a person or a spreadsheet saved it."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from padchannel.analysis.names import squash
from padchannel.errors import InputError

MAX_BYTES = 16 * 2**20
MAX_TITLE_ROWS = 50
_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


class NotResultsError(InputError):
    """The file is of another kind, rather than a faulty table of results."""


def read_rows(
    path: Path, is_header: Callable[[list[str]], object]
) -> tuple[list[str], dict[int, list[str]]]:
    """The first row whose squashed cells make a header, if any, and the later rows by line."""
    if path.stat().st_size > MAX_BYTES:
        raise NotResultsError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a CSV.")
    # Only names and numbers matter, so a title in another encoding does no harm.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    for (start, line), separator in product(enumerate(lines[:MAX_TITLE_ROWS], 1), _SEPARATORS):
        text = line[: csv.field_size_limit()]
        header = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        if is_header(headings := [squash(cell) for cell in header]):
            return header, dict(_rows(path, lines, start, separator, headings))
    return [], {}


def _rows(
    path: Path, lines: list[str], start: int, separator: str, headings: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """As wide as the header, and without empty rows, comments and the header again."""
    width = max(column for column, text in enumerate(headings) if text) + 1
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            # A spreadsheet's leading apostrophe only says that the cell is text.
            cells = [cell.strip().removeprefix("'") for cell in row]
            if "".join(cells)[:1] in ("", "#") or list(map(squash, cells)) == headings:
                continue
            if any(cell[:1].isdigit() for cell in cells[width:]):
                raise csv.Error(
                    "there are more values than headings. If the numbers have decimal commas, "
                    "quote them or separate the columns with semicolons"
                )
            yield start + reader.line_num, cells + [""] * (len(headings) - len(cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}.") from None


@contextmanager
def blaming(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}.") from None


def read_number(text: str) -> float | None:
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def read_setting(text: str) -> object:
    number = read_number(text)
    if number is None:
        return {"true": True, "false": False, "null": None}.get(text.lower(), text)
    return int(number) if number.is_integer() else number


def read_accuracy(text: str) -> float:
    value = read_number(text.removesuffix("%").strip())
    if value is None or value > 100.001:  # timm's sums in fp32 can pass 100
        raise InputError(f"{text[:40]!r} is not an accuracy between 0 and 100, such as 76.286")
    return value
