"""The presets, applied to one picture. All chance comes from the numbers passed in."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from PIL import Image

from padchannel.data.decode.pictures import Box, Picture, check_size, whole
from padchannel.data.presets import EvalPreset, TrainPreset

# The use of each of an image's draws. The first twenty are ten tries at a crop's area and ratio.
_TRIES = 10
_TOP, _LEFT, _FLIP, _AUGMENT = range(2 * _TRIES, 2 * _TRIES + 4)
_MAX_RATIO = 4 / 3


def train_pixels(preset: TrainPreset, draws: Sequence[float], picture: Picture) -> np.ndarray:
    box = random_box(picture.width, picture.height, preset.crop_scale, draws)
    flip = draws[_FLIP] < 0.5
    pixels = picture.crop(box, "BGR" if flip else "RGB")
    pixels = resize(pixels, preset.crop_size, preset.interpolation)
    if flip:
        pixels = _reverse_rows(pixels)
    if preset.auto_augment is not None:
        # torchvision draws from the global generator, so lend it a seed and then put it back.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(draws[_AUGMENT] * 2**53))
            pixels = np.asarray(auto_augment(preset)(Image.fromarray(pixels)))
    return pixels


def eval_pixels(preset: EvalPreset, picture: Picture) -> np.ndarray:
    """Exactly the pixels of torchvision's `Resize` and `CenterCrop` on a Pillow image."""
    shorter, size = min(picture.width, picture.height), preset.crop_size
    width = int(preset.resize_size * picture.width / shorter)
    height = int(preset.resize_size * picture.height / shorter)
    check_size(width, height)
    image = Image.fromarray(whole(picture)).resize((width, height), _filter(preset.interpolation))
    left, top = (_centre(length, size) - preset.margin for length in (width, height))
    return np.asarray(image.crop((left, top, left + preset.side, top + preset.side)))


def random_box(width: int, height: int, scale: Sequence[float], draws: Sequence[float]) -> Box:
    """A box distributed like that of torchvision's `RandomResizedCrop`."""
    for attempt in range(_TRIES):
        area = width * height * (scale[0] + (scale[1] - scale[0]) * draws[2 * attempt])
        ratio = _MAX_RATIO ** (2 * draws[2 * attempt + 1] - 1)
        box_width, box_height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < box_width <= width and 0 < box_height <= height:
            top = int(draws[_TOP] * (height - box_height + 1))
            left = int(draws[_LEFT] * (width - box_width + 1))
            return Box(top, left, box_height, box_width)
    box_width = min(width, round(height * _MAX_RATIO))
    box_height = min(height, round(width * _MAX_RATIO))
    return Box((height - box_height) // 2, (width - box_width) // 2, box_height, box_width)


def resize(pixels: np.ndarray, size: int, interpolation: str) -> np.ndarray:
    pixels = np.ascontiguousarray(pixels)
    if interpolation != "bilinear":  # torch's other filters stray too far from Pillow's.
        return np.asarray(Image.fromarray(pixels).resize((size, size), _filter(interpolation)))
    # Channels-last uint8 is the form for which torch has vector code.
    image = torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    image = torch.nn.functional.interpolate(image, (size, size), mode="bilinear", antialias=True)
    return image.numpy()[0].transpose(1, 2, 0)


@cache
def auto_augment(preset: TrainPreset) -> Callable[[Image.Image], Image.Image]:
    from torchvision import transforms  # Slow to import, and few recipes need it.

    mode = transforms.InterpolationMode(preset.interpolation)
    match preset.auto_augment:
        case "ra":
            return transforms.RandAugment(magnitude=preset.ra_magnitude, interpolation=mode)
        case "ta_wide":
            return transforms.TrivialAugmentWide(interpolation=mode)
        case "augmix":
            return transforms.AugMix(severity=preset.augmix_severity, interpolation=mode)
        case policy:
            return transforms.AutoAugment(transforms.AutoAugmentPolicy(policy), interpolation=mode)


def _centre(length: int, size: int) -> int:
    """Where a central crop starts. A crop larger than the image is padded with black."""
    return round((length - size) / 2) if length >= size else -((size - length) // 2)


def _filter(interpolation: str) -> Image.Resampling:
    return Image.Resampling[interpolation.removesuffix("-exact").upper()]


def _reverse_rows(pixels: np.ndarray) -> np.ndarray:
    """Reverse the bytes of each row, which turns a BGR image into its RGB mirror image.

    Swapping whole words is many times faster than moving three-byte pixels, and unlike torch's
    flip it wakes no thread pool.
    """
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    word = math.gcd(rows.shape[1], 8)
    return rows.view(f">u{word}")[:, ::-1].astype(f"<u{word}").view(np.uint8).reshape(pixels.shape)
