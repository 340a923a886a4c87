"""Deciding where a run starts: its settings, its folder, its seed and its checkpoint."""

import hashlib
import secrets
from collections.abc import Mapping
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
    epochs_done,
    latest_checkpoint,
)
from padchannel.runs.record import DatasetRecord, LaunchRecord, Progress, RunRecord
from padchannel.runs.writer import RunWriter


@dataclass(frozen=True)
class Request:
    """What the user asked for, with the gaps filled from the checkpoint given to --resume."""

    config: TrainConfig
    folder: Path
    source: Checkpoint | None = None
    imported: str | None = None
    """What identifies a source from another program, which records no seed."""


@dataclass(frozen=True)
class Start:
    config: TrainConfig
    dataset: DatasetRecord
    checkpoint: Checkpoint | None = None
    origin: Path | None = None
    imported: str | None = None

    @property
    def position(self) -> tuple[int, int]:
        return self.checkpoint.position if self.checkpoint else (self.config.start_epoch, 0)

    @property
    def first_epoch(self) -> int:
        return self.position[0] - (len(self.checkpoint.history) if self.checkpoint else 0)


def resolve(settings: Mapping[str, Any]) -> Request:
    config = TrainConfig.of(settings)
    if config.resume is None:
        return Request(config, config.output_dir or _default_folder(config))

    file = latest_checkpoint(config.resume)
    source = load_checkpoint(file)
    if source.optimizer is None:
        raise InputError(f"{file} holds only weights. Start from them with --weights instead.")
    inherited = dict(source.settings)
    home = RunFolder(config.output_dir or file.parent)
    if source.format_version and home.is_run():
        # An older checkpoint does not know that its run has since been extended or moved.
        latest = home.config().recorded()
        inherited |= {key: latest[key] for key in Launch.model_fields if key in latest}
        inherited["epochs"] = max(latest["epochs"], inherited["epochs"])
    config = TrainConfig.of(inherited | config.model_dump(exclude_unset=True) | {"resume": file})
    stays = config.output_dir or home.is_run()
    imported = None if source.format_version else _digest(file)
    return Request(config, home.path if stays else _default_folder(config), source, imported)


def find_start(request: Request, dataset: DatasetRecord, folder: RunFolder) -> Start | None:
    """Where training begins, or None if the folder's run is finished. This writes nothing."""
    config = _with_seed(request.config, folder)
    folder.check_continues(config, dataset)
    given = Start(config, dataset, request.source, config.resume, request.imported)
    _check_continues(given)
    if given.imported and folder.holds_work() and folder.record().imported != given.imported:
        raise _unrelated(given, folder)
    with suppress(InputError):  # damaged metrics are rebuilt from the checkpoint
        if folder.holds_work() and epochs_done(folder.metrics()) >= config.epochs:
            return None

    start = _furthest(given, folder) if folder.holds_work() else given
    if start.first_epoch >= config.epochs:
        raise InputError(
            f"The run would begin at epoch {start.first_epoch} of {config.epochs}, so there is "
            "nothing to train. Raise --epochs, or use --test-only."
        )
    return start


def record_start(start: Start, launch: LaunchRecord, folder: RunWriter) -> None:
    """Make the folder agree with the start, which also repairs what a kill left half done."""
    record = folder.record() if folder.holds_work() else RunRecord(imported=start.imported)
    record.dataset, record.first_epoch = start.dataset, start.first_epoch
    record.launches.append(launch)
    folder.describe(start.config, record)
    folder.report(Progress(epochs_done=start.position[0]))
    checkpoint = start.checkpoint
    if checkpoint is None or start.origin is None or not checkpoint.format_version:
        return
    if start.origin.resolve() == (folder.path / CHECKPOINT).resolve():
        folder.publish(checkpoint.history, checkpoint.position[1])
    else:
        _carry_best(start.origin.with_name(BEST), checkpoint.history, folder)
        folder.commit(checkpoint)


def _with_seed(config: TrainConfig, folder: RunFolder) -> TrainConfig:
    seed = config.seed
    if seed is None and folder.is_run():
        seed = folder.config().seed
    return config.model_copy(update={"seed": secrets.randbits(31) if seed is None else seed})


def _furthest(given: Start, folder: RunFolder) -> Start:
    """The folder's own checkpoint or the one given, whichever has got further."""
    file, source = folder.path / CHECKPOINT, given.checkpoint
    if source is None and not file.exists():
        raise InputError(
            f"{folder.path} has lost its {CHECKPOINT}. Continue it with "
            f"--resume {folder.path / BEST}, or choose another --output-dir."
        )
    if not file.exists() or (given.origin and given.origin.resolve() == file.resolve()):
        return given

    own = load_checkpoint(file)
    if source is None or own.position >= source.position:
        start = Start(given.config, given.dataset, own, file)
        _check_continues(start)  # config.yaml can be edited, but a checkpoint knows its past
        return start
    if source.history[: len(own.history)] != own.history:
        raise _unrelated(given, folder)
    return given


def _unrelated(given: Start, folder: RunFolder) -> InputError:
    return InputError(
        f"{folder.path} holds a run that {given.origin} is not part of. "
        "Choose another --output-dir."
    )


def _check_continues(start: Start) -> None:
    if (checkpoint := start.checkpoint) is None:
        return
    earlier = TrainConfig.of(start.config.model_dump() | checkpoint.settings, start.origin)
    trained_on = DatasetRecord(**checkpoint.dataset) if checkpoint.dataset else None
    if changes := start.config.changes_since(earlier) + dataset_changes(start.dataset, trained_on):
        raise InputError(
            f"{start.origin} comes from a different run: {'; '.join(changes)}. "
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


def _default_folder(config: TrainConfig) -> Path:
    seed = "" if config.seed is None else f"-seed{config.seed}"
    return Path("runs", f"{config.model}-{config.variant}{seed}")
