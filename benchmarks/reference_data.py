"""The input pipeline of torchvision's reference script, as a baseline."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL.Image import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

Step = Callable[[Image], Image]

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def train_transform(
    crop_size: int = 224, interpolation: str = "bilinear", augment: Sequence[Step] = ()
) -> transforms.Compose:
    mode = transforms.InterpolationMode(interpolation)
    crop = transforms.RandomResizedCrop(crop_size, interpolation=mode)
    return _normalised(crop, transforms.RandomHorizontalFlip(), *augment)


def eval_transform(resize_size: int = 256, crop_size: int = 224) -> transforms.Compose:
    return _normalised(transforms.Resize(resize_size), transforms.CenterCrop(crop_size))


def reference_loader(
    folder: Path, transform: transforms.Compose, *, batch_size: int, workers: int, shuffle: bool
) -> DataLoader:
    return DataLoader(
        ImageFolder(folder, transform),
        batch_size,
        shuffle=shuffle,
        num_workers=workers,
        pin_memory=torch.cuda.is_available(),
    )


def _normalised(*steps: Step) -> transforms.Compose:
    return transforms.Compose(
        [
            *steps,
            transforms.PILToTensor(),
            transforms.ConvertImageDtype(torch.float),
            transforms.Normalize(MEAN, STD),
        ]
    )
