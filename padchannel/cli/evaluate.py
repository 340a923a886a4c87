"""Score a checkpoint, a run or a whole study on any test set."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from padchannel.cli.flags import WEIGHTS_HELP, add_settings, typed_settings
from padchannel.config import TrainConfig
from padchannel.config_files import resolve
from padchannel.runs.folder import RECORD, find_runs

PROBES = ("no-border", "fake-border", "shift")
_FROM_CHECKPOINT = "by default the checkpoint's, or else"
_HELP = WEIGHTS_HELP | {
    "data_path": "a dataset, or a bare folder of classes",
    "classes": "only these classes, as in training; by default those of the run's subset",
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
        help="a checkpoint, state dict or safetensors file, a run folder for its best epoch, "
        "or a study's folder for all its finished runs",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write the report and each image's predictions here"
    )
    parser.add_argument(
        "--probe",
        nargs="+",
        action="extend",
        default=[],
        choices=PROBES,
        help="score also like this",
    )
    parser.add_argument(
        "--restrict-classes",
        action="store_true",
        help="in the tables, let only the set's classes compete",
    )
    others = ["class_order", "device", "workers", "use_deterministic_algorithms"]
    add_settings(parser, [*_HELP, *others], _HELP, titled=False)


def run(arguments: argparse.Namespace) -> None:
    from padchannel.evaluation.command import evaluate, evaluate_study, open_weights
    from padchannel.evaluation.testbed import Extras

    def settle(source: Path) -> tuple[TrainConfig, Any]:
        return resolve({}, typed_settings(arguments), partial(open_weights, source))

    source = arguments.checkpoint.expanduser()
    probes = tuple(probe for probe in PROBES if probe in arguments.probe)
    extras = Extras(probes, arguments.restrict_classes, arguments.out)
    if source.is_dir() and not (source / RECORD).exists() and find_runs(source):
        evaluate_study(source, settle, extras)
    else:
        evaluate(*settle(source), extras)
