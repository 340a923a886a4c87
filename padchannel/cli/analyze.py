"""Turn run folders, console logs and CSV files into the paper's tables and figures."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from padchannel.analysis.report import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a run folder, a console log of the reference script, a CSV with the columns "
        "model,variant,run,top1, or a folder to search for all of these",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="also write the tables (Markdown, LaTeX, CSV), the figures and report.html here",
    )
    parser.add_argument(
        "--level",
        type=float,
        metavar="PERCENT",
        help="Figure 4 marks the epoch at which each curve first reaches this top-1 accuracy "
        "(default: just under each model's lowest peak)",
    )
    parser.add_argument(
        "--include-unfinished", action="store_true", help="count runs that have epochs to go"
    )
    parser.add_argument(
        "--include-partial", action="store_true", help="count runs whose first epochs are missing"
    )
    logs = parser.add_argument_group("console logs")
    logs.add_argument("--model", help="the model of logs that have no Namespace line")
    logs.add_argument("--variant", help="their variant, such as baseline or pad-channel")
    logs.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="ARGUMENT",
        help="pool logs that differ in this argument: data_path for copies of one dataset, or one "
        "that a fork added (may be repeated)",
    )


def run(arguments: argparse.Namespace) -> None:
    from padchannel.analysis.report import Options
    from padchannel.analysis.sources.logs import LogOptions

    ignore = [name.replace("-", "_") for name in arguments.ignore]
    options = Options(
        include_unfinished=arguments.include_unfinished,
        include_partial=arguments.include_partial,
        level=arguments.level,
        logs=LogOptions(arguments.model, arguments.variant, ignore),
    )
    report(arguments.paths, arguments.out, options)


def report(
    paths: Sequence[Path], out: Path | None = None, options: "Options | None" = None
) -> None:
    """Print the tables for the runs in `paths` and, given `out`, write the whole report there."""
    from padchannel.analysis.formats.terminal import report_text
    from padchannel.analysis.manifest import replace_report
    from padchannel.analysis.report import Options, build_report

    built = build_report(paths, options or Options(), count_ahead=True)
    if out is not None:
        from padchannel.analysis.output import report_files

        # Written first, so that `| head` cannot lose the files.
        replace_report(out, report_files(built))
    text = report_text(built, shutil.get_terminal_size().columns)
    if out is not None:
        text += f"\n\nTables and figures: {out / 'report.html'}"
    # A name that the terminal's encoding lacks is no reason to show nothing.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
