"""From a study file to its list of runs."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from padchannel.config import TrainConfig, expand_shorthand
from padchannel.config_files import read_config, resolve
from padchannel.errors import InputError
from padchannel.runs.folder import RunFolder, epochs_done

MAX_RUNS = 10_000
AXES = {"seeds": "seed", "models": "model", "variants": "variant"}
PER_RUN_ONLY = ("resume", "test_only", "start_epoch", "world_size", "dist_url")


@dataclass(frozen=True)
class PlannedRun:
    name: str
    config: TrainConfig
    folder: RunFolder
    group: Path
    """The folder of the runs that it is pooled with: the study's or, in a sweep, one within it."""

    def finished(self) -> bool:
        """Judged by the plan's epochs, so that a longer study extends its finished runs."""
        return self.folder.finished(self.config)

    def epochs_done(self) -> int:
        with suppress(InputError):
            return epochs_done(self.folder.metrics())
        return 0


@dataclass(frozen=True)
class Plan:
    root: Path
    runs: list[PlannedRun]
    """Seed by seed, so that a partial study already gives a balanced table."""
    listed: Sequence[str] = ()
    """The names of all the file's runs within a group, however the command narrows them."""

    def groups(self) -> dict[Path, list[PlannedRun]]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[run.group].append(run)
        return groups


def read_plan(
    file: str | Path, settings: Mapping[str, Any], only: Mapping[str, list[str] | None]
) -> Plan:
    """`settings` override the file's, and `only` replaces its models, variants or seeds."""
    values = read_config(file, extra_keys=[*AXES, "sweep"])
    sweep, plugin = values.pop("sweep", {}), settings.get("plugin", values.get("plugin"))
    axes, full = [], []
    for axis, key in AXES.items():
        if key in values:
            raise InputError(f"{file}: a study lists '{axis}'. Write that in place of '{key}'.")
        typed = values.pop(axis, None)
        if key == "seed" and isinstance(typed, str) and typed.isdecimal():
            raise InputError(
                f"{file}: 'seeds: {typed}' could be a count or a seed. "
                "List the seeds, as in [0, 1, 2, 3, 4]."
            )
        listed = _members(typed, key, f"{file}, {axis}", plugin)
        chosen = _members(only[axis], key, f"--{axis}", plugin) if only.get(axis) else listed
        full.append(listed)
        axes.append([m for m in listed if m in chosen] + [m for m in chosen if m not in listed])
    sweep = {key: each if isinstance(each, list) else [each] for key, each in sweep.items()}
    in_a_group = max(math.prod(map(len, full)), math.prod(map(len, axes)))
    if in_a_group * math.prod(map(len, sweep.values())) > MAX_RUNS:
        raise InputError(f"{file} describes more than {MAX_RUNS:,} runs. Split the study.")

    recipes = _sweep(sweep, values, settings, file)
    shared = next(iter(recipes.values()))
    for key in PER_RUN_ONLY:
        default = TrainConfig.model_fields[key].default
        if any(getattr(recipe, key) != default for recipe in recipes.values()):
            raise InputError(f"{file}: '{key}' applies to a single run. Remove it from the study.")
    root = shared.output_dir or Path("runs", Path(file).name.removesuffix(".yaml")).absolute()
    runs = []
    for seed, group, model, variant in product(axes[0], recipes, *axes[1:]):
        name = Path(group, _name(seed, model, variant)).as_posix()
        config = recipes[group].but(model=model, variant=variant, seed=seed, output_dir=root / name)
        runs.append(PlannedRun(name, config, RunFolder(root / name), root / group))
    return Plan(root, runs, [_name(*members) for members in product(*full)])


def _sweep(
    sweep: Mapping[str, Any], values: Mapping[str, Any], flags: Mapping[str, Any], file: object
) -> dict[str, TrainConfig]:
    """Each combination's settings by its folder, which is "" without a sweep. Flags still win."""
    if not all(sweep.values()):
        raise InputError(f"{file}: each setting in the sweep needs a list of values.")
    recipes = {}
    for combination in product(*sweep.values()):
        swept = expand_shorthand(dict(zip(sweep, combination, strict=True)), file)
        TrainConfig.of(swept, f"{file}, sweep")
        config, _ = resolve({**values, **swept}, flags)
        recipes[",".join(f"{key}={_spelt(getattr(config, key))}" for key in sorted(sweep))] = config
    return recipes


def _spelt(value: object) -> str:
    """As part of a folder's name. Different values stay different."""
    text = str(value).lower() if value is None or isinstance(value, bool) else str(value)
    plain = re.sub(r"[^\w.+-]+", "_", text)[-40:].strip("_")
    return text if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _name(seed: int, model: str, variant: str) -> str:
    return f"{model.replace('/', '-')}/{variant}/seed{seed}"


def _members(typed: str | list[str] | None, key: str, source: str, plugin: str | None) -> list[Any]:
    """The checked members of a list, whether typed as [a, b], as `a, b` or as one value."""
    items = typed if isinstance(typed, list) else [typed]
    words = [word for item in items for word in re.findall(r"[^\s,;]+", item or "")]
    if not words:
        raise InputError(f"{source}: a study needs this list, as in '{key}s: [..., ...]'.")
    if len(words) > MAX_RUNS:
        raise InputError(f"{source}: the limit is {MAX_RUNS:,} runs. Split the study.")
    checked = [TrainConfig.of({key: word, "plugin": plugin}, source) for word in words]
    members = [getattr(config, key) for config in checked]
    if len(set(members)) < len(members):
        twice = next(member for member in members if members.count(member) > 1)
        raise InputError(f"{source}: {twice} is listed twice. Keep one.")
    return members
