"""Rebuilding a run folder's damaged files from its sound ones. Nothing is deleted."""

import itertools
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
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
        file = folder.path / name
        if file.exists():
            aside = (
                file.with_name(f"{name}.damaged{number or ''}") for number in itertools.count()
            )
            kept = next(path for path in aside if not path.exists())
            # The small files mark the folder as a run, so they stay until they are replaced.
            (file.rename if file.suffix == ".pth" else partial(shutil.copy, file))(kept)
            note = f"{name} was damaged, and is kept as {kept.name}. {consequence}"
            folder.note(note)
            say(note)

    if not any((folder.path / name).exists() for name in (CHECKPOINT, BEST, METRICS)):
        return None
    latest, best = _sound(folder, CHECKPOINT), None
    if latest is None:
        best = _sound(folder, BEST)
        origin = f"epoch {best.position[0]}, in {BEST}" if best else "its beginning"
        set_aside(CHECKPOINT, f"The run goes back to {origin}.")
    for name in (BEST, BEST_EMA):
        if not is_intact(folder.path / name):
            set_aside(name, "Its epoch's metrics stand, but those weights are lost.")
    checkpoint = latest or best
    if checkpoint and not checkpoint.format_version:  # the reference script's, resumed in place
        return None

    # Without a checkpoint, only a study can vouch that these are the run's settings.
    if checkpoint or study_of(folder.path):
        trained = TrainConfig.of(config.model_dump() | (checkpoint.settings if checkpoint else {}))
        stored = _readable(folder.config)
        if stored is None or stored.but(epochs=trained.epochs).changes_since(trained):
            set_aside(CONFIG, "It is rebuilt.")
            folder.write_config(trained)
        if _readable(folder.record) is None:
            set_aside(RECORD, "It is rebuilt, without the earlier launches.")
            dataset = (
                checkpoint.dataset
                if checkpoint
                else getattr(study_of(folder.path), "dataset", None)
            )
            first = checkpoint.position[0] - len(checkpoint.history) if checkpoint else 0
            folder.write_record(
                RunRecord.model_validate({"dataset": dataset, "first_epoch": first})
            )
    history = _readable(folder.metrics)
    pairs = zip(history or [], latest.history if latest else [], strict=False)
    if history is None or any(ours["val_acc1"] != saved["val_acc1"] for ours, saved in pairs):
        set_aside(METRICS, "It is rebuilt.")
        (folder.path / METRICS).unlink()
    return checkpoint


def _sound(folder: RunWriter, name: str) -> Checkpoint | None:
    with suppress(DamagedError):
        if (folder.path / name).exists():
            return load_checkpoint(folder.path / name)
    return None


def _readable(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except NewerFormatError:
        raise
    except (InputError, FileNotFoundError):
        return None
