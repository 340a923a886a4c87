"""The disk and the time that a study will take on this machine. No run folder is touched."""

import math
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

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


def dry_run(
    plan: Plan, devices: Sequence[str], datasets: Mapping[Path, DatasetRecord], tune: bool
) -> Iterator[str]:
    import pandas as pd  # slow to import

    @cache
    def pace(config: TrainConfig, group: Path, amp: bool) -> Pace:
        own, task = amp == config.amp, "padchannel.study.tasks:time_briefly"
        child = Child(
            task, config.but(amp=amp), datasets.get(group) or _imagenet(config), devices, tune
        )
        with suppress(*([] if own else [PadChannelError])):
            return child.result(None if own or tune else _SECONDS_FOR_OTHER_PRECISION)
        return Pace()

    def left(run: PlannedRun) -> dict[str, Any]:
        config = run.config.but(seed=0, output_dir=None, device=devices[0])
        epochs, size = (
            config.epochs - run.epochs_done(),
            pace(config, run.group, config.amp).checkpoint_bytes,
        )
        missing = sum(
            not (run.folder.path / name).exists()
            for name in [CHECKPOINT, BEST] + [BEST_EMA] * config.model_ema
        )
        row = {"model": config.model, "epochs": epochs, "size": size, "bytes": missing * size}
        for name, each in (
            ("fp32", pace(config, run.group, False)),
            ("amp", pace(config, run.group, True)),
        ):
            row |= {name: epochs * each.seconds_per_epoch, f"{name}_speed": each.images_per_second}
            row[f"{name}_untuned"] = each.tuning_ahead
        return row | {"own": row["amp" if config.amp else "fp32"]}

    names = textwrap.fill(" ".join(run.name for run in plan.runs), 100, break_on_hyphens=False)
    yield f"Runs, in the order that --run counts from 0:\n{names}"
    runs = pd.DataFrame(left(run) for run in plan.runs if not run.finished())
    if runs.empty:
        yield "All are finished."
        return
    header = "Model,Runs,Epochs left,fp32 img/s,fp32 days,--amp img/s,--amp days,Disk GB"
    rows = [_row(str(model), part, 1) for model, part in runs.groupby("model", sort=False)]
    yield aligned([header.split(","), *rows, _row("Total", runs, len(devices))])
    if runs.fp32_untuned.any() or runs.amp_untuned.any():
        yield "* Before tuning, which the study does as it goes. Add --tune to do that now."
    if not datasets:
        yield "That is for ImageNet-1K and a loader that keeps up. --data-path times the loader."

    seconds = total_seconds(runs.own, len(devices))
    needed = runs.bytes.sum() + len(devices) * runs["size"].max()  # each device writes one aside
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
    classes = (
        len(config.classes) if isinstance(config.classes, tuple) else config.classes or everyone
    )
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


def _row(name: str, runs: Any, devices: int) -> list[object]:
    cells = [name, len(runs), runs.epochs.sum()]
    for precision in ("fp32", "amp"):
        if runs[precision].hasnans:
            cells += ["-", "-"]
            continue
        days, mark = (
            total_seconds(runs[precision], devices) / 86400,
            runs[f"{precision}_untuned"].any(),
        )
        cells += [
            speed(1 / (1 / runs[f"{precision}_speed"]).mean()),
            f"{days:,.2f}{'*' * int(mark)}",
        ]
    return [*cells, f"{runs.bytes.sum() / 1e9:,.1f}"]
