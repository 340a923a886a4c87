"""Train one run, or continue it.

Takes the flags of torchvision's classification reference script. A flag overrides the config
file, which overrides the default.
"""

import argparse

from padchannel.cli.flags import add_training_flags, training_settings

add_arguments = add_training_flags


def run(arguments: argparse.Namespace) -> None:
    config, checkpoint = training_settings(arguments)
    config.required_data_path()

    from padchannel.evaluation.command import evaluate
    from padchannel.training.run import train

    (evaluate if config.test_only else train)(config, checkpoint)
