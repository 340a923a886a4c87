"""Within a group: the runs of each model and variant, and each variant against its baseline."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from padchannel.analysis import statistics
from padchannel.analysis.names import (
    BASELINE,
    architecture_title,
    in_model_order,
    in_variant_order,
)
from padchannel.analysis.run import Run
from padchannel.analysis.statistics import Test


@dataclass(frozen=True)
class Sample:
    """The runs of one model and variant."""

    model: str
    variant: str
    runs: list[Run]

    @property
    def title(self) -> str:
        return architecture_title(self.model, self.variant)

    @property
    def complete(self) -> bool:
        return all(run.complete for run in self.runs)

    @cached_property
    def best(self) -> list[float]:
        return [run.best for run in self.runs if run.best is not None]

    @cached_property
    def last(self) -> list[float]:
        return [run.last for run in self.runs if run.last is not None]

    @cached_property
    def mean(self) -> float:
        return statistics.mean(self.best)

    @cached_property
    def stdev(self) -> float | None:
        return statistics.stdev(self.best)


@dataclass(frozen=True)
class Comparison:
    sample: Sample
    baseline: Sample
    gain: float
    stdev_diff: float | None
    test: Test | None
    pairs: int
    paired_test: Test | None
    variance_p: float | None
    seeds_needed: int | None
    last_gain: float | None
    last_test: Test | None
    holm_p: float | None = None


#: By model and variant.
Comparisons = dict[tuple[str, str], Comparison]


def split_samples(runs: Iterable[Run]) -> list[Sample]:
    """In the order of the paper's Table 1, with the runs by seed where they have one."""
    cells: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: (run.seed is None, run.seed or 0)):
        cells[run.model][run.variant].append(run)
    return [
        Sample(model, variant, cells[model][variant])
        for model in in_model_order(cells)
        for variant in in_variant_order(cells[model])
    ]


def by_model(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    models = defaultdict(list)
    for sample in samples:
        models[sample.model].append(sample)
    return dict(models)


def compare(samples: list[Sample]) -> Comparisons:
    """A comparison for each (model, variant) whose model also has baseline runs."""
    baselines = {sample.model: sample for sample in samples if sample.variant == BASELINE}
    comparisons = [
        _compare(sample, baselines[sample.model])
        for sample in samples
        if sample.variant != BASELINE and sample.model in baselines
    ]
    adjusted = statistics.holm([each.test.p_value if each.test else None for each in comparisons])
    return {
        (each.sample.model, each.sample.variant): replace(each, holm_p=p)
        for each, p in zip(comparisons, adjusted, strict=True)
    }


def _compare(sample: Sample, baseline: Sample) -> Comparison:
    before, after = _by_seed(baseline), _by_seed(sample)
    differences = [after[seed] - before[seed] for seed in after if seed in before]
    have_last = sample.last and baseline.last
    return Comparison(
        sample,
        baseline,
        gain=sample.mean - baseline.mean,
        stdev_diff=(
            None
            if sample.stdev is None or baseline.stdev is None
            else sample.stdev - baseline.stdev
        ),
        test=statistics.student_test(sample.best, baseline.best),
        pairs=len(differences),
        paired_test=statistics.one_sample_test(differences),
        variance_p=statistics.variance_drop_p(sample.best, baseline.best),
        seeds_needed=statistics.seeds_needed(sample.best, baseline.best),
        last_gain=(
            statistics.mean(sample.last) - statistics.mean(baseline.last) if have_last else None
        ),
        last_test=statistics.student_test(sample.last, baseline.last),
    )


def _by_seed(sample: Sample) -> dict[int, float]:
    return {
        run.seed: run.best for run in sample.runs if run.seed is not None and run.best is not None
    }
