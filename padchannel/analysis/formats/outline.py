"""A report as blocks in reading order, and their plain text. Other formats restyle the blocks."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from padchannel.analysis.report import Report
from padchannel.analysis.table import AS_ASCII, Chart, Table
from padchannel.terminal import aligned, printable


@dataclass(frozen=True)
class Heading:
    text: str


#: A str is a paragraph, and a list is bullet points.
Block = Heading | str | list[str] | Table | Chart


def outline(report: Report, charts: Mapping[str, Sequence[Chart]]) -> Iterator[Block]:
    for section in report.sections:
        yield Heading(section.group.name)
        yield section.group.description
        yield from section.tables
        yield "What the data supports:"
        yield section.conclusions
        yield from charts.get(section.group.name, [])
    if report.overview:
        yield Heading("All groups")
        yield report.overview
        yield from charts.get("", [])
    if report.notes:
        yield Heading("Notes")
        yield report.notes


def report_text(report: Report, width: int) -> str:
    """The same on a terminal and in a redirected log."""
    return "\n\n".join(_block(block, width) for block in outline(report, {})).translate(AS_ASCII)


def _block(block: Block, width: int) -> str:
    match block:
        case Heading(text):
            return f"{_wrap(text, width)}\n{'=' * min(width, len(text))}"
        case list():
            return "\n".join(_wrap(f"- {item}", width, indent="  ") for item in block)
        case Table(title=title, notes=notes):
            grids = [aligned([part.header, *part.rows]) for part in block.parts(width)]
            return "\n\n".join([_wrap(title, width), *grids, _wrap(" ".join(notes), width)]).strip()
        case _:
            return _wrap(str(block), width)


def _wrap(text: str, width: int, indent: str = "") -> str:
    # Paths stay whole, so that they can be copied.
    return textwrap.fill(
        printable(text),
        width,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
