"""Turn run folders, console logs and CSV files into a verdict on each of the paper's claims."""

import argparse
from dataclasses import fields
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a run folder, a console log, timm's summary.csv, a CSV with the columns "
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
        help="the top-1 accuracy at which to compare convergence (default: near the peak)",
    )
    parser.add_argument(
        "--include-unfinished",
        action="store_true",
        help="count runs that have epochs to go, and compare all over the epochs that all have",
    )
    parser.add_argument(
        "--at-epoch",
        type=int,
        metavar="N",
        help="compare the first N epochs of every run that has so many, finished or not",
    )
    parser.add_argument(
        "--include-partial", action="store_true", help="count runs whose first epochs are missing"
    )
    parser.add_argument("--plugin", help="to count the costs of its models, for logs and CSV files")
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
    from padchannel.analysis.formats.files import publish_report
    from padchannel.analysis.report import build_report
    from padchannel.analysis.run import Options

    given = {field.name: getattr(arguments, field.name) for field in fields(Options)}
    given["ignore"] = [name.replace("-", "_") for name in arguments.ignore]
    publish_report(build_report(arguments.paths, Options(**given)), arguments.out)
