"""Accuracy by epoch, averaged over the runs of a model and variant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from padchannel.analysis.comparison import Sample


@dataclass(frozen=True)
class Curve:
    sample: Sample
    epochs: np.ndarray
    mean: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def first_reaching(self, level: float) -> int | None:
        # The allowance is for a mean that is the level exactly, but for its rounding.
        reached = self.epochs[self.mean >= level - 1e-9]
        return int(reached[0]) if len(reached) else None


@dataclass(frozen=True)
class Race:
    """One model's curves, and the accuracy at which they are compared."""

    model: str
    curves: list[Curve]
    level: float


def race(samples: Sequence[Sample], level: float | None) -> Race:
    curves = [_curve(sample) for sample in samples]
    if level is None:
        # Near the top, where the paper looks, yet reached by every curve.
        lowest_peak = min(float(curve.mean.max()) for curve in curves)
        level = math.floor(0.99 * lowest_peak * 4) / 4
    return Race(samples[0].model, curves, level)


def _curve(sample: Sample) -> Curve:
    epochs = sorted({epoch for run in sample.runs for epoch in run.curve})
    table = np.array([[run.curve.get(epoch, np.nan) for epoch in epochs] for run in sample.runs])
    summaries = (summary(table, axis=0) for summary in (np.nanmean, np.nanmin, np.nanmax))
    return Curve(sample, np.array(epochs), *summaries)
