"""What a study does in child processes: everything that needs torch."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import torch

from padchannel.config import TrainConfig
from padchannel.data.subsets import open_data
from padchannel.hardware.devices import describe_device, find_device
from padchannel.hardware.distributed import Group
from padchannel.hardware.feed import build_loader
from padchannel.nn.models import build_skeleton, require_plugin
from padchannel.registry import variant_function, variant_names
from padchannel.runs.record import DatasetRecord
from padchannel.study.forecast import Pace
from padchannel.study.status import time_left
from padchannel.training.provenance import describe_dataset
from padchannel.training.run import InStudy, check_image_sizes, train
from padchannel.training.step import checkpoint_bytes
from padchannel.training.tuning.choice import choose_form, worth_tuning
from padchannel.training.tuning.search import Tuner
from padchannel.training.tuning.trial import images_per_second, time_form
from padchannel.watchdog import doing, watching

# Loaded now with the rest, so that no run mixes code from before and after a `git pull`.
import_module("padchannel.nn.cost")
for _name in variant_names():
    variant_function(_name)


def survey(
    groups: Mapping[Path, Sequence[TrainConfig]], devices: Sequence[str]
) -> tuple[list[str], dict[Path, DatasetRecord]]:
    """Check what all runs depend on. `cuda` stands for every GPU, and `any` falls back to `cpu`."""
    if list(devices) == ["any"]:
        devices = ["cuda" if torch.cuda.is_available() else "cpu"]
    for name in devices:
        find_device(name)
    if list(devices) == ["cuda"]:
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    first = next(iter(groups.values()))[0]
    for model, variant in {(each.model, each.variant) for each in chain(*groups.values())}:
        require_plugin(model, variant, first.plugin)
        build_skeleton(model, variant=variant if first.plugin else "baseline")
    print("Device:", ", ".join(describe_device(find_device(name)) for name in devices), flush=True)
    if first.data_path is None:  # as a dry run allows
        return list(devices), {}

    @cache
    def dataset(**subset: Any) -> DatasetRecord:
        doing("scanning the dataset", slow=True)
        train_index, val_index = open_data(first.but(**subset))
        record = describe_dataset(train_index, val_index)
        summary = f"Data: {train_index.describe()}, and {len(val_index):,} for validation"
        print(f"{summary}\n{record.unlike_imagenet()}".strip(), flush=True)
        return record

    print(f"Reading {first.required_data_path()}", flush=True)
    with watching(first.stall_minutes):
        return list(devices), {
            group: dataset(classes=config.classes, images_per_class=config.images_per_class)
            for group, (config, *_) in groups.items()
        }


def train_run(
    config: TrainConfig, devices: Sequence[str], prefix: str, place: str, root: Path
) -> None:
    @lru_cache(1)
    def standing(minute: float) -> str:
        return f"  ({place.lower()}{time_left(root)})"

    _share_cores(devices)
    train(config, study=InStudy(prefix, lambda: standing(time.monotonic() // 60)))


def time_briefly(
    config: TrainConfig, dataset: DatasetRecord, devices: Sequence[str], tune: bool
) -> Pace:
    """The speed that tuning found, or else a few seconds' timing. The loader may be the limit."""
    _share_cores(devices)
    device = find_device(config.device)
    check_image_sizes(config)
    steps = config.epochs * math.ceil(dataset.train_images / config.batch_size)
    form = choose_form(config, device, steps if tune else 0, [], print if tune else lambda _: None)
    tuner = Tuner(config, device)
    kept = tuner.verdicts.get(form)
    speed = (kept and kept.speed) or time_form(tuner.config, form)
    training = min(speed.training, _loading_speed(config) if config.data_path else math.inf)
    validations = 1 + config.model_ema
    return Pace(
        training,
        dataset.train_images / training + validations * dataset.val_images / speed.validation,
        checkpoint_bytes(build_skeleton(config.model, dataset.classes, config.variant), config),
        tuning_ahead=worth_tuning(config, device, steps) and tuner.best() is None,
    )


def _loading_speed(config: TrainConfig) -> float:
    index, cpu = open_data(config)[0], torch.device("cpu")
    with build_loader(index, "train", config, cpu, Group()) as loader:
        sizes = (len(labels) for _, labels in chain.from_iterable(repeat(loader)))
        next(sizes)
        return images_per_second(sizes, cpu, seconds=1, least=4 * loader.workers)


def _share_cores(devices: Sequence[str]) -> None:
    # torchrun's variable, by which the loader divides the machine's cores.
    os.environ["LOCAL_WORLD_SIZE"] = str(len(devices))
    if (on_cpu := devices.count("cpu")) > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // on_cpu))
