"""How an image becomes a square of pixels. config.py has the defaults and the limits."""

from dataclasses import dataclass

from padchannel.config import TrainConfig

_DEFAULT = TrainConfig()


class _Preset:
    def __post_init__(self) -> None:
        split = "train" if isinstance(self, TrainPreset) else "val"
        settings = {n: n if n in TrainConfig.model_fields else f"{split}_{n}" for n in vars(self)}
        given = {settings[name]: value for name, value in vars(self).items()}
        checked = TrainConfig.of(given, type(self).__name__)
        vars(self).update({name: getattr(checked, key) for name, key in settings.items()})


@dataclass(frozen=True)
class TrainPreset(_Preset):
    """A random resized crop, a flip half of the time, then any automatic augmentation."""

    crop_size: int = _DEFAULT.train_crop_size
    crop_scale: tuple[float, float] = _DEFAULT.train_crop_scale
    interpolation: str = _DEFAULT.interpolation
    auto_augment: str | None = None
    ra_magnitude: int = _DEFAULT.ra_magnitude
    augmix_severity: int = _DEFAULT.augmix_severity


@dataclass(frozen=True)
class EvalPreset(_Preset):
    """The shorter side resized to `resize_size`, then the central `crop_size` square."""

    resize_size: int = _DEFAULT.val_resize_size
    crop_size: int = _DEFAULT.val_crop_size
    interpolation: str = _DEFAULT.interpolation
