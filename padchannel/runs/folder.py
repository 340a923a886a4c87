"""Reading a run folder. Nothing here writes or imports torch."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from padchannel.config import TrainConfig
from padchannel.config_files import read_config
from padchannel.errors import InputError
from padchannel.runs.lock import is_locked
from padchannel.runs.record import DatasetRecord, Progress, RunRecord, check_version

Metrics = dict[str, Any]

CONFIG = "config.yaml"
RECORD = "run.json"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.pth"
BEST = "best.pth"
PROGRESS = "progress.json"
LOG = "train.log"
EVENTS = "events.out.tfevents.padchannel"
LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def is_run(self) -> bool:
        return (self.path / RECORD).is_file() and (self.path / CONFIG).is_file()

    def holds_work(self) -> bool:
        """Whether any training is saved here. Until then the settings may change freely."""
        saved = (self.path / name for name in (CHECKPOINT, BEST, METRICS))
        return (self.path / RECORD).is_file() and any(file.exists() for file in saved)

    def busy(self) -> bool:
        return is_locked(self.path / LOCK)

    def config(self) -> TrainConfig:
        return TrainConfig.of(read_config(self.path / CONFIG))

    def record(self) -> RunRecord:
        path = self.path / RECORD
        try:
            values = json.loads(path.read_bytes())
            check_version(values["format_version"], path)
            return RunRecord.model_validate(values)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(
                f"{path} is damaged, or is not padchannel's. Restore it, or continue the run in a "
                f"new --output-dir with --resume {self.path / CHECKPOINT}."
            ) from None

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

    def finished(self, config: TrainConfig) -> bool:
        """Not while its metrics are damaged, since training rebuilds them or says why it cannot."""
        with suppress(InputError, OSError):
            return self.holds_work() and is_finished(self.metrics(), config)
        return False

    def check_continues(self, config: TrainConfig, dataset: DatasetRecord | None) -> None:
        """Refuse settings or data that would mix another experiment into this folder."""
        if not self.holds_work():
            return
        recorded = self.record().dataset
        if changes := config.changes_since(self.config()) + dataset_changes(dataset, recorded):
            raise OtherRunError(
                f"{self.path} holds a different run: {'; '.join(changes)}. "
                "Restore those to continue it, or choose another --output-dir."
            )


class OtherRunError(InputError):
    """A folder holds work that the given settings or data do not continue."""


def dataset_changes(now: DatasetRecord | None, earlier: DatasetRecord | None) -> list[str]:
    if now is None or earlier is None or earlier.fingerprint == now.fingerprint:
        return []
    return [f"the dataset had {earlier}, and now has {now}"]


def latest_checkpoint(path: Path) -> Path:
    """What --resume names: the file itself, or a run folder's latest."""
    return path / CHECKPOINT if path.is_dir() else path


def epochs_done(history: list[Metrics]) -> int:
    return history[-1]["epoch"] + 1 if history else 0


def is_finished(history: list[Metrics], config: TrainConfig) -> bool:
    return epochs_done(history) >= config.epochs


def best_epoch(history: list[Metrics]) -> Metrics:
    """The first epoch with the highest top-1, which is the paper's score for a run."""
    return max(history, key=lambda entry: entry["val_acc1"])


def find_runs(root: Path) -> list[RunFolder]:
    """Every run folder at or under `root`, each once, however it is linked."""
    runs, seen = [], set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        identity = Path(folder).stat()[1:3]  # inode and device
        if identity in seen:
            subfolders.clear()
            continue
        seen.add(identity)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if RECORD in files and CONFIG in files:
            runs.append(RunFolder(Path(folder)))
    return runs
