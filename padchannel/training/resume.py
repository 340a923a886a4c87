"""Deciding where a run starts: its settings, its folder, its seed and its checkpoint."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from padchannel.config import Launch, TrainConfig
from padchannel.errors import DamagedError, InputError
from padchannel.files import file_digest
from padchannel.runs.checkpoint import Checkpoint, load_checkpoint
from padchannel.runs.folder import BEST, CHECKPOINT, RunFolder, is_finished, latest_checkpoint
from padchannel.runs.record import DatasetRecord, LaunchRecord, Progress, RunRecord
from padchannel.runs.study import study_of
from padchannel.runs.writer import RunWriter, bests
from padchannel.training.provenance import describe_costs
from padchannel.training.repair import repair


@dataclass(frozen=True)
class Start:
    checkpoint: Checkpoint | None
    position: tuple[int, int]
    record: RunRecord


def open_for_resume(given: TrainConfig) -> tuple[Checkpoint | None, dict[str, Any]]:
    """What --resume names. It passes on all its settings, and its run's folder."""
    if given.resume is None:
        return None, {}
    try:
        source = load_checkpoint(file := latest_checkpoint(given.resume))
    except DamagedError:
        if file.name != CHECKPOINT or not RunFolder(file.parent).is_run():
            raise
        source = load_checkpoint(file.with_name(BEST))  # and training sets the other aside
    if source.optimizer is None:
        raise InputError(
            f"{source.origin} holds only weights. Start from them with --weights instead."
        )
    home = RunFolder(given.output_dir or source.origin.parent)
    inherited = source.settings | ({"output_dir": home.path} if home.is_run() else {})
    if source.format_version and home.is_run():
        # An older checkpoint does not know that its run has since been extended or moved.
        with suppress(InputError):  # it will be repaired
            latest, free = home.config().recorded(), {*Launch.model_fields, "epochs"}
            inherited |= {key: value for key, value in latest.items() if key in free}
    return source, inherited


def find_start(
    config: TrainConfig,
    source: Checkpoint | None,
    dataset: DatasetRecord,
    folder: RunWriter,
    say: Callable[[str], object],
) -> tuple[TrainConfig, Start | None]:
    """The settings with their seed, and where training begins, or None if the run is finished."""
    if study := study_of(folder.path):
        study.admit(config, dataset, folder.path.absolute().parents[2])
    own = repair(folder, config, say)
    if config.seed is None:
        with suppress(InputError):
            config = config.but(seed=folder.config().seed if folder.is_run() else None)
        config = config.but(seed=secrets.randbits(31) if config.seed is None else config.seed)
    folder.check_continues(config, dataset)
    _check_continues(source, config, dataset, folder)
    # Another program's checkpoint records no seed, so its bytes identify it.
    imported = file_digest(source.origin) if source and not source.format_version else None
    record, checkpoint = RunRecord(imported=imported), source
    if folder.holds_work():
        if source and imported and folder.record().imported != imported:
            raise _unrelated(source, folder)
        if is_finished(folder.metrics(), config):
            folder.set_length(config.epochs)
            return config, None
        checkpoint = _furthest(source, own, folder)
        _check_continues(checkpoint, config, dataset, folder)
        folder.set_length(config.epochs)
        record = folder.record()

    position = checkpoint.position if checkpoint else (config.start_epoch, 0)
    record.dataset = dataset
    record.first_epoch = position[0] - len(checkpoint.history if checkpoint else [])
    record.costs = record.costs or describe_costs(config, dataset)
    if record.first_epoch >= config.epochs:
        raise InputError(
            f"The run would begin at epoch {record.first_epoch} of {config.epochs}, so there is "
            "nothing to train. Raise --epochs, or use --test-only."
        )
    folder.report(Progress(epochs_done=position[0]))
    return config, Start(checkpoint, position, record)


def record_start(
    config: TrainConfig, start: Start, launch: LaunchRecord, folder: RunWriter
) -> None:
    """Make the folder agree with the start, which also repairs what a kill left half done."""
    start.record.launches.append(launch)
    folder.describe(config, start.record)
    checkpoint = start.checkpoint
    if checkpoint is None or not checkpoint.format_version:
        folder.publish([], step=0)
        return
    if checkpoint.origin.resolve() != (folder.path / CHECKPOINT).resolve():
        _carry_best(checkpoint, folder)
        folder.commit(checkpoint)
    folder.publish(checkpoint.history, checkpoint.position[1])


def _furthest(
    source: Checkpoint | None, own: Checkpoint | None, folder: RunFolder
) -> Checkpoint | None:
    """The folder's own checkpoint or the one given, whichever has got further."""
    if not source and not own and folder.metrics() and not any(folder.path.glob("*.pth.damaged")):
        raise InputError(
            f"{folder.path} has lost its {CHECKPOINT}. Restore it, or choose another --output-dir."
        )
    if not source or not own or own.position >= source.position:
        return own or source
    if source.history[: len(own.history)] != own.history:
        raise _unrelated(source, folder)
    return source


def _unrelated(source: Checkpoint, folder: RunFolder) -> InputError:
    return InputError(
        f"{folder.path} holds a run that {source.origin} is not part of. "
        "Choose another --output-dir."
    )


def _check_continues(
    checkpoint: Checkpoint | None, config: TrainConfig, dataset: DatasetRecord, folder: RunFolder
) -> None:
    if checkpoint is None:
        return
    earlier = TrainConfig.of(config.model_dump() | checkpoint.settings, checkpoint.origin)
    trained_on = DatasetRecord(**checkpoint.dataset) if checkpoint.dataset else None
    changes = config.changes_since(earlier, folder.lengths()) + dataset.changes_since(trained_on)
    if changes:
        raise InputError(
            f"{checkpoint.origin} comes from a different run: {'; '.join(changes)}. "
            "Restore those to continue it, or give it to --weights to start a new run from it."
        )


def _carry_best(checkpoint: Checkpoint, folder: RunWriter) -> None:
    """When a run goes on in another folder, bring along the best checkpoints that lay beside it."""
    for name, until_best in bests(checkpoint.history):
        file = checkpoint.origin.with_name(name)
        with suppress(InputError):
            if load_checkpoint(file).history == until_best:
                folder.copy(file, name)
