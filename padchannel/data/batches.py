"""Filling one batch with pixels: the work that a loader's workers do."""

from typing import NamedTuple

import numpy as np

from padchannel.data import sampling
from padchannel.data.index import Index
from padchannel.data.pictures import open_picture
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.data.transforms import eval_pixels, train_pixels
from padchannel.errors import InputError


class Job(NamedTuple):
    samples: list[int]
    seed: int
    epoch: int
    positions: range  # In the epoch, counted over all ranks.


def fill(index: Index, preset: TrainPreset | EvalPreset, job: Job, out: np.ndarray) -> None:
    draws = sampling.draws(job.seed, job.epoch, job.positions).tolist()
    for row, sample in enumerate(job.samples):
        try:
            picture = open_picture(index.read(sample))
            if isinstance(preset, TrainPreset):
                out[row] = train_pixels(picture, preset, draws[row])
            else:
                out[row] = eval_pixels(picture, preset)
        except (InputError, OSError) as error:
            raise InputError(f"Cannot read {index.locate(sample)}: {error}.") from None
