"""Writing a run folder, in an order that survives a kill at any point.

checkpoint.pth is the commit point: it holds the history too. best.pth, the TensorBoard events and
metrics.jsonl are derived from it afterwards, and again whenever the run is opened.
"""

import errno
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from padchannel.config import TrainConfig
from padchannel.errors import DamagedError, InputError, StalledError
from padchannel.files import replace_text, replacing
from padchannel.runs.folder import (
    BEST,
    BEST_EMA,
    BEST_OF,
    CHECKPOINT,
    CONFIG,
    EVENTS,
    INCIDENTS,
    LOCK,
    LOG,
    METRICS,
    PROGRESS,
    RECORD,
    Metrics,
    RunFolder,
    best_epoch,
    epochs_done,
)
from padchannel.runs.lock import locked
from padchannel.runs.record import Progress, RunRecord
from padchannel.runs.study import study_of
from padchannel.terminal import stamped

if TYPE_CHECKING:  # a study plans its folders without torch
    from padchannel.runs.checkpoint import Checkpoint


class RunWriter(RunFolder):
    """A run folder whose lock this process holds. `writing` makes one."""

    def describe(self, config: TrainConfig, record: RunRecord) -> None:
        self.write_record(record)  # first, as it is what marks the other files as ours
        self.write_config(config)

    def write_record(self, record: RunRecord) -> None:
        replace_text(self.path / RECORD, record.model_dump_json(indent=2) + "\n")

    def write_config(self, config: TrainConfig) -> None:
        replace_text(self.path / CONFIG, yaml.safe_dump(config.recorded(), sort_keys=False))

    def set_length(self, epochs: int) -> None:
        """Extend the run or go back. The length that it had stays usable, with its best epoch."""
        config, record = self.config(), self.record()
        if epochs == config.epochs:
            return
        if epochs_done(self.metrics()) == config.epochs and self.has(BEST):
            self.copy(self.path / BEST, BEST_OF.format(config.epochs))
        record.lengths = sorted({*record.lengths, config.epochs})
        self.describe(config.but(epochs=epochs), record)

    def commit(self, checkpoint: "Checkpoint") -> None:
        from padchannel.runs.checkpoint import save_checkpoint

        save_checkpoint(checkpoint, self.path / CHECKPOINT)
        if checkpoint.position[1] == 0:
            self.publish(checkpoint.history, step=0)

    def publish(self, history: list[Metrics], step: int) -> None:
        """Bring the derived files up to the checkpoint, which has this history and step."""
        from padchannel.runs.events import write_epoch_events  # tensorboard is slow to import

        for name, until_best in bests(history):
            if step == 0 and until_best == history:
                self.copy(self.path / CHECKPOINT, name)
        if history or self.has(METRICS):
            write_epoch_events(self.path / EVENTS, history)
            # Last, so that a run which reads as finished lacks nothing.
            replace_text(self.path / METRICS, "".join(json.dumps(e) + "\n" for e in history))

    def copy(self, checkpoint: Path, name: str) -> None:
        # A copy rather than a link, so that damage to one file spares the other.
        with checkpoint.open("rb") as source, replacing(self.path / name) as copy:
            shutil.copyfileobj(source, copy, length=1 << 22)

    def report(self, progress: Progress) -> None:
        with suppress(OSError):  # news is not worth stopping a run for
            replace_text(self.path / PROGRESS, progress.model_dump_json() + "\n")

    def report_failure(self, error: BaseException) -> None:
        progress = self.progress()
        progress.error = str(error)
        progress.stalled_at = time.time() if isinstance(error, StalledError) else None
        self.report(progress)

    def note(self, incident: str, log: bool = False) -> None:
        for name in [INCIDENTS] + [LOG] * log:
            with (self.path / name).open("a", errors="backslashreplace") as file:
                file.write(stamped(" ".join(incident.split())))

    def check_room(self, checkpoint_bytes: int, averaged: bool) -> None:
        """The latest and the best checkpoints must fit, and another while it replaces one."""
        present = sum(file.stat().st_size for file in self.path.glob("*.pth*") if _is_ours(file))
        needed = (3 + averaged) * checkpoint_bytes - present
        free = shutil.disk_usage(self.path).free
        if free < needed:
            sizes = f"they need {needed / 1e6:,.0f} MB and {free / 1e6:,.0f} MB is free"
            raise OSError(errno.ENOSPC, f"No space left for checkpoints: {sizes}", str(self.path))


def bests(history: list[Metrics]) -> Iterator[tuple[str, list[Metrics]]]:
    """The files that keep a best epoch, each with the history up to that epoch."""
    for name, key in [(BEST, "val_acc1"), (BEST_EMA, "ema_val_acc1")]:
        if history and key in history[-1]:
            yield name, history[: history.index(best_epoch(history, key)) + 1]


@contextmanager
def writing(
    path: Path, resumed_from: Path | None = None, create: bool = True
) -> Iterator[RunWriter]:
    """Hold the folder against other processes."""
    _refuse_foreign_files(path, resumed_from)
    try:
        if create:
            path.mkdir(parents=True, exist_ok=True)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise InputError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another --output-dir."
        ) from None
    with locked(path / LOCK):
        yield RunWriter(path)


def _is_our_folder(path: Path) -> bool:
    """By its run.json or, if that is damaged, by the other traces of a launch."""
    with suppress(DamagedError, OSError):
        return bool(RunFolder(path).record())
    return (path / LOCK).exists() and bool((path / PROGRESS).exists() or study_of(path))


def _refuse_foreign_files(path: Path, resumed_from: Path | None) -> None:
    names = [RECORD, CONFIG, METRICS, PROGRESS, CHECKPOINT, BEST, BEST_EMA]
    if resumed_from and resumed_from.resolve() == (path / CHECKPOINT).resolve():
        names.remove(CHECKPOINT)  # the reference script, too, replaces the one that it resumes
    # In this order, in case another process has just begun this run.
    name = next(filter(RunFolder(path).has, names), None)
    if name and not _is_our_folder(path):
        remedy = f", or continue it with --resume {path / name}" if name == CHECKPOINT else ""
        raise InputError(
            f"{path} is not a padchannel run, and training there would overwrite its {name}. "
            f"Choose another --output-dir{remedy}."
        )


def _is_ours(file: Path) -> bool:
    return file.name.removeprefix(".").removesuffix(".partial") in (CHECKPOINT, BEST, BEST_EMA)
