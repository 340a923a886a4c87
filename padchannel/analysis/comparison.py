"""Within a group: the runs of each model and variant, and each variant against its baseline."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from padchannel.analysis import published, statistics
from padchannel.analysis.names import BASELINE, architecture_title, in_model_order, in_variant_order
from padchannel.analysis.run import Run


class Curve(NamedTuple):
    """A metric by epoch, over the runs of an arm."""

    epochs: np.ndarray
    mean: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def first_reaching(self, level: float) -> int | None:
        # The allowance is for a mean that is the level exactly, but for its rounding.
        reached = self.epochs[self.mean >= level - 1e-9]
        return int(reached[0]) if len(reached) else None


class Arm:
    """The runs of one model and variant. A statistic is None where they cannot support it."""

    def __init__(self, model: str, variant: str, runs: list[Run]) -> None:
        self.model, self.variant, self.runs, self.n = model, variant, runs, len(runs)
        self.title = architecture_title(model, variant)
        self.incomplete_runs = sum(not run.complete for run in runs)
        self.best = [run.best for run in runs if run.best is not None]
        self.last = [run.last for run in runs if run.last is not None]
        self.top5 = [run.top5 for run in runs if run.top5 is not None]
        self.by_seed = {run.seed: run.best or 0 for run in runs if run.seed is not None}
        self.mean, self.stdev = fmean(self.best), statistics.stdev(self.best)
        self.last_mean = fmean(self.last) if self.last else None
        self.top5_mean = fmean(self.top5) if self.top5 else None
        self.versus: Comparison | None = None

    def figures(self) -> dict[str, object]:
        """Its own statistics and those against its baseline, by name."""
        return vars(self) | (vars(self.versus) if self.versus else {})

    def curve(self, metric: str = "val_acc1") -> Curve:
        by_epoch = defaultdict(list)
        for run in self.runs:
            for epoch, value in run.series(metric).items():
                by_epoch[epoch].append(value)
        rows = [(n, fmean(each), min(each), max(each)) for n, each in sorted(by_epoch.items())]
        return Curve(*np.reshape(rows, (-1, 4)).T)


class Comparison:
    """A variant's runs against the baseline's."""

    def __init__(self, arm: Arm, baseline: Arm) -> None:
        self.arm, self.baseline = arm, baseline
        self.mean_diff = arm.mean - baseline.mean
        self.stdev_diff = _difference(arm.stdev, baseline.stdev)
        self.test = test = statistics.student_test(arm.best, baseline.best)
        self.p_value = _p(test)
        self.ci_low, self.ci_high = test and test.low, test and test.high
        self.holm_p: float | None = None
        self.variance_p = _p(statistics.spread_test((arm.best, baseline.best)))
        self.seeds_needed = statistics.seeds_needed(arm.best, baseline.best)

        before, after = baseline.by_seed, arm.by_seed
        differences = [after[seed] - before[seed] for seed in after if seed in before]
        self.pairs = len(differences)
        self.paired_p = _p(statistics.one_sample_test(differences))
        self.last_diff = _difference(arm.last_mean, baseline.last_mean)
        self.last_p = _p(statistics.student_test(arm.last, baseline.last))
        self.top5_diff = _difference(arm.top5_mean, baseline.top5_mean)
        self.top5_test = statistics.student_test(arm.top5, baseline.top5)


def split_arms(runs: Iterable[Run]) -> list[Arm]:
    """In the order of the paper's Table 1, each compared with its baseline if there is one."""
    cells: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: (run.seed is None, run.seed or 0)):
        cells[run.model][run.variant].append(run)
    arms = [
        Arm(model, variant, cells[model][variant])
        for model in in_model_order(cells)
        for variant in in_variant_order(cells[model])
    ]
    for first, *others in by_model(arms).values():
        for arm in others if first.variant == BASELINE else []:
            arm.versus = Comparison(arm, first)
    compared = comparisons(arms)
    for each, p in zip(compared, statistics.holm([each.p_value for each in compared]), strict=True):
        each.holm_p = p
    return arms


def comparisons(arms: Iterable[Arm]) -> list[Comparison]:
    return [arm.versus for arm in arms if arm.versus]


def by_model(arms: Iterable[Arm]) -> dict[str, list[Arm]]:
    models = defaultdict(list)
    for arm in arms:
        models[arm.model].append(arm)
    return dict(models)


def race_level(arms: Sequence[Arm]) -> float:
    """The accuracy at which one model's curves are compared: near the top, yet reached by all."""
    lowest_peak = min(float(arm.curve().mean.max()) for arm in arms)
    if arms[0].model == published.RACE_MODEL and 0 <= lowest_peak - published.RACE_LEVEL < 1.5:
        return published.RACE_LEVEL
    return math.floor(0.99 * lowest_peak * 4) / 4


def _difference(after: float | None, before: float | None) -> float | None:
    return None if after is None or before is None else after - before


def _p(test: statistics.Test | None) -> float | None:
    return test.p_value if test else None
