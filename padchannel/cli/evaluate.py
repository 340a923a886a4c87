"""Score a checkpoint or a run folder on a validation set."""

import argparse
from functools import partial
from pathlib import Path

from padchannel.cli.flags import add_settings, typed_settings
from padchannel.config_files import resolve

_FROM_CHECKPOINT = "by default the checkpoint's, or else"
_HELP = {
    "model": "a torchvision classifier; needed only if the checkpoint cannot tell",
    "variant": "padding method; needed only if the checkpoint cannot tell",
    "data_path": "a dataset, or a bare folder of classes",
    "batch_size": "images in a batch (default: 32)",
    "model_ema": "score the moving average instead",
    "interpolation": f"resizing filter; {_FROM_CHECKPOINT} bilinear",
    "val_resize_size": f"shorter side before cropping; {_FROM_CHECKPOINT} 256",
    "val_crop_size": f"side of the central crop; {_FROM_CHECKPOINT} 224",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        type=Path,
        required=True,
        metavar="FILE_OR_RUN",
        help="a checkpoint, state dict or safetensors file, or a run folder for its best epoch",
    )
    others = ["class_order", "device", "workers", "use_deterministic_algorithms"]
    add_settings(parser, [*_HELP, *others], _HELP, titled=False)


def run(arguments: argparse.Namespace) -> None:
    from padchannel.evaluation.command import evaluate, open_weights

    evaluate(*resolve({}, typed_settings(arguments), partial(open_weights, arguments.checkpoint)))
