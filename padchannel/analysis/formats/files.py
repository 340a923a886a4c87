"""The files of a report, among them one HTML page that needs no other."""

import base64
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from padchannel.analysis.formats import csv_files
from padchannel.analysis.formats.latex import report_latex, table_latex
from padchannel.analysis.formats.manifest import replace_report
from padchannel.analysis.formats.markdown import report_markdown, table_markdown
from padchannel.analysis.formats.outline import Block, Code, Heading, outline, report_text
from padchannel.analysis.names import numbered_apart, slug
from padchannel.analysis.report import Report
from padchannel.analysis.table import Chart, Table, number
from padchannel.analysis.tables.accuracy import groups_table


def publish_report(
    report: Report, out: Path | None, extra: Mapping[str, str] | None = None
) -> None:
    """Print the tables and, given `out`, write the whole report there, with any `extra` files."""
    text = report_text(report, shutil.get_terminal_size().columns)
    try:
        if out is not None:  # Written first, so that `| head` cannot lose the files.
            replace_report(out, report_files(report, extra or {}))
            text += f"\n\nTables and figures: {out / 'report.html'}"
    finally:
        # A name that the terminal's encoding lacks is no reason to show nothing.
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))


def report_files(report: Report, extra: Mapping[str, str]) -> dict[str, bytes]:
    """Each file's content by its path. With several groups, each has a folder of its own."""
    from padchannel.analysis.figures import draw_figures, draw_groups  # slow to import

    texts = {**csv_files.unrounded(report), **extra}
    charts: dict[str, list[Chart]] = {}

    def add(folder: str, table: Table, context: str) -> None:
        texts[f"{folder}{table.name}.md"] = table_markdown(table, context)
        texts[f"{folder}{table.name}.tex"] = table_latex(table, context)
        texts[f"{folder}{table.name}.csv"] = csv_files.table_csv(table)

    slugs = numbered_apart(slug(section.group.name) for section in report.sections)
    for section, name in zip(report.sections, slugs, strict=True):
        folder = f"{name}/" if len(slugs) > 1 else ""
        charts[section.group.name] = draw_figures(section, folder)
        # Whose accuracies these are, for a table that is pasted away from its report.
        caveat = "" if section.complete else " Incomplete runs were counted."
        whose = section.group.description + caveat
        for table in section.tables:
            add(folder, table, "" if table in section.cost_tables else whose)
    if report.compared:
        add("", groups_table(report.compared), "")
        charts[""] = [draw_groups(report.compared)]
    blocks = list(outline(report, charts))
    texts["report.md"] = report_markdown(blocks)
    texts["report.tex"] = report_latex(blocks)
    texts["report.html"] = report_html([*blocks, *_sources(report)])

    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    for chart in (chart for group in charts.values() for chart in group):
        files |= {f"{chart.stem}.pdf": chart.pdf, f"{chart.stem}.png": chart.png}
    return files


def report_html(blocks: list[Block]) -> str:
    loader = PackageLoader("padchannel.analysis", "formats")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    for kind in (Heading, Code, Table, Chart):
        pages.tests[kind.__name__] = lambda block, kind=kind: isinstance(block, kind)
    return pages.get_template("report.html.jinja").render(blocks=blocks)


def _sources(report: Report) -> Iterable[Block]:
    groups = defaultdict(list)
    for group, *row in csv_files.run_rows(report):
        cells = [number(value, ".3f" if isinstance(value, float) else "") for value in row]
        groups[str(group) or "Left out"].append(cells)
    header = [column.replace("_", " ").capitalize() for column in csv_files.RUN_COLUMNS[1:]]
    yield Heading("Where each run came from")
    yield from (Table("runs", group, header, rows) for group, rows in groups.items())
