"""One HTML page that needs no other file."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from padchannel.analysis.figures import Picture
from padchannel.analysis.formats.csv_files import RUN_COLUMNS, run_rows
from padchannel.analysis.report import Report
from padchannel.analysis.table import DASH


def report_html(report: Report, pictures: Mapping[str, Sequence[Picture]]) -> str:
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
        pictures=pictures,
        run_header=[column.replace("_", " ").capitalize() for column in RUN_COLUMNS[1:]],
        runs=runs,
    )


def _cell(value: object) -> str:
    if value is None or value == "":
        return DASH
    return f"{value:.3f}" if isinstance(value, float) else str(value)
