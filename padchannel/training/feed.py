"""From a dataset to normalised batches on the device."""

from collections.abc import Iterable, Iterator

import torch

from padchannel.config import TrainConfig
from padchannel.data.index import Index
from padchannel.data.loader import Batch, ImageLoader
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.training.distributed import Group

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def build_loader(
    index: Index, split: str, config: TrainConfig, device: torch.device, group: Group
) -> ImageLoader:
    preset: TrainPreset | EvalPreset
    if split == "train":
        preset = TrainPreset(
            crop_size=config.train_crop_size,
            crop_scale=config.train_crop_scale,
            interpolation=config.interpolation,
            auto_augment=config.auto_augment,
            ra_magnitude=config.ra_magnitude,
            augmix_severity=config.augmix_severity,
        )
    else:
        preset = EvalPreset(config.val_resize_size, config.val_crop_size, config.interpolation)
    repeated = split == "train" and config.ra_sampler and group.size > 1
    return ImageLoader(
        index,
        split,
        batch_size=config.batch_size,
        seed=config.seed or 0,
        workers=config.workers,
        preset=preset,
        rank=group.rank,
        world_size=group.size,
        repeats=config.ra_reps if repeated else 1,
        pin_memory=device.type == "cuda",
    )


def feed(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Images cross to the device as uint8, a quarter of the bytes, and are normalised there."""
    mean, std = (torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, STD))
    for images, labels in _copied(batches, device) if device.type == "cuda" else batches:
        yield images.div(255).sub_(mean).div_(std), labels


def _copied(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Python runs ahead of the GPU, so a copy on its own stream overlaps the previous step."""
    copying, computing = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for batch in batches:
        with torch.cuda.stream(copying):
            images, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        computing.wait_stream(copying)
        images.record_stream(computing)
        labels.record_stream(computing)
        yield images, labels
