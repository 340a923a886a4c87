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
    admitted, left_out = [], []
    cells: dict[Hashable, dict[Hashable, Run]] = defaultdict(dict)
    runs = [*runs, *_before_extensions(runs)]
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
            admitted.append(run)
    counted, too_short = _over_common_epochs(admitted, options.at_epoch)
    return counted, left_out + too_short


def _before_extensions(runs: Sequence[Run]) -> list[Run]:
    """While any run's extension is unfinished, the table of the length before it stands."""
    behind = {
        run.before_extension(max(run.lengths)).conditions.key
        for run in runs
        if run.lengths and not run.finished
    }
    shorter = (run.before_extension(epochs) for run in runs for epochs in run.lengths)
    return [run for run in shorter if run.conditions.key in behind]


def _over_common_epochs(runs: list[Run], asked: int | None) -> tuple[list[Run], list[LeftOut]]:
    """An unfinished run cuts short all of its length on its data, a sweep's other groups too."""

    def peers(run: Run) -> Hashable:
        conditions = run.conditions
        return conditions.file, conditions.dataset, str(conditions.settings.get("epochs"))

    longest_first = sorted(runs, key=lambda run: -run.epochs)
    shortest = {peers(run): run.epochs for run in longest_first if not run.finished}
    counted, left_out = [], []
    for run in runs:
        epochs = asked or shortest.get(peers(run))
        if epochs is None:
            counted.append(run)
        elif epochs - 1 in run.curve:
            counted.append(run.until(epochs))
        else:
            has = f"epochs {min(run.curve)} to {run.epochs - 1}" if run.curve else "no history"
            left_out.append(LeftOut(run, f"it has {has}, and the first {epochs} are compared"))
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
    if not run.finished and not run.curve:
        return "unfinished, with no history by which to compare it with the others"
    if not (run.finished or options.include_unfinished or options.at_epoch):
        if run.finished is None:
            return (
                f"its end is unknown, as it tells neither its length nor that it ended. If its "
                f"{run.epochs} epoch(s) are all, --at-epoch {run.epochs} counts it"
            )
        return f"unfinished after {run.epochs} epoch(s) (--include-unfinished counts it)"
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
        values = group.settings if group.file else _recipe(group)
        shown = values if group.file else ["lr", *differing][:_MAX_NAMED_SETTINGS]
        parts = [f"{name}={values[name]}" for name in shown if name in values]
        if group.file:
            parts.insert(0, group.file.stem)
        if group.first_epochs:
            parts.append(f"first {group.first_epochs} epochs")
        yield ", ".join(parts)


def _recipe(conditions: Conditions) -> dict[str, object]:
    return {"dataset": conditions.dataset_name, **conditions.settings}


def _description(runs: Sequence[Run]) -> str:
    conditions, defaults = runs[0].conditions, TrainConfig().recipe()
    if conditions.file and published.are_published(runs):
        return published.CREDIT
    unusual = [] if conditions.by_timm else conditions.settings.keys() - defaults.keys()
    notable = ", ".join(
        f"{name}={value}"
        for name, value in conditions.settings.items()
        if name in (*_ALWAYS_DESCRIBED, *unusual) or value != defaults.get(name, value)
    )
    rest = "timm's other arguments" if conditions.by_timm else "the reference script's defaults"
    text = f"Dataset: {conditions.dataset_description}. Recipe: {notable}; otherwise {rest}."
    if conditions.file:
        text = f"From {conditions.file}, which does not record its recipe."
    if epochs := conditions.first_epochs:
        text += f" Only the first {epochs} epochs (0 to {epochs - 1}) of every run count."
    return text + (f" Test set: {conditions.test_set}." if conditions.test_set else "")
