"""Plain text, the same on a terminal and in a redirected log. No cell is ever cut."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len

from padchannel.analysis.report import Report
from padchannel.analysis.table import AS_ASCII, GAP, Table


def report_text(report: Report, width: int) -> str:
    return "\n\n".join(_paragraphs(report, width)).translate(AS_ASCII)


def _paragraphs(report: Report, width: int) -> Iterator[str]:
    for section in report.sections:
        yield _heading(f"Group: {section.group.name}", width)
        yield _wrap(section.group.description, width)
        for table in section.tables:
            yield _wrap(table.title, width)
            yield from map(_grid, table.parts(width))
            if table.notes:
                yield _wrap(" ".join(table.notes), width)
        yield "What the data supports"
        yield _bullets(section.conclusions, width)
    if report.notes:
        yield _heading("Notes", width)
        yield _bullets(report.notes, width)


def _grid(table: Table) -> str:
    widths = table.widths
    lines = []
    for row in (table.header, ["-" * width for width in widths], *table.rows):
        padding = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = (space + cell for space, cell in zip(padding[1:], row[1:], strict=True))
        lines.append((" " * GAP).join([row[0] + padding[0], *numbers]))
    return "\n".join(lines)


def _heading(text: str, width: int) -> str:
    return f"{_wrap(text, width)}\n{'=' * min(width, cell_len(text))}"


def _bullets(items: list[str], width: int) -> str:
    return "\n".join(_wrap(f"- {item}", width, indent="  ") for item in items)


def _wrap(text: str, width: int, indent: str = "") -> str:
    # A file's name may hold escape sequences. Paths stay whole, so that they can be copied.
    text = "".join(character if character.isprintable() else "?" for character in text)
    return textwrap.fill(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
