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
from padchannel.errors import InputError, reason


class Job(NamedTuple):
    samples: list[int]
    seed: int
    epoch: int
    positions: range  # In the epoch, counted over all ranks.


class Filler:
    def __init__(self, index: Index, preset: TrainPreset | EvalPreset, *, cached: bool) -> None:
        self._index, self._preset = index, preset
        self._packed = index.layout == PACK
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
                out[row] = self._pixels(partial(train_pixels, preset, draws[row]), sample)
            return
        decode = partial(self._pixels, partial(eval_pixels, preset))
        if self._cache is not None:
            self._cache.fill(job.samples, out, decode)
        else:
            for row, sample in enumerate(job.samples):
                out[row] = decode(sample)

    def _pixels(self, transform: Callable[[Picture], np.ndarray], sample: int) -> np.ndarray:
        try:
            data = self._index.read(sample)
            return transform(open_record(data) if self._packed else open_picture(data))
        except (InputError, OSError) as error:
            remedy = (
                f"The pack is cut or damaged. {REPAIR}"
                if self._packed
                else "Repair or replace it, then run the same command again."
            )
            where = self._index.locate(sample)
            raise InputError(f"Cannot read {where}: {reason(error)}. {remedy}") from None
