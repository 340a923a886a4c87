"""A short timing of the real pipeline, from image files to updated weights."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import count

import torch

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_dataset, open_split
from padchannel.nn.models import build_model, build_skeleton
from padchannel.training.checks import check_last_batch, check_settings
from padchannel.training.devices import computing_on, find_device, wait_for
from padchannel.training.distributed import Group
from padchannel.training.feed import build_loader, feed
from padchannel.training.step import Learner, checkpoint_bytes, place
from padchannel.training.tally import Tally


@dataclass(frozen=True)
class Timing:
    images_per_second: float
    seconds_per_epoch: float
    checkpoint_bytes: int


def time_run(config: TrainConfig, seconds: float = 2.0) -> Timing:
    device = find_device(config.device)
    check_settings(config, device, Group())
    train_index, val_index = open_dataset(config.required_data_path())
    skeleton = build_skeleton(config.model, len(train_index.classes), config.variant)

    def steady(steps: Generator[int], seconds: float) -> float:
        with closing(steps):
            next(steps)  # the first step picks and compiles kernels
            if device.type == "cuda":  # and meanwhile the loader has run ahead
                images_per_second(steps, device, seconds)
            return images_per_second(steps, device, seconds)

    with computing_on(device, config.use_deterministic_algorithms):
        training = steady(training_steps(config, device), seconds)
        validating = steady(_validation_steps(config, device), seconds / 4)
    epoch = len(train_index) / training + (1 + config.model_ema) * len(val_index) / validating
    return Timing(training, epoch, checkpoint_bytes(skeleton, config))


def training_steps(config: TrainConfig, device: torch.device) -> Generator[int]:
    """The work of the training loop without end. Yields the images in each step."""
    index, group = open_split(config.required_data_path(), "train"), Group()
    with build_loader(index, "train", config, device, group) as loader:
        check_last_batch(config, loader)
        model = build_model(config.model, len(index.classes), config.variant)
        learner, tally = Learner(model, len(index.classes), config, device, group), Tally(device)
        for epoch in count():
            for step, (images, labels) in enumerate(feed(loader, device)):
                tally.add(*learner.step(images, labels, epoch, step), len(labels))
                yield len(labels)


def images_per_second(steps: Iterator[int], device: torch.device, seconds: float) -> float:
    """Take steps for about this long, and at least one."""
    wait_for(device)
    images, began = 0, time.perf_counter()
    while not images or time.perf_counter() - began < seconds:
        images += next(steps)
    wait_for(device)
    return images / (time.perf_counter() - began)


@torch.no_grad()
def _validation_steps(config: TrainConfig, device: torch.device) -> Generator[int]:
    """After the first epoch validation images come from a cache, so the model is their cost."""
    model = place(build_model(config.model, variant=config.variant), device).eval()
    side = config.val_crop_size
    blank = torch.zeros(config.batch_size, side, side, 3, device=device).permute(0, 3, 1, 2)
    while True:
        yield len(model(blank))
