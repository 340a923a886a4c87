"""Within a group: the runs of each model and variant, and each variant against its baseline."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pandas as pd

from padchannel.analysis import statistics
from padchannel.analysis.names import BASELINE, architecture_title, in_model_order, in_variant_order
from padchannel.analysis.run import Run
from padchannel.analysis.statistics import Test


class Arm:
    """The runs of one model and variant."""

    def __init__(self, model: str, variant: str, runs: list[Run]) -> None:
        self.model, self.variant, self.runs = model, variant, runs
        self.title = architecture_title(model, variant)
        self.complete = all(run.complete for run in runs)
        self.best = [run.best for run in runs if run.best is not None]
        self.last = [run.last for run in runs if run.last is not None]
        seeded = [run for run in runs if run.seed is not None]
        self.by_seed = {run.seed: run.best for run in seeded if run.best is not None}
        self.mean, self.stdev = fmean(self.best), statistics.stdev(self.best)
        self.last_mean = fmean(self.last) if self.last else None


class Comparison:
    """A variant's runs against the baseline's. A statistic is None where they cannot support it."""

    def __init__(self, arm: Arm, baseline: Arm) -> None:
        self.arm, self.baseline = arm, baseline
        self.mean_diff = arm.mean - baseline.mean
        self.stdev_diff = _difference(arm.stdev, baseline.stdev)
        self.test = statistics.student_test(arm.best, baseline.best)
        numbers: Sequence[float | None] = self.test or [None] * 3
        self.p_value, self.ci_low, self.ci_high = numbers
        self.holm_p: float | None = None
        self.variance_p = statistics.variance_drop_p(arm.best, baseline.best)
        self.seeds_needed = statistics.seeds_needed(arm.best, baseline.best)

        before, after = baseline.by_seed, arm.by_seed
        differences = [after[seed] - before[seed] for seed in after if seed in before]
        self.pairs = len(differences)
        self.paired_p = _p(statistics.one_sample_test(differences))
        self.last_diff = _difference(arm.last_mean, baseline.last_mean)
        self.last_p = _p(statistics.student_test(arm.last, baseline.last))


#: By model and variant.
Comparisons = dict[tuple[str, str], Comparison]


def split_arms(runs: Iterable[Run]) -> list[Arm]:
    """In the order of the paper's Table 1, with the runs by seed where they have one."""
    cells: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: (run.seed is None, run.seed or 0)):
        cells[run.model][run.variant].append(run)
    return [
        Arm(model, variant, cells[model][variant])
        for model in in_model_order(cells)
        for variant in in_variant_order(cells[model])
    ]


def by_model(arms: Iterable[Arm]) -> dict[str, list[Arm]]:
    models = defaultdict(list)
    for arm in arms:
        models[arm.model].append(arm)
    return dict(models)


def compare(arms: list[Arm]) -> Comparisons:
    """A comparison for each (model, variant) whose model also has baseline runs."""
    baselines = {arm.model: arm for arm in arms if arm.variant == BASELINE}
    comparisons = {
        (arm.model, arm.variant): Comparison(arm, baselines[arm.model])
        for arm in arms
        if arm.variant != BASELINE and arm.model in baselines
    }
    adjusted = statistics.holm([each.p_value for each in comparisons.values()])
    for each, p in zip(comparisons.values(), adjusted, strict=True):
        each.holm_p = p
    return comparisons


def _difference(after: float | None, before: float | None) -> float | None:
    return None if after is None or before is None else after - before


def _p(test: Test | None) -> float | None:
    return test.p_value if test else None


@dataclass(frozen=True)
class Curve:
    """Accuracy by epoch, over the runs of an arm."""

    arm: Arm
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


def race(arms: Sequence[Arm], level: float | None) -> Race:
    curves = [_curve(arm) for arm in arms]
    if level is None:
        # Near the top, where the paper looks, yet reached by every curve.
        lowest_peak = min(float(curve.mean.max()) for curve in curves)
        level = math.floor(0.99 * lowest_peak * 4) / 4
    return Race(arms[0].model, curves, level)


def _curve(arm: Arm) -> Curve:
    top1 = pd.DataFrame([run.curve for run in arm.runs]).sort_index(axis="columns")
    return Curve(arm, *map(np.asarray, (top1.columns, top1.mean(), top1.min(), top1.max())))
