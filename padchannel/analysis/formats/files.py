"""The files of a report, among them one HTML page that needs no other."""

import base64
import shutil
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from padchannel.analysis.formats.csv_files import (
    RUN_COLUMNS,
    accuracy_csv,
    run_rows,
    runs_csv,
    table_csv,
)
from padchannel.analysis.formats.latex import report_latex, table_latex
from padchannel.analysis.formats.manifest import replace_report
from padchannel.analysis.formats.markdown import report_markdown, table_markdown
from padchannel.analysis.formats.outline import outline, report_text
from padchannel.analysis.names import numbered_apart, slug
from padchannel.analysis.report import Report, Section
from padchannel.analysis.table import DASH, Chart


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

    slugs = numbered_apart(slug(section.group.name) for section in report.sections)
    folders = [f"{name}/" for name in slugs] if len(slugs) != 1 else [""]
    texts = {"accuracy.csv": accuracy_csv(report), "runs.csv": runs_csv(report), **extra}
    places = list(zip(report.sections, folders, strict=True))
    charts = {each.group.name: draw_figures(each.arms, each.races, to) for each, to in places}
    tables = [
        (folder, table, "" if table in section.cost_tables else _context(section))
        for section, folder in places
        for table in section.tables
    ]
    if report.overview:
        tables.append(("", report.overview, ""))
        charts[""] = [draw_groups(report.compared)]
    for folder, table, context in tables:
        texts[f"{folder}{table.name}.md"] = table_markdown(table, context)
        texts[f"{folder}{table.name}.tex"] = table_latex(table, context)
        texts[f"{folder}{table.name}.csv"] = table_csv(table)
    texts["report.md"] = report_markdown(outline(report, charts))
    texts["report.tex"] = report_latex(outline(report, charts))
    texts["report.html"] = report_html(report, charts)

    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    for chart in (chart for group in charts.values() for chart in group):
        files |= {f"{chart.stem}.pdf": chart.pdf, f"{chart.stem}.png": chart.png}
    return files


def _context(section: Section) -> str:
    """Whose accuracies these are, for a table that is pasted away from its report."""
    complete = all(arm.complete for arm in section.arms)
    return section.group.description + ("" if complete else " Incomplete runs were counted.")


def report_html(report: Report, charts: Mapping[str, Sequence[Chart]]) -> str:
    environment = Environment(
        loader=PackageLoader("padchannel.analysis", "formats"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    runs = defaultdict(list)
    for group, *row in run_rows(report):
        runs[group or "Left out"].append([_cell(value) for value in row])
    return environment.get_template("report.html.jinja").render(
        report=report,
        charts=charts,
        run_header=[column.replace("_", " ").capitalize() for column in RUN_COLUMNS[1:]],
        runs=runs,
    )


def _cell(value: object) -> str:
    if value is None or value == "":
        return DASH
    return f"{value:.3f}" if isinstance(value, float) else str(value)
