"""A short timing of the real pipeline, from image files to updated weights."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat

import torch

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_dataset
from padchannel.data.loader import Batch, ImageLoader
from padchannel.nn.models import build_model
from padchannel.training.checks import check_last_batch, check_settings
from padchannel.training.devices import computing_on, find_device, wait_for
from padchannel.training.distributed import Group
from padchannel.training.feed import build_loader, feed
from padchannel.training.step import Learner


@dataclass(frozen=True)
class Timing:
    images_per_second: float
    seconds_per_epoch: float
    checkpoint_bytes: int


def time_run(config: TrainConfig, seconds: float = 3.0) -> Timing:
    device, group = find_device(config.device), Group()
    check_settings(config, device, group)
    train_index, val_index = open_dataset(config.required_data_path())
    classes = len(train_index.classes)
    with (
        computing_on(device, config.use_deterministic_algorithms),
        build_loader(train_index, "train", config, device, group) as loader,
    ):
        check_last_batch(config, loader)
        model = build_model(config.model, classes, config.variant)
        learner = Learner(model, classes, config, device, group)
        batches = endless(loader, device)

        def train_step() -> int:
            images, labels = next(batches)
            learner.step(images, labels, epoch=0, step=1)
            return len(labels)

        # Validation images come from a cache after the first epoch, so the model is their cost.
        side = config.val_crop_size
        blank = torch.zeros(config.batch_size, side, side, 3, device=device).permute(0, 3, 1, 2)
        training = images_per_second(train_step, device, seconds)
        with torch.no_grad():
            validating = images_per_second(lambda: len(model.eval()(blank)), device, seconds / 4)
    passes = 1 + config.model_ema
    epoch = len(train_index) / training + passes * len(val_index) / validating
    return Timing(training, epoch, learner.checkpoint_bytes())


def endless(loader: ImageLoader, device: torch.device) -> Iterator[Batch]:
    return feed(chain.from_iterable(repeat(loader)), device)


def images_per_second(step: Callable[[], int], device: torch.device, seconds: float) -> float:
    """Time `step`, which returns the images that it did, after warming up for half as long."""

    def rate(duration: float) -> float:
        images, began = 0, time.perf_counter()
        while not images or time.perf_counter() - began < duration:
            images += step()
        wait_for(device)
        return images / (time.perf_counter() - began)

    if device.type == "cuda":
        step()  # this one picks and compiles kernels, which can outlast the whole warm-up
    rate(seconds / 2)
    return rate(seconds)
