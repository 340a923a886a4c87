"""Which runs count, and which of them may be pooled."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from padchannel.analysis import published
from padchannel.analysis.names import numbered_apart
from padchannel.analysis.run import Conditions, Options, Run
from padchannel.config import TrainConfig

_ALWAYS_DESCRIBED = ("lr", "epochs", "batch_size")
_MAX_NAMED_SETTINGS = 4


@dataclass(frozen=True)
class RunGroup:
    """The runs of one recipe on one dataset."""

    name: str
    description: str
    conditions: Conditions
    runs: list[Run]


@dataclass(frozen=True)
class LeftOut:
    run: Run
    reason: str


def select_runs(runs: Sequence[Run], options: Options) -> tuple[list[Run], list[LeftOut]]:
    # While any run's extension is unfinished, the table of the length before it stands.
    behind = {
        run.cut_to(max(run.lengths)).conditions.key
        for run in runs
        if run.lengths and not run.finished
    }
    shorter = (run.cut_to(epochs) for run in runs for epochs in run.lengths)
    runs = [*runs, *(run for run in shorter if run.conditions.key in behind)]
    counted, left_out = [], []
    cells: dict[Hashable, dict[Hashable, Run]] = defaultdict(dict)
    # Of two copies, the one that has got further stands.
    for run in sorted(runs, key=lambda run: -math.inf if run.complete else -len(run.curve)):
        if reason := _objection(run, options):
            left_out.append(LeftOut(run, reason))
            continue
        originals = cells[run.conditions.key, run.model, run.variant]
        identity = ("seed", run.seed) if run.seed is not None else run.identity or object()
        if original := originals.get(identity) or _longer_copy(run, originals.values()):
            seed = "" if run.seed is None else f"the same seed ({run.seed}), so "
            left_out.append(LeftOut(run, f"{seed}a duplicate of {original.source}; it counts once"))
        else:
            originals[identity] = run
            counted.append(run)
    return counted, left_out


def group_runs(runs: Iterable[Run]) -> list[RunGroup]:
    pools: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        pools[run.conditions.key].append(run)
    conditions = [pool[0].conditions for pool in pools.values()]
    names = numbered_apart(_names(conditions))
    return [
        RunGroup(name, _description(pool), pool[0].conditions, pool)
        for name, pool in zip(names, pools.values(), strict=True)
    ]


def _longer_copy(run: Run, others: Iterable[Run]) -> Run | None:
    """The run of which this is a piece, as when a log was copied before it ended."""
    if run.complete or run.seed is not None or not run.curve:
        return None
    return next((other for other in others if run.curve.items() <= other.curve.items()), None)


def _objection(run: Run, options: Options) -> str | None:
    if run.divergence:
        return run.divergence.partition(":")[0].lower()
    if run.best is None:
        return "unfinished, with no result yet"
    if not run.finished and not options.include_unfinished:
        progress = f" after {max(run.curve) + 1} epoch(s)" if run.curve else ""
        return f"unfinished{progress} (--include-unfinished counts it)"
    if run.partial and not options.include_partial:
        return "partial history, without its earlier epochs (--include-partial counts it)"
    return None


def _names(groups: Sequence[Conditions]) -> Iterable[str]:
    """A file's name, or the learning rate and whatever else tells the recipes apart."""
    recipes = [_recipe(group) for group in groups if not group.file]
    differing = [
        name
        for name in dict.fromkeys(name for recipe in recipes for name in recipe)
        if name != "lr" and any(recipe.get(name) != recipes[0].get(name) for recipe in recipes)
    ]
    for group in groups:
        if group.file:
            yield ", ".join([group.file.stem, *_assignments(group.settings.items())])
        else:
            values = _recipe(group)
            shown = ["lr", *differing][:_MAX_NAMED_SETTINGS]
            yield ", ".join(_assignments((name, values[name]) for name in shown if name in values))


def _recipe(conditions: Conditions) -> dict[str, object]:
    return {"dataset": conditions.dataset_name, **conditions.settings}


def _description(runs: Sequence[Run]) -> str:
    conditions = runs[0].conditions
    scored = f" Test set: {conditions.test_set}." if conditions.test_set else ""
    if conditions.file:
        if published.are_published(runs):
            return published.CREDIT
        return f"From {conditions.file}, which does not record its recipe.{scored}"
    defaults = TrainConfig().recipe()
    notable = _assignments(
        (name, value)
        for name, value in conditions.settings.items()
        if name in _ALWAYS_DESCRIBED or name not in defaults or value != defaults[name]
    )
    return (
        f"Dataset: {conditions.dataset_description}. "
        f"Recipe: {', '.join(notable)}; otherwise the reference script's defaults.{scored}"
    )


def _assignments(settings: Iterable[tuple[str, object]]) -> list[str]:
    return [f"{name}={value}" for name, value in settings]
