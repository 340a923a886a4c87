"""Pack a dataset into a few large files that load faster, with not a pixel changed.

Run the same command again to continue after an interruption, or to check and repair a pack.
"""

import argparse
import sys
import time
from pathlib import Path

_SECONDS_BETWEEN_LOG_LINES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", type=Path, help="a dataset, in any layout")
    parser.add_argument("destination", metavar="DEST", type=Path, help="a folder for the pack")


def run(arguments: argparse.Namespace) -> None:
    from rich.progress import Progress, TaskID

    from padchannel.data.index import Index
    from padchannel.data.packing import pack

    def announce(split: str, index: Index) -> None:
        print(f"{split}: {index.describe()}", flush=True)

    print(f"Reading {arguments.source}", flush=True)

    # Redrawn from this thread, since packing forks and a drawing thread might hold a lock then.
    terminal = sys.stdout.isatty()
    interval = 0.2 if terminal else _SECONDS_BETWEEN_LOG_LINES
    tasks: dict[str, TaskID] = {}
    shown = time.monotonic()
    with Progress(auto_refresh=False, disable=not terminal) as bars:

        def show(stage: str, done: int, total: int) -> None:
            nonlocal shown
            if done < total and time.monotonic() - shown < interval:
                return
            shown = time.monotonic()
            if not terminal:
                print(f"{stage}: {done / total:.0%}", flush=True)
                return
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done, refresh=True)

        pack(arguments.source, arguments.destination, announce, show)

    size = sum(path.stat().st_size for path in arguments.destination.expanduser().iterdir())
    print(f"Packed {size / 1e6:,.1f} MB. Use it with --data-path {arguments.destination}")
