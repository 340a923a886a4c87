"""The command line, with the small models and with faults planted in some forms of the step.

PLANTED is a list such as "channels-last=crash,compile=hang". Trials import this file too.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

import torch
import torchvision

from padchannel.cli.main import main
from padchannel.training.step import Learner
from padchannel.training.tuning import choice, trial
from tests.helpers import SMALL_MODELS


def layers(learner, kind):
    return [layer for layer in learner.model.modules() if isinstance(layer, kind)]


def halved_gradient(learner, share=0.5):
    convolutions = layers(learner, torch.nn.Conv2d)
    convolutions[len(convolutions) // 2].weight.register_hook(lambda gradient: gradient * share)


def stale_statistics(learner):
    layers(learner, torch.nn.BatchNorm2d)[-1].momentum = 0.0


def frozen_rate(learner):
    begin = learner.begin_epoch
    learner.begin_epoch = lambda rate: begin(1.0)


def skipped_short_batch(learner):
    step, size = learner.step, learner.config.batch_size
    learner.step = lambda images, *rest: len(images) == size and step(images, *rest)


def stale_input(learner):
    run, first = learner.graph.run, []
    learner.graph.run = lambda step, *batch: first.append(batch) or run(step, *first[0])


def frozen_dropout(learner):
    run = learner.graph.run

    def seeded_once(*arguments):
        if learner.graph._warm_stream is not None:
            torch.cuda.manual_seed(1)
        run(*arguments)

    learner.graph.run = seeded_once


def slow(learner):
    """While the file that SLOW_WHILE names exists."""
    step, flag = learner.step, Path(os.environ["SLOW_WHILE"])
    learner.step = lambda *arguments: time.sleep(0.05 * flag.exists()) or step(*arguments)


def crash(learner):
    ctypes.string_at(0)


def hang(learner):
    time.sleep(3600)


def out_of_memory(learner):
    raise torch.OutOfMemoryError


def planting(faults):
    build = Learner.__init__

    def build_faulty(learner, *arguments):
        build(learner, *arguments)
        if fault := faults.get(str(learner.form)):
            globals()[fault](learner)

    return build_faulty


if __name__ in ("__main__", "__mp_main__"):
    torchvision.models._api.BUILTIN_MODELS.update(SMALL_MODELS)
    trial._TIMED_SECONDS = 0
    choice.STEPS_WORTH_TUNING = 10
    planted = os.environ.get("PLANTED", "").split(",")
    Learner.__init__ = planting(dict(fault.split("=") for fault in planted if fault))
if __name__ == "__main__":
    # RANKS stands in for torchrun, which would import torch once more for each rank.
    if ranks := int(os.environ.get("RANKS", 0)):
        rank = next((rank for rank in range(1, ranks) if not os.fork()), 0)
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
    sys.exit(main())
