"""The disk and the time that a study will take on this machine. No run folder is touched."""

import math
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import harmonic_mean
from typing import NamedTuple

from padchannel.child import Child
from padchannel.config import TrainConfig
from padchannel.errors import PadChannelError
from padchannel.runs.folder import BEST, BEST_EMA, CHECKPOINT
from padchannel.runs.record import IMAGENET_SIZE, DatasetRecord
from padchannel.study.plan import Plan, PlannedRun
from padchannel.terminal import aligned, duration, speed

# The precision that was not asked for can be very slow, as mixed precision is on most CPUs.
_SECONDS_FOR_OTHER_PRECISION = 60


class Pace(NamedTuple):
    images_per_second: float = math.nan
    seconds_per_epoch: float = math.nan
    checkpoint_bytes: int = 0
    tuning_ahead: bool = False
    """The run will tune before it starts, so this pace is the least to expect."""


class _Work(NamedTuple):
    """What a run has left to do, with its paces by whether they are with --amp."""

    config: TrainConfig
    epochs: int
    bytes: int
    paces: dict[bool, Pace]

    def seconds(self, amp: bool) -> float:
        return self.epochs * self.paces[amp].seconds_per_epoch


def dry_run(
    plan: Plan, devices: Sequence[str], datasets: Mapping[Path, DatasetRecord], tune: bool
) -> Iterator[str]:
    @cache
    def pace(config: TrainConfig, group: Path, amp: bool) -> Pace:
        own, dataset = amp == config.amp, datasets.get(group) or _imagenet(config)
        task = "padchannel.study.tasks:time_briefly"
        child = Child(task, config.but(amp=amp), dataset, devices, tune)
        with suppress(*([] if own else [PadChannelError])):
            return child.result(None if own or tune else _SECONDS_FOR_OTHER_PRECISION)
        return Pace()

    def work(run: PlannedRun) -> _Work:
        config = run.config.but(seed=0, output_dir=None, device=devices[0])
        paces = {amp: pace(config, run.group, amp) for amp in (config.amp, not config.amp)}
        files = [CHECKPOINT, BEST] + [BEST_EMA] * config.model_ema
        size = sum(not run.folder.has(name) for name in files) * paces[config.amp].checkpoint_bytes
        return _Work(config, config.epochs - run.epochs_done(), size, paces)

    names = textwrap.fill(" ".join(run.name for run in plan.runs), 100, break_on_hyphens=False)
    yield f"Runs, in the order that --run counts from 0:\n{names}"
    runs = [work(run) for run in plan.runs if not run.finished()]
    if not runs:
        yield "All are finished."
        return
    header = "Model,Runs,Epochs left,fp32 img/s,fp32 days,--amp img/s,--amp days,Disk GB"
    models = dict.fromkeys(run.config.model for run in runs)
    rows = [_row(model, [run for run in runs if run.config.model == model], 1) for model in models]
    yield aligned([header.split(","), *rows, _row("Total", runs, len(devices))])
    if any(each.tuning_ahead for run in runs for each in run.paces.values()):
        yield "* Before tuning, which the study does as it goes. Add --tune to do that now."
    if not datasets:
        yield "That is for ImageNet-1K and a loader that keeps up. --data-path times the loader."

    seconds = total_seconds((run.seconds(run.config.amp) for run in runs), len(devices))
    largest = max(run.paces[run.config.amp].checkpoint_bytes for run in runs)
    needed = sum(run.bytes for run in runs) + len(devices) * largest  # each device writes one aside
    existing = next(folder for folder in (plan.root, *plan.root.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    yield (
        f"Disk: {needed / 1e9:,.1f} GB more in {plan.root}, with {free / 1e9:,.1f} GB free\n"
        f"Time: about {seconds / 86400:,.1f} days ({duration(seconds)}) on {', '.join(devices)}, "
        "estimated from a few seconds of each model"
    )


def _imagenet(config: TrainConfig) -> DatasetRecord:
    """Its usual size, for the recipe's subset."""
    everyone, train, val = IMAGENET_SIZE
    chosen = config.classes or everyone
    classes = len(chosen) if isinstance(chosen, tuple) else chosen
    images = round(classes * min(train / everyone, config.images_per_class or math.inf))
    return DatasetRecord(
        fingerprint="", classes=classes, train_images=images, val_images=classes * val // everyone
    )


def total_seconds(runs: Iterable[float], devices: int) -> float:
    """Each run goes to the device that is free first, as in the study itself."""
    busy_until = [0.0] * devices
    for seconds in runs:
        busy_until[busy_until.index(min(busy_until))] += seconds
    return max(busy_until)


def _row(name: str, runs: Sequence[_Work], devices: int) -> list[object]:
    cells = [name, len(runs), sum(run.epochs for run in runs)]
    for amp in (False, True):
        speeds = [run.paces[amp].images_per_second for run in runs]
        if any(map(math.isnan, speeds)):
            cells += ["-", "-"]
            continue
        days = total_seconds((run.seconds(amp) for run in runs), devices) / 86400
        mark = "*" if any(run.paces[amp].tuning_ahead for run in runs) else ""
        cells += [speed(harmonic_mean(speeds)), f"{days:,.2f}{mark}"]
    return [*cells, f"{sum(run.bytes for run in runs) / 1e9:,.1f}"]
