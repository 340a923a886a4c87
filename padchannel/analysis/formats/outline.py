"""A report as blocks in reading order, and their plain text. Other formats restyle the blocks."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from padchannel.analysis.report import Report
from padchannel.analysis.table import AS_ASCII, Chart, Table
from padchannel.analysis.tables.accuracy import groups_table
from padchannel.analysis.tables.replication import verdict_sentence
from padchannel.terminal import aligned, printable


class Heading(NamedTuple):
    text: str
    minor: bool = False


class Code(NamedTuple):
    lines: list[str]


#: A str is a paragraph, and a list is bullet points.
Block = Heading | Code | str | list[str] | Table | Chart


def outline(report: Report, charts: Mapping[str, Sequence[Chart]]) -> Iterator[Block]:
    for section in report.sections:
        yield from (Heading(section.group.name), section.group.description, section.standing)
        if section.claims:
            yield Heading("Verdicts", minor=True)
            yield [verdict_sentence(claim) for claim in section.claims]
        yield from section.tables
        yield from (Heading("What the data supports", minor=True), section.conclusions)
        yield from charts.get(section.group.name, [])
        yield Heading("To repeat these runs", minor=True)
        yield [f"{name}: {fact}" for name, fact in section.facts.items()]
        if section.commands:
            yield Code([printable(line) for line in section.commands])
    if report.compared:
        yield from (Heading("All groups"), groups_table(report.compared))
        yield from charts.get("", [])
    if report.notes:
        yield from (Heading("Notes"), report.notes)


def report_text(report: Report, width: int) -> str:
    """The same on a terminal and in a redirected log."""
    return "\n\n".join(_block(block, width) for block in outline(report, {})).translate(AS_ASCII)


def _block(block: Block, width: int) -> str:
    match block:
        case Heading(text, minor):
            return f"{_wrap(text, width)}\n{('-' if minor else '=') * min(width, len(text))}"
        case Code(lines):
            return "\n".join(lines)
        case list():
            return "\n".join(_wrap(f"- {item}", width, indent="  ") for item in block)
        case Table(title=title, notes=notes):
            grids = [aligned([part.header, *part.rows]) for part in block.parts(width)]
            return "\n\n".join([_wrap(title, width), *grids, _wrap(" ".join(notes), width)]).strip()
        case _:
            return _wrap(str(block), width)


def _wrap(text: str, width: int, indent: str = "") -> str:
    # Paths stay whole, so that they can be copied.
    wrapper = textwrap.TextWrapper(
        width, "", indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(printable(text))
