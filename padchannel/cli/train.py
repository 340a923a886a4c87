"""Train one run, or continue it.

Takes the flags of torchvision's classification reference script. A flag overrides the config
file, which overrides the default.
"""

import argparse

from padchannel.cli.flags import add_settings, typed_settings
from padchannel.config import TrainConfig
from padchannel.config_files import read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a YAML file of settings, or a shipped one: resnet50, ...")
    add_settings(parser, TrainConfig.model_fields)


def run(arguments: argparse.Namespace) -> None:
    from_file = read_config(arguments.config) if arguments.config else {}
    settings = from_file | typed_settings(arguments)
    config = TrainConfig.of(settings)
    if config.resume is None:
        config.required_data_path()

    if config.test_only:
        from padchannel.training.evaluation import evaluate_only

        evaluate_only(settings)
    else:
        from padchannel.training.run import train

        train(settings)
