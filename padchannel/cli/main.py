"""Train, evaluate and compare CNNs with and without PadChannel."""

import argparse
import atexit
import gc
import os
import sys
from importlib import import_module

from padchannel.errors import PadChannelError, Stopped, explain
from padchannel.registry import load_plugin
from padchannel.signals import interrupting

COMMANDS = (
    "train",
    "tune",
    "evaluate",
    "export",
    "analyze",
    "demo",
    "study",
    "status",
    "pack",
    "inspect",
)

# Importing torch makes a million lasting objects, and searching them for garbage takes seconds.
gc.set_threshold(50_000)
atexit.register(gc.freeze)


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        with interrupting():
            arguments = _parser(argv).parse_args(argv)
            if getattr(arguments, "plugin", None):  # the only place where a user's code is run
                arguments.plugin = load_plugin(arguments.plugin)
            arguments.command(arguments)
            sys.stdout.flush()
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        return stopped.exit_status
    except BrokenPipeError:  # as in `padchannel status runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (PadChannelError, OSError) as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        return explain(error).exit_status
    return 0


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="padchannel", description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in argv[:1] if argv and argv[0] in COMMANDS else COMMANDS:
        command = import_module(f"padchannel.cli.{name}")
        description = command.__doc__ or ""
        subparser = subparsers.add_parser(
            name, help=description.splitlines()[0], description=description
        )
        command.add_arguments(subparser)
        subparser.set_defaults(command=command.run)
    return parser
