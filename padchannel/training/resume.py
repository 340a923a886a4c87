"""Deciding where a run starts: its settings, its folder, its seed and its checkpoint."""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from padchannel.config import Launch, TrainConfig
from padchannel.errors import InputError
from padchannel.runs.checkpoint import Checkpoint, load_checkpoint
from padchannel.runs.folder import (
    BEST,
    CHECKPOINT,
    Metrics,
    RunFolder,
    best_epoch,
    dataset_changes,
    latest_checkpoint,
)
from padchannel.runs.record import DatasetRecord, LaunchRecord, Progress, RunRecord
from padchannel.runs.writer import RunWriter
from padchannel.training.provenance import describe_costs


@dataclass(frozen=True)
class Start:
    checkpoint: Checkpoint | None
    position: tuple[int, int]
    record: RunRecord


def open_for_resume(given: TrainConfig) -> tuple[Checkpoint | None, dict[str, Any]]:
    """What --resume names. It passes on all its settings, and its run's folder."""
    if given.resume is None:
        return None, {}
    source = load_checkpoint(latest_checkpoint(given.resume))
    if source.optimizer is None:
        raise InputError(
            f"{source.origin} holds only weights. Start from them with --weights instead."
        )
    home = RunFolder(given.output_dir or source.origin.parent)
    inherited = source.settings | ({"output_dir": home.path} if home.is_run() else {})
    if source.format_version and home.is_run():
        # An older checkpoint does not know that its run has since been extended or moved.
        latest = home.config().recorded()
        inherited |= {key: latest[key] for key in Launch.model_fields if key in latest}
        inherited["epochs"] = max(latest["epochs"], inherited["epochs"])
    return source, inherited


def default_folder(config: TrainConfig) -> Path:
    seed = "" if config.seed is None else f"-seed{config.seed}"
    return Path("runs", f"{config.model}-{config.variant}{seed}")


def with_seed(config: TrainConfig, folder: RunFolder) -> TrainConfig:
    seed = folder.config().seed if config.seed is None and folder.is_run() else config.seed
    return config.but(seed=secrets.randbits(31) if seed is None else seed)


def find_start(
    config: TrainConfig, source: Checkpoint | None, dataset: DatasetRecord, folder: RunFolder
) -> Start | None:
    """Where training begins, or None if the folder's run is finished. This writes nothing."""
    folder.check_continues(config, dataset)
    _check_continues(source, config, dataset)
    # Another program's checkpoint records no seed, so its bytes identify it.
    imported = _digest(source.origin) if source and not source.format_version else None
    record, checkpoint = RunRecord(imported=imported), source
    if folder.holds_work():
        record = folder.record()
        if source and imported and record.imported != imported:
            raise _unrelated(source, folder)
        if folder.finished(config):
            return None
        checkpoint = _furthest(source, folder)
        # config.yaml can be edited, but a checkpoint knows its past.
        _check_continues(checkpoint, config, dataset)

    position = checkpoint.position if checkpoint else (config.start_epoch, 0)
    record.dataset = dataset
    record.first_epoch = position[0] - len(checkpoint.history if checkpoint else [])
    record.costs = record.costs or describe_costs(config, dataset)
    if record.first_epoch >= config.epochs:
        raise InputError(
            f"The run would begin at epoch {record.first_epoch} of {config.epochs}, so there is "
            "nothing to train. Raise --epochs, or use --test-only."
        )
    return Start(checkpoint, position, record)


def record_start(
    config: TrainConfig, start: Start, launch: LaunchRecord, folder: RunWriter
) -> None:
    """Make the folder agree with the start, which also repairs what a kill left half done."""
    start.record.launches.append(launch)
    folder.describe(config, start.record)
    folder.report(Progress(epochs_done=start.position[0]))
    checkpoint = start.checkpoint
    if checkpoint is None or not checkpoint.format_version:
        return
    if checkpoint.origin.resolve() == (folder.path / CHECKPOINT).resolve():
        folder.publish(checkpoint.history, checkpoint.position[1])
    else:
        _carry_best(checkpoint.origin.with_name(BEST), checkpoint.history, folder)
        folder.commit(checkpoint)


def _furthest(source: Checkpoint | None, folder: RunFolder) -> Checkpoint:
    """The folder's own checkpoint or the one given, whichever has got further."""
    file = folder.path / CHECKPOINT
    if source and (not file.exists() or source.origin.resolve() == file.resolve()):
        return source
    if not file.exists():
        raise InputError(
            f"{folder.path} has lost its {CHECKPOINT}. Continue it with "
            f"--resume {folder.path / BEST}, or choose another --output-dir."
        )
    own = load_checkpoint(file)
    if source is None or own.position >= source.position:
        return own
    if source.history[: len(own.history)] != own.history:
        raise _unrelated(source, folder)
    return source


def _unrelated(source: Checkpoint, folder: RunFolder) -> InputError:
    return InputError(
        f"{folder.path} holds a run that {source.origin} is not part of. "
        "Choose another --output-dir."
    )


def _check_continues(
    checkpoint: Checkpoint | None, config: TrainConfig, dataset: DatasetRecord
) -> None:
    if checkpoint is None:
        return
    earlier = TrainConfig.of(config.model_dump() | checkpoint.settings, checkpoint.origin)
    trained_on = DatasetRecord(**checkpoint.dataset) if checkpoint.dataset else None
    if changes := config.changes_since(earlier) + dataset_changes(dataset, trained_on):
        raise InputError(
            f"{checkpoint.origin} comes from a different run: {'; '.join(changes)}. "
            "Restore those to continue it, or give it to --weights to start a new run from it."
        )


def _carry_best(file: Path, history: list[Metrics], folder: RunWriter) -> None:
    """When a run goes on in another folder, bring along the best checkpoint that lay beside it."""
    if history and file.exists():
        until_best = history[: history.index(best_epoch(history)) + 1]
        with suppress(InputError):
            if load_checkpoint(file).history == until_best:
                folder.keep_as_best(file)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
