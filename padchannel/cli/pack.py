"""Pack a dataset into a few large files that load faster, with not a pixel changed.

Run the same command again to continue after an interruption, or to check and repair a pack.
"""

import argparse
import time
from pathlib import Path

from padchannel.terminal import Terminal

_SECONDS_BETWEEN_LOG_LINES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", type=Path, help="a dataset, in any layout")
    parser.add_argument("destination", metavar="DEST", type=Path, help="a folder for the pack")


def run(arguments: argparse.Namespace) -> None:
    from padchannel.data.pack.writing import pack

    printed = time.monotonic()

    def show(stage: str, done: int, total: int) -> None:
        nonlocal printed
        due = done == total or time.monotonic() - printed >= _SECONDS_BETWEEN_LOG_LINES
        printed = time.monotonic() if due else printed
        terminal.progress(stage, done, total, line=f"{stage}: {done / total:.0%}" if due else "")

    with Terminal() as terminal:
        terminal.say(f"Reading {arguments.source}")
        pack(arguments.source, arguments.destination, terminal.say, show)
    size = sum(path.stat().st_size for path in arguments.destination.expanduser().iterdir())
    print(f"Packed {size / 1e6:,.1f} MB. Use it with --data-path {arguments.destination}")
