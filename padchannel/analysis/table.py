"""Tables and charts, ready for any format, and how their numbers are written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rich.cells import cell_len

from padchannel.analysis.statistics import Test

DASH = "–"
GAP = 2
#: Our own signs, for places that may not show Unicode: a terminal, and a CSV opened in Excel.
AS_ASCII = str.maketrans("–×†“”", '-x*""')


@dataclass(frozen=True)
class Table:
    #: The stem of its files.
    name: str
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    #: Where a table that is too wide is best divided: the first column of the second part.
    divide_at: int | None = None

    @property
    def widths(self) -> list[int]:
        return [max(map(cell_len, column)) for column in zip(self.header, *self.rows, strict=True)]

    def parts(self, width: int) -> list["Table"]:
        """The table in parts of at most `width` characters, each repeating the first column."""
        widths = self.widths
        if sum(widths) + GAP * (len(widths) - 1) <= width:
            return [self]
        parts = [[0, 1]]
        for column in range(2, len(widths)):
            needed = sum(widths[taken] + GAP for taken in parts[-1]) + widths[column]
            if column == self.divide_at or needed > width:
                parts.append([0])
            parts[-1].append(column)
        return [self._with_columns(columns) for columns in parts]

    def _with_columns(self, columns: Sequence[int]) -> "Table":
        header, *rows = ([row[column] for column in columns] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows)


@dataclass(frozen=True)
class Chart:
    #: Its path within the report, without the suffix.
    stem: str
    title: str
    note: str
    inches: float
    pdf: bytes
    png: bytes


def number(value: float | None, form: str = "", unit: str = "") -> str:
    return DASH if value is None else f"{value:{form}}{unit}"


def percent(value: float | None) -> str:
    return number(value, ".3f", "%")


def change(value: float | None) -> str:
    return number(value, "+.3f", "%")


def probability(p: float | None, digits: int = 4) -> str:
    if p is not None and p < 10**-digits:
        return f"<{10**-digits:.{digits}f}"
    return number(p, f".{digits}f")


def interval(test: Test | None, digits: int = 3) -> str:
    return f"{test.low:+.{digits}f} to {test.high:+.{digits}f}" if test else DASH
