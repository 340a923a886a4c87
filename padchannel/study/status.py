"""How runs stand, read from their folders alone."""

import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

from padchannel.errors import InputError, explain
from padchannel.runs.folder import (
    RunFolder,
    best_epoch,
    epochs_done,
    find_runs,
    is_finished,
    within,
)
from padchannel.terminal import duration

STATES = ("finished", "running", "stalled", "stopped", "failed", "diverged", "pending")


@dataclass
class RunStatus:
    name: str
    state: str
    model: str | None = None
    variant: str | None = None
    seed: int | None = None
    epochs_done: float = 0
    epochs: int | None = None
    best_top1: float | None = None
    images_per_second: float | None = None
    seconds_per_epoch: float | None = None
    seconds_left: float | None = None
    error: str | None = None
    incidents: list[str] = field(default_factory=list)


@dataclass
class StudyStatus:
    runs: list[RunStatus]
    counts: dict[str, int]
    images_per_second: float
    seconds_left: float
    """On as many devices as are running now, or on one."""
    untimed_runs: int
    """Unfinished runs that `seconds_left` leaves out, as their model has not run yet."""


def study_status(root: Path) -> StudyStatus:
    folders = find_runs(root)
    if not folders:
        raise InputError(f"There are no runs under {root}. Give a study's --output-dir.")
    runs = [run_status(folder, root) for folder in folders]
    _borrow_pace(runs)
    running = [run for run in runs if run.state == "running"]
    left = [run.seconds_left for run in runs if run.seconds_left is not None]
    return StudyStatus(
        runs=runs,
        counts={state: sum(run.state == state for run in runs) for state in STATES},
        images_per_second=sum(run.images_per_second or 0 for run in running),
        seconds_left=max([sum(left) / max(1, len(running)), *left]),
        untimed_runs=len(runs) - len(left),
    )


def time_left(root: Path) -> str:
    """The end of a sentence, once some run has set a pace."""
    with suppress(InputError, OSError):
        if (study := study_status(root)).seconds_left:
            bound = "over" if study.untimed_runs else "about"
            return f", {bound} {duration(study.seconds_left)} left in the study"
    return ""


def run_status(folder: RunFolder, root: Path) -> RunStatus:
    name = root.resolve().name if folder.path == root else str(folder.path.relative_to(root))
    try:
        config, record, history = folder.config(), folder.record(), folder.metrics()
        busy, progress, incidents = folder.busy(), folder.progress(), folder.incidents()
    except (InputError, OSError) as error:
        return RunStatus(name, "failed", error=str(explain(error)))

    status = RunStatus(name, "pending", config.model, config.variant, config.seed)
    status.epochs, status.incidents, history = config.epochs, incidents, within(history, config)
    status.epochs_done = min(max(epochs_done(history), progress.epochs_done), config.epochs)
    if is_finished(history, config):
        status.state, status.seconds_left = "finished", 0
    elif progress.divergence():
        status.state, status.error, status.seconds_left = "diverged", progress.error, 0
    elif (busy or progress.error) and (progress.stalled_at or math.inf) <= time.time():
        status.state, status.error = "stalled", progress.error
    elif busy:
        status.state = "running"
    elif progress.error:
        status.state, status.error = "failed", progress.error
    elif record.launches:
        status.state = "stopped"

    if history:
        status.best_top1 = best_epoch(history)["val_acc1"]
    if timed := [entry for entry in history[-5:] if "images_per_second" in entry]:
        status.images_per_second = timed[-1]["images_per_second"]
        status.seconds_per_epoch = median(e["train_seconds"] + e["val_seconds"] for e in timed)
    if progress.images_per_second and (busy or not timed):
        status.images_per_second = progress.images_per_second
        if record.dataset and not timed:
            status.seconds_per_epoch = record.dataset.train_images / progress.images_per_second
    if status.state == "stalled":
        status.images_per_second = None
    return status


def _borrow_pace(runs: list[RunStatus]) -> None:
    """Work out the time left. A run that has not started goes at its model's pace."""
    paces = defaultdict(list)
    for run in runs:
        if run.seconds_per_epoch:
            paces[run.model].append(run.seconds_per_epoch)
    usual = {model: fmean(seconds) for model, seconds in paces.items()}
    for run in runs:
        pace = run.seconds_per_epoch or usual.get(run.model)
        if run.seconds_left is None and pace and run.epochs:
            run.seconds_left = max(0, run.epochs - run.epochs_done) * pace
