"""Write a model's weights alone, with what `evaluate` and `load_model` need to read them back."""

import argparse
from functools import partial
from pathlib import Path

from padchannel.cli.flags import WEIGHTS_HELP, add_settings, typed_settings
from padchannel.config_files import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN", type=Path, help="a run folder, or a checkpoint")
    parser.add_argument("out", metavar="OUT.safetensors", type=Path)
    help = {"model_ema": "take the moving average instead"} | WEIGHTS_HELP
    add_settings(parser, help, help, titled=False)


def run(arguments: argparse.Namespace) -> None:
    from padchannel.evaluation.command import open_weights, trained_from
    from padchannel.evaluation.portable import export

    opening = partial(open_weights, arguments.source)
    trained = trained_from(*resolve({}, typed_settings(arguments), opening))
    export(trained, arguments.out)
    for note in trained.checkpoint.notes:
        print(note)
    print(f"Wrote {arguments.out}, from {trained.checkpoint.origin}")
