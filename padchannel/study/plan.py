"""From a study file to its list of runs."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock

from padchannel.config import TrainConfig
from padchannel.config_files import read_config, resolve
from padchannel.errors import InputError
from padchannel.runs.folder import RunFolder, epochs_done
from padchannel.runs.record import DatasetRecord, Progress, RunRecord
from padchannel.runs.study import StudyRecord, read_study, write_study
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
    listed: Sequence[str] = ()
    """The names of all the file's runs, however the command narrows them."""


def read_plan(
    file: str | Path, settings: Mapping[str, Any], only: Mapping[str, list[str] | None]
) -> Plan:
    """`settings` override the file's, and `only` narrows its models, variants or seeds."""
    values = read_config(file, extra_keys=AXES)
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
        listed = _members(typed, key, f"{file}, {axis}")
        chosen = _members(only[axis], key, f"--{axis}") if only.get(axis) else listed
        if strangers := [member for member in chosen if member not in listed]:
            raise InputError(
                f"--{axis} narrows a study, and {file} has no {key} {strangers[0]}. "
                f"Its {axis} are {', '.join(map(str, listed))}."
            )
        full.append(listed)
        axes.append([member for member in listed if member in chosen])
    if math.prod(map(len, full)) > MAX_RUNS:
        raise InputError(f"{file} describes more than {MAX_RUNS:,} runs. Split the study.")

    shared, _ = resolve(values, settings)
    for key in PER_RUN_ONLY:
        if getattr(shared, key) != TrainConfig.model_fields[key].default:
            raise InputError(f"{file}: '{key}' applies to a single run. Remove it from the study.")
    root = shared.output_dir or Path("runs", Path(file).name.removesuffix(".yaml")).absolute()
    runs = []
    for seed, model, variant in product(*axes):
        name = _name(seed, model, variant)
        own = {"model": model, "variant": variant, "seed": seed, "output_dir": root / name}
        runs.append(PlannedRun(name, shared.but(**own), RunFolder(root / name)))
    return Plan(root, runs, [_name(*members) for members in product(*full)])


def _name(seed: int, model: str, variant: str) -> str:
    return f"{model}/{variant}/seed{seed}"


def admit(plan: Plan, dataset: DatasetRecord | None) -> StudyRecord:
    """The study's record with these runs in it. Refuses a changed recipe or dataset."""
    config, record = plan.runs[0].config, read_study(plan.root)
    known = [*(record.runs if record else plan.listed), *(run.name for run in plan.runs)]
    folders = {name: RunFolder(plan.root / name) for name in known}
    planned = {run.name for run in plan.runs}
    names = [name for name, folder in folders.items() if name in planned or folder.is_run()]
    begun = [folder for folder in folders.values() if folder.holds_work() or folder.busy()]
    lengths = {config.epochs}
    if record and begun:
        record.admit(config, dataset, plan.root)
        lengths, dataset = lengths.union(record.lengths), record.dataset or dataset
    elif begun:  # The record is damaged, or an earlier release kept none. The runs know it too.
        told = []
        for folder in begun:
            with suppress(InputError, OSError):
                told.append((folder.config(), folder.record().dataset, folder.lengths()))
        earlier = [length for *_, each in told for length in each]
        for theirs, data, _ in told:
            shared = StudyRecord(recipe=theirs.recipe(), lengths=earlier, dataset=data, runs=[])
            shared.admit(config, dataset, plan.root)
        lengths.update(earlier)
    return StudyRecord(recipe=config.recipe(), lengths=sorted(lengths), dataset=dataset, runs=names)


def begin(plan: Plan, dataset: DatasetRecord | None) -> None:
    """Record the study and give each run its folder and length, so that `status` sees it whole."""
    plan.root.mkdir(parents=True, exist_ok=True)
    if admit(plan, dataset) != read_study(plan.root):  # a finished study may be read-only
        with FileLock(plan.root / ".study.lock"):
            write_study(plan.root, admit(plan, dataset))
    for run in plan.runs:
        # A run that cannot have its folder fails when its turn comes, and says why.
        with suppress(InputError, OSError):
            if run.folder.is_run() and run.folder.config().recorded() == run.config.recorded():
                continue
        with suppress(InputError, OSError), writing(run.folder.path) as folder:
            if folder.holds_work():
                folder.set_length(run.config.epochs)
                continue
            if not folder.is_run() or run.config.changes_since(folder.config()):
                folder.report(Progress())  # what failed before was another recipe
            folder.describe(run.config, RunRecord())


def restore_folders(root: Path, run: PlannedRun, record: StudyRecord | None) -> None:
    """Put back what was lost inside the study's folder, but never that folder itself."""
    for depth in range(len(parts := Path(run.name).parts)):
        root.joinpath(*parts[: depth + 1]).mkdir(exist_ok=True)
    if record and read_study(root) is None:
        with FileLock(root / ".study.lock"):
            write_study(root, record)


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
