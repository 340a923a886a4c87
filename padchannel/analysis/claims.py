"""A verdict on each of the paper's claims. docs/analysis.md states the rules."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from padchannel.analysis import published
from padchannel.analysis.comparison import Arm, Comparison, comparisons, split_arms
from padchannel.analysis.names import PAD_CHANNEL
from padchannel.analysis.run import Run
from padchannel.analysis.statistics import (
    ALPHA,
    Sides,
    Test,
    gain_test,
    holm,
    mean_gain,
    spread_test,
)
from padchannel.analysis.tables.costs import CostChange

REPLICATED, CONTRADICTED, UNDECIDED = "replicated", "contradicted", "too few runs to tell"
SMALLER = "replicated, but smaller"
#: The added cost that we call negligible, in percent. The paper's largest is 2.155.
NEGLIGIBLE = 5


class Finding(NamedTuple):
    #: One model, or several pooled.
    models: tuple[str, ...]
    published: float | None
    ours: Test | None
    verdict: str
    #: Our estimate, which there can be without a test, as from one seed.
    value: float | None
    holm_p: float | None = None


class Claim(NamedTuple):
    name: str
    unit: str
    digits: int
    #: For each model, then pooled. There are none if the runs lack what it `needs`.
    findings: list[Finding]
    needs: str = ""


def judge_claims(
    arms: Sequence[Arm], levels: Mapping[str, float], costs: Sequence[CostChange]
) -> list[Claim]:
    pairs, paper = with_pad_channel(arms), with_pad_channel(split_arms(published.published_runs()))
    if not pairs:
        return []
    by_size = not published.obstacle([run for arm in arms for run in arm.runs])
    ours, theirs = best_accuracies(pairs), best_accuracies(paper)

    def of_accuracy(test: Callable[..., Test | None]) -> list[Finding]:
        def figure(models: tuple[str, ...]) -> float | None:
            found = test(*map(theirs.get, models)) if theirs.keys() >= set(models) else None
            return found.value if found else None

        return _benefits(ours, test, figure, by_size)

    def epochs_saved(models: tuple[str, ...]) -> float | None:
        same_race = levels.get(published.RACE_MODEL) == published.RACE_LEVEL
        return published.EPOCHS_SAVED if models == (published.RACE_MODEL,) and same_race else None

    # The baseline comes first here, so that sooner is above zero.
    epochs = {
        model: (_epochs_to(levels[model], each.baseline), _epochs_to(levels[model], each.arm))
        for model, each in pairs.items()
        if model in levels
    }
    epochs = {model: sides for model, sides in epochs.items() if all(sides)}
    convergence = _benefits(epochs, gain_test, epochs_saved, by_size)
    return [
        Claim("Gain in top-1", "points", 3, of_accuracy(gain_test)),
        Claim("Drop in stdev", "%", 0, of_accuracy(spread_test)),
        Claim("Faster convergence", "epochs", 2, convergence, "accuracies by epoch"),
        Claim("Negligible MACs", "% added", 3, [*_macs(costs)], "a model that we can build"),
        Claim("Negligible time", "% added", 1, [*_time(pairs)], "epochs timed on one device"),
    ]


def with_pad_channel(arms: Sequence[Arm]) -> dict[str, Comparison]:
    return {each.arm.model: each for each in comparisons(arms) if each.arm.variant == PAD_CHANNEL}


def best_accuracies(pairs: Mapping[str, Comparison]) -> dict[str, Sides]:
    return {model: (each.arm.best, each.baseline.best) for model, each in pairs.items()}


def each_and_pooled(
    sides: Mapping[str, Sides], test: Callable[..., Test | None]
) -> dict[tuple[str, ...], Test | None]:
    """Each model's test, then one over all the models that have one."""
    tests: dict[tuple[str, ...], Test | None] = {(m,): test(each) for m, each in sides.items()}
    if len(tested := tuple(model for model in sides if tests[model,])) > 1:
        tests[tested] = test(*(sides[model] for model in tested))
    return tests


def _benefits(
    sides: Mapping[str, Sides],
    test: Callable[..., Test | None],
    published_for: Callable[[tuple[str, ...]], float | None],
    by_size: bool,
) -> list[Finding]:
    """For a claim that something is above zero. It can be contradicted in sign or `by_size`."""
    tests = each_and_pooled(sides, test)
    p_values = [each.p_value if each else None for each in tests.values()]
    p_values[: len(sides)] = holm(p_values[: len(sides)])
    findings = []
    for (models, ours), p in zip(tests.items(), p_values, strict=True):
        theirs = published_for(models)
        verdict = _verdict(ours, p, claimed=max(0, theirs or 0) if by_size else 0)
        value = ours.value if ours else None
        if ours is None and test is gain_test:
            value = mean_gain(*(sides[model] for model in models))
        findings.append(Finding(models, theirs, ours, verdict, value, p))
    return findings


def _verdict(ours: Test | None, holm_p: float | None, claimed: float) -> str:
    if ours is None or holm_p is None:
        return UNDECIDED
    if ours.low <= 0:
        return CONTRADICTED if ours.high < claimed else UNDECIDED
    if holm_p >= ALPHA:
        return UNDECIDED
    return SMALLER if ours.high < claimed else REPLICATED


def _epochs_to(level: float, arm: Arm) -> list[float]:
    """When each run first reaches the level, between two epochs, or else its length."""

    def crossing(run: Run) -> float:
        for epoch, top1 in run.curve.items():
            if top1 >= level:
                before = run.curve.get(epoch - 1)
                return epoch if before is None else epoch - (top1 - level) / (top1 - before)
        return run.epochs

    return [crossing(run) for run in arm.runs if run.curve and not run.partial]


def _macs(costs: Sequence[CostChange]) -> Iterator[Finding]:
    added = {
        model: 100 * (after.macs / before.macs - 1)
        for model, variant, before, after in costs
        if after and variant == PAD_CHANNEL
    }
    subjects: list[tuple[str, ...]] = [(model,) for model in added]
    if len(added) > 1:
        subjects.append(tuple(added))
    for models in subjects:
        in_paper = published.ADDED_MACS.keys() >= set(models)
        theirs = fmean(published.ADDED_MACS[model] for model in models) if in_paper else None
        exact = fmean(added[model] for model in models)
        yield _cost(models, theirs, exact, Test(exact, exact, exact, math.nan))


def _time(pairs: Mapping[str, Comparison]) -> Iterator[Finding]:
    """From each run's median epoch, on the kind of device that timed most runs of both sides."""
    sides: dict[str, Sides] = {}
    for model, pair in pairs.items():
        after, before = (
            [run for run in arm.runs if run.epoch_seconds and len(run.hardware) < 2]
            for arm in (pair.arm, pair.baseline)
        )
        shared = Counter(run.hardware for run in after) & Counter(run.hardware for run in before)
        for device, _ in shared.most_common(1):
            sides[model] = _log_seconds(after, device), _log_seconds(before, device)
    for models, test in each_and_pooled(sides, gain_test).items():
        added = _as_percent(mean_gain(*(sides[model] for model in models)))
        test = test and Test(added, _as_percent(test.low), _as_percent(test.high), test.p_value)
        yield _cost(models, None, added, test)


def _as_percent(log_ratio: float) -> float:
    return 100 * math.expm1(log_ratio)


def _log_seconds(runs: Sequence[Run], hardware: frozenset[str]) -> list[float]:
    return [math.log(run.epoch_seconds or 1) for run in runs if run.hardware == hardware]


def _cost(
    models: tuple[str, ...], theirs: float | None, added: float, ours: Test | None
) -> Finding:
    verdict = UNDECIDED
    if ours and not ours.low <= NEGLIGIBLE <= ours.high:
        verdict = REPLICATED if added < NEGLIGIBLE else CONTRADICTED
    return Finding(models, theirs, ours, verdict, added)
