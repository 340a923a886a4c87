"""Settings that would otherwise fail only once training is under way."""

import torch

from padchannel.config import TrainConfig
from padchannel.data.loader import ImageLoader
from padchannel.errors import InputError
from padchannel.nn.models import build_skeleton, check_image_size
from padchannel.training.distributed import Group


def check_settings(config: TrainConfig, device: torch.device, group: Group) -> None:
    if config.world_size != group.size:
        raise InputError(
            f"This run has world_size {config.world_size}, but {group.size} process was started. "
            f"Launch it with: torchrun --nproc-per-node {config.world_size} train.py ..."
        )
    if config.sync_bn and group.size > 1 and device.type != "cuda":
        raise InputError("torch synchronises batch norm only on GPUs. Leave out --sync-bn.")
    check_image_sizes(config)


def check_image_sizes(config: TrainConfig) -> None:
    for size in {config.train_crop_size, config.val_crop_size}:
        check_image_size(config.model, config.variant, size)


def check_last_batch(config: TrainConfig, loader: ImageLoader) -> None:
    """Batch norm cannot train on one image once the feature maps have shrunk to 1×1."""
    if (loader.samples - 1) % config.batch_size:
        return
    model = build_skeleton(config.model, variant=config.variant).train()
    side = config.train_crop_size
    try:
        model(torch.empty(1, 3, side, side, device="meta"))
    except ValueError:
        raise InputError(
            f"{loader.samples:,} images in batches of {config.batch_size} leave a batch of one, "
            f"too few for {config.model}'s batch norm at {side} pixels. "
            "Choose another --batch-size."
        ) from None
