"""GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator, Mapping, Sequence

from padchannel.analysis.figures import Picture
from padchannel.analysis.report import Report
from padchannel.analysis.table import Table

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def escape(text: str) -> str:
    text = re.sub(r"[<>&]", lambda match: _ENTITIES[match[0]], " ".join(text.split()))
    return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", text)


def table_markdown(table: Table, context: str = "") -> str:
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    alignment = ["---", *["---:"] * (len(header) - 1)]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, alignment, *rows))
    notes = escape(" ".join([*table.notes, context]))
    return f"**{escape(table.title)}**\n\n{grid}\n" + (f"\n{notes}\n" if notes else "")


def report_markdown(report: Report, pictures: Mapping[str, Sequence[Picture]]) -> str:
    return "\n".join(_blocks(report, pictures))


def _blocks(report: Report, pictures: Mapping[str, Sequence[Picture]]) -> Iterator[str]:
    yield "# PadChannel report\n"
    for section in report.sections:
        yield f"## {escape(section.group.name)}\n"
        yield f"{escape(section.group.description)}\n"
        yield _bullets(section.conclusions)
        yield from map(table_markdown, section.tables)
        for picture in pictures[section.group.name]:
            yield f"![{escape(picture.title)}]({picture.stem}.png)\n"
            yield f"**{escape(picture.title)}.** {escape(picture.note)}\n"
    if report.notes:
        yield "## Notes\n"
        yield _bullets(report.notes)


def _bullets(items: list[str]) -> str:
    return "".join(f"- {escape(item)}\n" for item in items)
