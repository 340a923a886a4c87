"""How an image becomes a square of pixels. config.py has the defaults and the limits."""

from dataclasses import dataclass

from padchannel.config import TrainConfig

_DEFAULT = TrainConfig()


class _Preset:
    crop_size: int
    margin = 0

    @property
    def side(self) -> int:
        return self.crop_size + 2 * self.margin

    def __post_init__(self) -> None:
        split = "train" if isinstance(self, TrainPreset) else "val"
        names = vars(self).keys() - {"margin"}
        settings = {n: n if n in TrainConfig.model_fields else f"{split}_{n}" for n in names}
        given = {key: getattr(self, name) for name, key in settings.items()}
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
    margin: int = 0
    """Further pixels on every side, which are black beyond the image."""
