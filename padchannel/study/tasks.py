"""What a study does in child processes: everything that needs torch."""

import os
from collections.abc import Sequence

import torch

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_dataset
from padchannel.nn.models import build_skeleton
from padchannel.runs.record import DatasetRecord
from padchannel.training.devices import describe_device, find_device
from padchannel.training.provenance import describe_dataset
from padchannel.training.run import train
from padchannel.training.timing import Timing, time_run


def survey(
    configs: Sequence[TrainConfig], devices: Sequence[str]
) -> tuple[list[str], DatasetRecord]:
    """Check what all runs depend on. `cuda` stands for every GPU, and `any` falls back to `cpu`."""
    if list(devices) == ["any"]:
        devices = ["cuda" if torch.cuda.is_available() else "cpu"]
    for name in devices:
        find_device(name)
    if list(devices) == ["cuda"]:
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    for model in {config.model for config in configs}:
        build_skeleton(model)
    print(f"Reading {configs[0].required_data_path()}", flush=True)
    train_index, val_index = open_dataset(configs[0].required_data_path())
    print(f"Data: {train_index.describe()}, and {len(val_index):,} for validation")
    print("Device:", ", ".join(describe_device(find_device(name)) for name in devices), flush=True)
    return list(devices), describe_dataset(train_index, val_index)


def train_run(config: TrainConfig, neighbours: int, prefix: str) -> None:
    _share_cores(neighbours)
    train(config.model_dump(), prefix)


def time_briefly(config: TrainConfig, neighbours: int) -> Timing:
    _share_cores(neighbours)
    return time_run(config)


def _share_cores(runs: int) -> None:
    # torchrun's variable, by which the loader divides the machine's cores.
    os.environ["LOCAL_WORLD_SIZE"] = str(runs)
