"""Reading a run folder. Nothing here writes or imports torch."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from padchannel.config import TrainConfig
from padchannel.config_files import read_config
from padchannel.errors import InputError
from padchannel.runs.lock import is_locked, lock_holder
from padchannel.runs.record import DatasetRecord, Progress, RunRecord, read_record
from padchannel.runs.study import STUDY, read_study, study_of

Metrics = dict[str, Any]

CONFIG = "config.yaml"
RECORD = "run.json"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.pth"
BEST = "best.pth"
BEST_EMA = "best-ema.pth"
BEST_OF = "best-of-{}.pth"
INCIDENTS = "incidents.log"
PROGRESS = "progress.json"
LOG = "train.log"
EVENTS = "events.out.tfevents.padchannel"
LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def has(self, *names: str) -> bool:
        """Whether any of these files is here."""
        return any((self.path / name).exists() for name in names)

    def is_run(self) -> bool:
        return (self.path / RECORD).is_file() and (self.path / CONFIG).is_file()

    def holds_work(self) -> bool:
        """Whether any training is saved here. Until then the settings may change freely."""
        return (self.path / RECORD).is_file() and self.has(CHECKPOINT, BEST, METRICS)

    def busy(self) -> bool:
        return is_locked(self.path / LOCK)

    def holder(self) -> str:
        return lock_holder(self.path / LOCK)

    def config(self) -> TrainConfig:
        return TrainConfig.of(read_config(self.path / CONFIG))

    def record(self) -> RunRecord:
        return read_record(self.path / RECORD, RunRecord)

    def metrics(self) -> list[Metrics]:
        """One entry for each finished epoch, in order."""
        path = self.path / METRICS
        lines = path.read_text("utf-8-sig", "replace").splitlines() if path.exists() else []
        history: list[Metrics] = []
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                entry = from_json(line)  # several times faster than json, and `status` reads all
                in_order = not history or entry["epoch"] == history[-1]["epoch"] + 1
                sound = in_order and entry["epoch"] >= 0 and 0 <= entry["val_acc1"] <= 100
            except (ValueError, KeyError, TypeError):
                sound = False
            if not sound:
                raise InputError(
                    f"{path}, line {number}: not the next epoch's metrics. Running the training "
                    "command again rebuilds this file from the checkpoint."
                )
            history.append(entry)
        return history

    def progress(self) -> Progress:
        try:
            return Progress.model_validate_json((self.path / PROGRESS).read_bytes())
        except (OSError, ValueError):
            return Progress()

    def incidents(self) -> list[str]:
        """Each retry and repair, with its time."""
        path = self.path / INCIDENTS
        return path.read_text(errors="replace").splitlines() if path.exists() else []

    def finished(self, config: TrainConfig) -> bool:
        """Not while its files are damaged, since training rebuilds them or says why it cannot."""
        with suppress(InputError, OSError):
            sound = self.holds_work() and self.record() and not config.changes_since(self.config())
            return bool(sound) and is_finished(self.metrics(), config)
        return False

    def lengths(self) -> set[int]:
        """Every number of epochs that the run, or its study, has been asked for."""
        own = {self.config().epochs, *self.record().lengths} if self.holds_work() else set()
        return own.union(study.lengths if (study := study_of(self.path)) else ())

    def best(self, averaged: bool = False) -> Path:
        """The best checkpoint within the epochs that the run now has, or else the latest."""
        names = [BEST_EMA] * averaged + [BEST, CHECKPOINT]
        with suppress(InputError, OSError):
            names.insert(-2, BEST_OF.format(self.config().epochs))
        return self.path / next(filter(self.has, names), CHECKPOINT)

    def check_continues(self, config: TrainConfig, dataset: DatasetRecord) -> None:
        """Refuse settings or data that would mix another experiment into this folder."""
        if not self.holds_work():
            return
        changes = config.changes_since(self.config(), self.lengths())
        if changes := changes + dataset.changes_since(self.record().dataset):
            raise InputError(
                f"{self.path} holds a different run: {'; '.join(changes)}. "
                "Restore those to continue it, or choose another --output-dir."
            )


def latest_checkpoint(path: Path) -> Path:
    """What --resume names: the file itself, or a run folder's latest."""
    return path / CHECKPOINT if path.is_dir() else path


def epochs_done(history: list[Metrics]) -> int:
    return history[-1]["epoch"] + 1 if history else 0


def within(history: list[Metrics], config: TrainConfig) -> list[Metrics]:
    """Without the epochs of an extension from which the run has gone back."""
    return [entry for entry in history if entry["epoch"] < config.epochs]


def is_finished(history: list[Metrics], config: TrainConfig) -> bool:
    return epochs_done(history) >= config.epochs


def best_epoch(history: list[Metrics], key: str = "val_acc1") -> Metrics:
    """The first epoch with the highest top-1, which is the paper's score for a run."""
    return max(history, key=lambda entry: entry[key])


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, once however it is linked. In a study, only its own runs."""
    seen = set()
    for name, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if (identity := folder.stat()[1:3]) in seen:  # inode and device
            subfolders.clear()
            continue
        seen.add(identity)
        subfolders[:] = sorted(each for each in subfolders if not each.startswith("."))
        if STUDY in files and (study := read_study(folder)):
            inner_studies = [each for each in subfolders if (folder / each / STUDY).exists()]
            subfolders[:] = study.runs + inner_studies
        yield folder, files


def find_runs(root: Path) -> list[RunFolder]:
    return [RunFolder(path) for path, files in walk(root) if RECORD in files and CONFIG in files]
