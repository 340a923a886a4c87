"""Filling one batch with pixels: the work that a loader's workers do."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from padchannel.data import sampling
from padchannel.data.decode.pictures import Picture, open_picture
from padchannel.data.index.packs import PACK, REPAIR
from padchannel.data.index.table import Index
from padchannel.data.pack.records import open_record
from padchannel.data.pixel_cache import PixelCache
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.data.transforms import auto_augment, eval_pixels, train_pixels
from padchannel.errors import ChangedDataError, DatasetError, InputError, reason


class Job(NamedTuple):
    samples: list[int]
    seed: int
    epoch: int
    positions: range  # In the epoch, counted over all ranks.


class Filler:
    def __init__(self, index: Index, preset: TrainPreset | EvalPreset, *, cached: bool) -> None:
        self._index, self._preset = index, preset
        self._cache = None
        if isinstance(preset, EvalPreset):
            self._cache = PixelCache(index, preset) if cached else None
        elif preset.auto_augment is not None:
            auto_augment(preset)  # Import torchvision once, rather than in every worker.

    def __call__(self, job: Job, out: np.ndarray) -> None:
        preset = self._preset
        if isinstance(preset, TrainPreset):
            self._index.read_ahead(job.samples)
            draws = sampling.draws(job.seed, job.epoch, job.positions).tolist()
            for row, sample in enumerate(job.samples):
                out[row] = pixels_of(self._index, partial(train_pixels, preset, draws[row]), sample)
            return
        decode = partial(pixels_of, self._index, partial(eval_pixels, preset))
        if self._cache is not None:
            self._cache.fill(job.samples, out, decode)
        else:
            for row, sample in enumerate(job.samples):
                out[row] = decode(sample)


def pixels_of(index: Index, transform: Callable[[Picture], np.ndarray], sample: int) -> np.ndarray:
    packed = index.layout == PACK
    try:
        data = index.read(sample)
        return transform(open_record(data) if packed else open_picture(data))
    except OSError as error:
        raise DatasetError(
            f"Cannot read {index.locate(sample)}: {reason(error)}. "
            "Bring the file or its disk back, and the same command continues."
        ) from None
    except InputError as error:
        remedy = (
            f"The pack is cut or damaged. {REPAIR}"
            if packed
            else "Replace it under the same name, with a sound copy or else any image of its "
            "class, and the same command continues. Deleting it would make this another dataset."
        )
        where = index.locate(sample)
        raise ChangedDataError(f"Cannot read {where}: {reason(error)}. {remedy}") from None
