"""Rebuilding a run folder's damaged files from its sound ones. Nothing is deleted."""

import itertools
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from padchannel.config import TrainConfig
from padchannel.errors import DamagedError, InputError, NewerFormatError
from padchannel.runs.checkpoint import Checkpoint, is_intact, load_checkpoint
from padchannel.runs.folder import BEST, BEST_EMA, CHECKPOINT, CONFIG, METRICS, RECORD
from padchannel.runs.record import RunRecord
from padchannel.runs.study import study_of
from padchannel.runs.writer import RunWriter


def repair(
    folder: RunWriter, config: TrainConfig, say: Callable[[str], object]
) -> Checkpoint | None:
    """Returns the latest sound checkpoint, if there is one."""

    def set_aside(name: str, consequence: str) -> None:
        if folder.has(name):
            names = (f"{name}.damaged{number or ''}" for number in itertools.count())
            kept = next(each for each in names if not folder.has(each))
            # The small files mark the folder as a run, so they stay until they are replaced.
            keep = os.rename if name.endswith(".pth") else shutil.copy
            keep(folder.path / name, folder.path / kept)
            note = f"{name} was damaged, and is kept as {kept}. {consequence}"
            folder.note(note)
            say(note)

    if not folder.has(CHECKPOINT, BEST, METRICS):
        return None
    latest = _sound(folder, CHECKPOINT)
    checkpoint = latest or _sound(folder, BEST)
    if latest is None:
        origin = f"epoch {checkpoint.position[0]}, in {BEST}" if checkpoint else "its beginning"
        set_aside(CHECKPOINT, f"The run goes back to {origin}.")
    for name in (BEST, BEST_EMA):
        if not is_intact(folder.path / name):
            set_aside(name, "Its epoch's metrics stand, but those weights are lost.")
    if checkpoint and not checkpoint.format_version:  # the reference script's, resumed in place
        return None

    # Without a checkpoint, only a study can vouch that these are the run's settings.
    if witness := checkpoint or study_of(folder.path):
        trained = TrainConfig.of(config.model_dump() | (checkpoint.settings if checkpoint else {}))
        stored = _readable(folder.config)
        if stored is None or stored.but(epochs=trained.epochs).changes_since(trained):
            set_aside(CONFIG, "It is rebuilt.")
            folder.write_config(trained)
        if _readable(folder.record) is None:
            set_aside(RECORD, "It is rebuilt, without the earlier launches.")
            first = checkpoint.position[0] - len(checkpoint.history) if checkpoint else 0
            known = {"dataset": witness.dataset, "first_epoch": first}
            folder.write_record(RunRecord.model_validate(known))
    history = _readable(folder.metrics)
    pairs = zip(history or [], latest.history if latest else [], strict=False)
    if history is None or any(ours["val_acc1"] != saved["val_acc1"] for ours, saved in pairs):
        set_aside(METRICS, "It is rebuilt.")
        (folder.path / METRICS).unlink()
    return checkpoint


def _sound(folder: RunWriter, name: str) -> Checkpoint | None:
    with suppress(DamagedError):
        if folder.has(name):
            return load_checkpoint(folder.path / name)
    return None


def _readable(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except NewerFormatError:
        raise
    except (InputError, FileNotFoundError):
        return None
