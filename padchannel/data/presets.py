"""How an image becomes a square of pixels. The defaults are torchvision's ImageNet recipe."""

from dataclasses import dataclass
from typing import Literal, get_args

from padchannel.errors import InputError, suggest

Interpolation = Literal[
    "nearest", "nearest-exact", "bilinear", "bicubic", "box", "hamming", "lanczos"
]
AutoAugment = Literal["ra", "ta_wide", "augmix", "imagenet", "cifar10", "svhn"]
INTERPOLATIONS: tuple[str, ...] = get_args(Interpolation)
AUTO_AUGMENTS: tuple[str, ...] = get_args(AutoAugment)
MAX_SIZE = 8192

# Pillow shears and rotates with these alone.
_AFFINE_INTERPOLATIONS = INTERPOLATIONS[:4]


@dataclass(frozen=True)
class TrainPreset:
    """A random resized crop, a flip half of the time, then any automatic augmentation."""

    crop_size: int = 224
    crop_scale: tuple[float, float] = (0.08, 1.0)
    interpolation: str = "bilinear"
    auto_augment: str | None = None
    ra_magnitude: int = 9
    augmix_severity: int = 3

    def __post_init__(self) -> None:
        _check_range("crop_size", self.crop_size, 1, MAX_SIZE)
        _check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if len(self.crop_scale) != 2 or not 0 < self.crop_scale[0] <= self.crop_scale[1] <= 1:
            raise InputError(
                f"crop_scale is {self.crop_scale}; give the least and the greatest share of the "
                "image's area, such as (0.08, 1.0)."
            )
        if self.auto_augment is not None:
            _check_choice("auto_augment", self.auto_augment, AUTO_AUGMENTS)
            _check_choice(
                "With auto_augment, interpolation", self.interpolation, _AFFINE_INTERPOLATIONS
            )
            _check_range("ra_magnitude", self.ra_magnitude, 0, 30)
            _check_range("augmix_severity", self.augmix_severity, 1, 10)


@dataclass(frozen=True)
class EvalPreset:
    """The shorter side resized to `resize_size`, then the central `crop_size` square."""

    resize_size: int = 256
    crop_size: int = 224
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        _check_range("resize_size", self.resize_size, 1, MAX_SIZE)
        _check_range("crop_size", self.crop_size, 1, MAX_SIZE)
        _check_choice("interpolation", self.interpolation, INTERPOLATIONS)


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}; give a whole number from {least} to {most}.")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(
            f"{name} cannot be {value!r}; choose from {', '.join(choices)}."
            + suggest(str(value), choices)
        )
