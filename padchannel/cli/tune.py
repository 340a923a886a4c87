"""Check and time each form of the training step on this machine, and keep the fastest.

Takes the flags of `train`, and needs no dataset. A long run does this by itself, once.
"""

import argparse
import json
import sys
from functools import partial

from padchannel.cli.flags import add_training_flags, training_settings
from padchannel.errors import PadChannelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(arguments: argparse.Namespace) -> None:
    config, _ = training_settings(arguments)

    from padchannel.hardware.devices import describe_device, find_device
    from padchannel.training.run import check_image_sizes
    from padchannel.training.tuning.choice import bits_repeat
    from padchannel.training.tuning.search import SETTINGS, Tuner

    say = partial(print, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    device = find_device(config.device)
    check_image_sizes(config)
    say(f"Device: {describe_device(device)}")
    tuner = Tuner(config, device)
    tuner.tune(say, afresh=True)
    best = tuner.best()
    chosen = best.form.model_dump(include=set(SETTINGS)) if best else None
    if arguments.json:
        forms = [each.summary() | {"chosen": each is best} for each in tuner.verdicts.values()]
        print(json.dumps({"chosen": chosen, "forms": forms}, indent=2))
    if best is None or chosen is None:
        raise PadChannelError("No form with the settings that you gave passed. Leave them out.")

    flags = " ".join(f"--{'' if on else 'no-'}{name}" for name, on in chosen.items())
    say(f"Chosen: {best.form} ({flags.replace('_', '-')})")
    if bits_repeat(config, device):
        say("Runs here repeat bit for bit, so they take this form only if given those flags.")
