"""From a study file to its list of runs."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from padchannel.config import TrainConfig
from padchannel.config_files import read_config, resolve
from padchannel.errors import InputError, RunBusyError
from padchannel.runs.folder import OtherRunError, RunFolder, epochs_done
from padchannel.runs.record import DatasetRecord, RunRecord
from padchannel.runs.writer import writing

MAX_RUNS = 10_000
AXES = {"seeds": "seed", "models": "model", "variants": "variant"}
PER_RUN_ONLY = ("resume", "test_only", "start_epoch", "world_size", "dist_url")


@dataclass(frozen=True)
class PlannedRun:
    name: str
    config: TrainConfig
    folder: RunFolder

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


def read_plan(
    file: str | Path, settings: Mapping[str, Any], only: Mapping[str, list[str] | None]
) -> Plan:
    """`settings` override the file's, and `only` narrows its models, variants or seeds."""
    values = read_config(file, extra_keys=AXES)
    axes = []
    for axis, key in AXES.items():
        if key in values:
            raise InputError(f"{file}: a study lists '{axis}'. Write that in place of '{key}'.")
        typed = values.pop(axis, None)
        if key == "seed" and isinstance(typed, str) and typed.isdecimal():
            raise InputError(
                f"{file}: 'seeds: {typed}' could be a count or a seed. "
                "List the seeds, as in [0, 1, 2, 3, 4]."
            )
        listed = _members(typed, key, f"{file}, {axis}")
        chosen = _members(only[axis], key, f"--{axis}") if only.get(axis) else listed
        if strangers := [member for member in chosen if member not in listed]:
            raise InputError(
                f"--{axis} narrows a study, and {file} has no {key} {strangers[0]}. "
                f"Its {axis} are {', '.join(map(str, listed))}."
            )
        axes.append([member for member in listed if member in chosen])
    if len(axes[0]) * len(axes[1]) * len(axes[2]) > MAX_RUNS:
        raise InputError(f"{file} describes more than {MAX_RUNS:,} runs. Split the study.")

    shared, _ = resolve(values, settings)
    for key in PER_RUN_ONLY:
        if getattr(shared, key) != TrainConfig.model_fields[key].default:
            raise InputError(f"{file}: '{key}' applies to a single run. Remove it from the study.")
    root = shared.output_dir or Path("runs", Path(file).name.removesuffix(".yaml")).absolute()
    runs = []
    for seed, model, variant in product(*axes):
        name = f"{model}/{variant}/seed{seed}"
        own = {"model": model, "variant": variant, "seed": seed, "output_dir": root / name}
        runs.append(PlannedRun(name, shared.but(**own), RunFolder(root / name)))
    return Plan(root, runs)


def check_folders(plan: Plan, dataset: DatasetRecord | None) -> None:
    """Refuse a changed recipe or dataset for the whole study, before it mixes the two."""
    for run in plan.runs:
        try:
            run.folder.check_continues(run.config, dataset)
        except OtherRunError:
            raise
        except (InputError, OSError):
            continue  # one damaged folder fails one run


def create_folders(plan: Plan) -> None:
    """Give each run its folder now, so that `status` sees the whole study."""
    plan.root.mkdir(parents=True, exist_ok=True)
    for run in plan.runs:
        if run.folder.holds_work():
            continue
        # A run that cannot have its folder fails when its turn comes, and says why.
        with suppress(RunBusyError, InputError, OSError), writing(run.folder.path) as folder:
            if not folder.holds_work():
                folder.describe(run.config, RunRecord())


def _members(typed: str | list[str] | None, key: str, source: str) -> list[Any]:
    """The checked members of a list, whether typed as [a, b], as `a, b` or as one value."""
    items = typed if isinstance(typed, list) else [typed]
    words = [word for item in items for word in re.findall(r"[^\s,;]+", item or "")]
    if not words:
        raise InputError(f"{source}: a study needs this list, as in '{key}s: [..., ...]'.")
    if len(words) > MAX_RUNS:
        raise InputError(f"{source}: the limit is {MAX_RUNS:,} runs. Split the study.")
    members = [getattr(TrainConfig.of({key: word}, source), key) for word in words]
    if len(set(members)) < len(members):
        twice = next(member for member in members if members.count(member) > 1)
        raise InputError(f"{source}: {twice} is listed twice. Keep one.")
    return members
