"""Run a small real study, from JPEG files to tables, in a few minutes.

ResNet18 with and without PadChannel, three seeds each, on a slice of Fashion-MNIST
(Zalando Research, MIT licence).
"""

import argparse
from pathlib import Path

from padchannel.cli import study
from padchannel.config_files import SHIPPED

_HELP = {
    "output_dir": "the demo's folder (default: runs/demo)",
    "data_path": "another dataset in place of the shipped one",
    "device": "cuda, cuda:N or cpu; if unset, a GPU where there is one",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_study_flags(parser, _HELP)
    parser.set_defaults(study=SHIPPED / "demo.yaml", output_dir="runs/demo", device="any")


def run(arguments: argparse.Namespace) -> None:
    if "data_path" not in arguments:
        from padchannel.study.fashion import write_demo_dataset

        arguments.data_path = Path(arguments.output_dir).expanduser() / "data"
        write_demo_dataset(arguments.data_path)
    study.run(arguments)
