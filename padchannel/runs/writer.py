"""Writing a run folder, in an order that survives a kill at any point.

checkpoint.pth is the commit point: it holds the history too. best.pth, the TensorBoard events and
metrics.jsonl are derived from it afterwards, and again whenever the run is opened.
"""

import io
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from padchannel.config import TrainConfig
from padchannel.errors import InputError, PadChannelError
from padchannel.files import replace_text, replacing
from padchannel.runs.folder import (
    BEST,
    CHECKPOINT,
    CONFIG,
    EVENTS,
    LOCK,
    METRICS,
    PROGRESS,
    RECORD,
    Metrics,
    RunFolder,
    best_epoch,
)
from padchannel.runs.lock import locked
from padchannel.runs.record import Progress, RunRecord

if TYPE_CHECKING:  # a study plans its folders without torch
    from padchannel.runs.checkpoint import Checkpoint


class RunWriter(RunFolder):
    """A run folder whose lock this process holds. `writing` makes one."""

    def describe(self, config: TrainConfig, record: RunRecord) -> None:
        # run.json goes first, as it is what marks the other files as ours.
        replace_text(self.path / RECORD, record.model_dump_json(indent=2) + "\n")
        replace_text(self.path / CONFIG, yaml.safe_dump(config.recorded(), sort_keys=False))

    def commit(self, checkpoint: "Checkpoint") -> None:
        from padchannel.runs.checkpoint import save_checkpoint

        save_checkpoint(checkpoint, self.path / CHECKPOINT)
        if checkpoint.position[1] == 0:
            self.publish(checkpoint.history, step=0)

    def publish(self, history: list[Metrics], step: int) -> None:
        """Bring the derived files up to the checkpoint, which has this history and step."""
        if not history:
            return
        if step == 0 and best_epoch(history) is history[-1]:
            self.keep_as_best(self.path / CHECKPOINT)
        _write_events(self.path / EVENTS, history)
        # Last, so that a run which reads as finished lacks nothing.
        replace_text(self.path / METRICS, "".join(json.dumps(entry) + "\n" for entry in history))

    def keep_as_best(self, checkpoint: Path) -> None:
        # A copy rather than a link, so that damage to one file spares the other.
        with checkpoint.open("rb") as source, replacing(self.path / BEST) as best:
            shutil.copyfileobj(source, best, length=1 << 22)

    def report(self, progress: Progress) -> None:
        with suppress(OSError):  # news is not worth stopping a run for
            replace_text(self.path / PROGRESS, progress.model_dump_json() + "\n")

    def report_failure(self, reason: str) -> None:
        self.report(self.progress().model_copy(update={"error": reason}))

    def check_room(self, checkpoint_bytes: int) -> None:
        """The latest and the best checkpoint must fit, and a third while it replaces one."""
        present = sum(file.stat().st_size for file in self.path.glob("*.pth*") if _is_ours(file))
        needed, free = 3 * checkpoint_bytes - present, shutil.disk_usage(self.path).free
        if free < needed:
            raise PadChannelError(
                f"No space left for checkpoints in {self.path}: they need {needed / 1e6:,.0f} MB "
                f"and {free / 1e6:,.0f} MB is free. Free some space and run the same command."
            )


@contextmanager
def writing(path: Path, resumed_from: Path | None = None) -> Iterator[RunWriter]:
    """Create the folder if need be, and hold it against other processes."""
    if not (path / RECORD).exists():
        _refuse_foreign_files(path, resumed_from)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise InputError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another --output-dir."
        ) from None
    with locked(path / LOCK):
        yield RunWriter(path)


def _refuse_foreign_files(path: Path, resumed_from: Path | None) -> None:
    for file in (path / name for name in (CONFIG, METRICS, CHECKPOINT, BEST)):
        # The reference script, too, replaces the checkpoint.pth that it resumes.
        if file.name == CHECKPOINT and resumed_from and file.resolve() == resumed_from.resolve():
            continue
        # run.json is looked for again, in case another process has just begun this run.
        if file.exists() and not (path / RECORD).exists():
            remedy = f", or continue it with --resume {file}" if file.name == CHECKPOINT else ""
            raise InputError(
                f"{path} is not a padchannel run, and training there would overwrite its "
                f"{file.name}. Choose another --output-dir{remedy}."
            )


def _is_ours(file: Path) -> bool:
    return file.name.removeprefix(".").removesuffix(".partial") in (CHECKPOINT, BEST)


def _write_events(path: Path, history: list[Metrics]) -> None:
    """For TensorBoard. SummaryWriter would repeat or lose epochs around a kill."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    buffer = io.BytesIO()
    records = RecordWriter(buffer)
    records.write(Event(file_version="brain.Event:2").SerializeToString())
    for entry in history:
        scalars = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in entry.items()
            if name not in ("epoch", "finished_at")
        ]
        summary = Summary(value=scalars)
        event = Event(step=entry["epoch"], wall_time=entry["finished_at"], summary=summary)
        records.write(event.SerializeToString())
    # In place, because a running TensorBoard keeps the file open. The old bytes are a prefix.
    path.touch()
    with path.open("r+b") as file:
        file.write(buffer.getvalue())
        file.truncate()
