"""GitHub-flavoured Markdown."""

import html
import re
from collections.abc import Iterable

from padchannel.analysis.formats.outline import Block, Code, Heading
from padchannel.analysis.table import Chart, Table


def escape(text: str) -> str:
    text = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", text)


def table_markdown(table: Table, context: str = "") -> str:
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    alignment = ["---", *["---:"] * (len(header) - 1)]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, alignment, *rows))
    notes = escape(" ".join([*table.notes, context]))
    return f"**{escape(table.title)}**\n\n{grid}\n" + (f"\n{notes}\n" if notes else "")


def report_markdown(blocks: Iterable[Block]) -> str:
    return "\n".join(["# PadChannel report\n", *map(_block, blocks)])


def _block(block: Block) -> str:
    match block:
        case Heading(text, minor):
            return f"{'###' if minor else '##'} {escape(text)}\n"
        case Code(lines):  # none of which starts with a backtick
            return "\n".join(["```sh", *lines, "```\n"])
        case str():
            return f"{escape(block)}\n"
        case list():
            return "".join(f"- {escape(item)}\n" for item in block)
        case Table():
            return table_markdown(block)
        case Chart(stem, title, note):
            return f"![{escape(title)}]({stem}.png)\n\n**{escape(title)}.** {escape(note)}\n"
