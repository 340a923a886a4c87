"""LaTeX. A table needs only the booktabs package; the whole report also graphicx and parskip."""

import re
from collections.abc import Iterable

from padchannel.analysis.formats.outline import Block, Code, Heading
from padchannel.analysis.table import Chart, Table

#: Characters that fit across a page with one-inch margins, at the size that tables are set in.
_WIDTH = 112

_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the end of a row, a bare [ or * would be read as its option.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        "×": r"$\times$",
        "†": r"\dag{}",
    }
)
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,booktabs,graphicx,parskip}
\usepackage[margin=1in]{geometry}
\begin{document}
\raggedright
{\LARGE PadChannel report\par}
"""


def escape(text: str) -> str:
    text = " ".join(text.split()).translate(_REPLACEMENTS | {ord("-"): "\0"})
    # A hyphen before a number is a minus sign, and two hyphens are not a dash.
    text = re.sub(r"(?<![^\s(])\0(?=\d)", "$-$", text)
    return re.sub(r"\0(?=\0)", "-{}", text).replace("\0", "-")


def table_latex(table: Table, context: str = "") -> str:
    """A float to \\input. LaTeX numbers it, so the caption drops the paper's number."""
    caption = " ".join([re.sub(r"^Table \d\. ", "", table.title) + ".", *table.notes, context])
    return (
        "\\begin{table*}[tp]\n\\centering\n"
        f"{_tabulars(table)}\\caption{{{escape(caption)}}}\n\\end{{table*}}\n"
    )


def report_latex(blocks: Iterable[Block]) -> str:
    return "\n".join([_PREAMBLE, *map(_block, blocks), "\\end{document}\n"])


def _block(block: Block) -> str:
    match block:
        case Heading(text, minor):
            return f"\\{'subsub' * minor}section*{{{escape(text)}}}"
        case Code(lines):
            straight = (escape(line).replace("'", r"\textquotesingle{}") for line in lines)
            return (
                "{\\footnotesize\\ttfamily\\parskip=0pt\n" + "\\par\n".join(straight) + "\\par}\n"
            )
        case str():
            return f"{escape(block)}\n"
        case list():
            items = "".join(f"\\item {escape(item)}\n" for item in block)
            return f"\\begin{{itemize}}\n{items}\\end{{itemize}}\n"
        case Table():
            return _exhibit(block.title, _tabulars(block), " ".join(block.notes))
        case Chart(stem, title, note):
            return _exhibit(title, f"\\includegraphics{{{stem}.pdf}}\n", note)


def _exhibit(title: str, body: str, note: str) -> str:
    return (
        f"\\subsubsection*{{{escape(title)}}}\n{body}"
        f"\\par\\nopagebreak\\smallskip{{\\footnotesize {escape(note)}\\par}}\n"
    )


def _tabulars(table: Table) -> str:
    parts = "\\par\\medskip\n".join(map(_tabular, table.parts(_WIDTH)))
    return f"{{\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}%\n{parts}\\par}}\n"


def _tabular(table: Table) -> str:
    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (table.header, *table.rows))
    start = f"\\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    lines = [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"
