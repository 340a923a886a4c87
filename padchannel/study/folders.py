"""A study on disk: what its runs must share, and their folders. Each group has a record."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from padchannel.config import Recipe
from padchannel.errors import InputError
from padchannel.runs.folder import RunFolder
from padchannel.runs.record import DatasetRecord, Progress, RunRecord
from padchannel.runs.study import StudyRecord, read_study, write_study
from padchannel.runs.writer import writing
from padchannel.study.plan import PlannedRun

_LOCK = ".study.lock"


def admit(
    runs: Sequence[PlannedRun], listed: Sequence[str], dataset: DatasetRecord | None
) -> StudyRecord:
    """The record of one group with these runs in it. Refuses a changed recipe or dataset."""
    config, root = runs[0].config, runs[0].group
    record = read_study(root)
    planned = [run.folder.path.relative_to(root).as_posix() for run in runs]
    known = record.runs if record else listed
    folders = {name: RunFolder(root / name) for name in [*known, *planned]}
    names = [name for name, folder in folders.items() if folder.is_run() or name in planned]
    begun = [folder for folder in folders.values() if folder.holds_work() or folder.busy()]
    lengths = {config.epochs}
    if record and begun:
        record.admit(config, dataset, root)
        lengths, dataset = lengths.union(record.lengths), record.dataset or dataset
    elif begun:  # The record is damaged, or an earlier release kept none. The runs know it too.
        told = []
        for folder in begun:
            with suppress(InputError, OSError):
                told.append((folder.config(), folder.record().dataset, folder.lengths()))
        earlier = [length for *_, each in told for length in each]
        for theirs, data, _ in told:
            shared = StudyRecord(recipe=theirs.recipe(), lengths=earlier, dataset=data, runs=[])
            shared.admit(config, dataset, root)
        lengths.update(earlier)
    recipe = config.model_dump(mode="json", include=set(Recipe.model_fields))
    return StudyRecord(recipe=recipe, lengths=sorted(lengths), dataset=dataset, runs=names)


def begin(runs: Sequence[PlannedRun], listed: Sequence[str], dataset: DatasetRecord | None) -> None:
    """Record a group and give each run its folder and length, so that `status` sees it whole."""
    (root := runs[0].group).mkdir(parents=True, exist_ok=True)
    if admit(runs, listed, dataset) != read_study(root):  # a finished study may be read-only
        with FileLock(root / _LOCK):
            write_study(root, admit(runs, listed, dataset))
    for run in runs:
        with suppress(InputError, OSError):
            if run.folder.is_run() and run.folder.config().recorded() == run.config.recorded():
                continue
        # A run that cannot have its folder fails when its turn comes, and says why.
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
    if record and read_study(run.group) is None:
        with FileLock(run.group / _LOCK):
            write_study(run.group, record)
