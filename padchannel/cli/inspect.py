"""Show what padding and stride do in each layer of a model, and what a variant costs.

With --out, also draw how often each input pixel is used and, for a trained model, the kernels
that its mask has learned and the response that they give at the border.
"""

import argparse
from pathlib import Path

from padchannel.cli.flags import WEIGHTS_HELP
from padchannel.config import TrainConfig
from padchannel.registry import variant_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="MODEL",
        help="a model such as resnet50 or timm/NAME, a run folder or a checkpoint",
    )
    parser.add_argument(
        "--variant",
        nargs="+",
        metavar="NAME",
        help=f"the variants to cost, from {', '.join(variant_names())} "
        "(default: the checkpoint's, or pad-channel)",
    )
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="PIXELS",
        help="the side of the input (default: the checkpoint's validation crop, or 224)",
    )
    parser.add_argument("--model", help="the architecture, if a checkpoint does not name it")
    parser.add_argument("--plugin", help=WEIGHTS_HELP["plugin"])
    parser.add_argument("--out", type=Path, metavar="DIR", help="a folder for the figures")


def run(arguments: argparse.Namespace) -> None:
    from padchannel.inspection.report import inspect

    source, model = arguments.source, arguments.model
    variants = [TrainConfig.of({"variant": name}).variant for name in arguments.variant or ()]
    for paragraph in inspect(source, model, variants, arguments.image_size, arguments.out):
        print(paragraph)
