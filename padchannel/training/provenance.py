"""What a run records about the code, the machine and the data that made it."""

import hashlib
import json
import os
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import torch

from padchannel.config import TrainConfig
from padchannel.data.content import content_of, refuse_copied_validation
from padchannel.data.index.table import Index
from padchannel.errors import PadChannelError
from padchannel.hardware.devices import describe_device, driver_version
from padchannel.registry import plugins
from padchannel.runs.record import CostRecord, DatasetRecord, Form, LaunchRecord

_LIBRARIES = ("padchannel", "torch", "torchvision", "numpy", "pillow", "simplejpeg", "timm")


def describe_launch(device: torch.device, position: tuple[int, int], form: Form) -> LaunchRecord:
    return LaunchRecord(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        epoch=position[0],
        step=position[1],
        device=describe_device(device),
        commit=_COMMIT,
        versions=library_versions(device),
        form=form,
    )


def describe_dataset(train: Index, val: Index) -> DatasetRecord:
    both = hashlib.sha256(f"{train.fingerprint} {val.fingerprint}".encode())
    content = content_of(train), content_of(val)
    refuse_copied_validation(train, val, content[1])
    return DatasetRecord(
        fingerprint=both.hexdigest()[:16],
        classes=len(train.classes),
        train_images=len(train),
        val_images=len(val),
        content=(" ".join(content[0]), " ".join(content[1])),
    )


def describe_costs(config: TrainConfig, dataset: DatasetRecord) -> dict[str, CostRecord]:
    from padchannel.nn.cost import count_cost  # slow to import, and needed once in a run

    shape = {"num_classes": dataset.classes, "image_size": config.val_crop_size}
    with suppress(PadChannelError):  # the report will say that it has no count
        variants = dict.fromkeys(["baseline", config.variant])
        return {v: CostRecord(**vars(count_cost(config.model, v, **shape))) for v in variants}
    return {}


def library_versions(device: torch.device) -> dict[str, str]:
    versions = _VERSIONS | ({"plugin": " ".join(plugins.values())} if plugins else {})
    if device.type != "cuda":
        return versions
    cudnn = str(torch.backends.cudnn.version())
    return versions | {"cuda": str(torch.version.cuda), "cudnn": cudnn, "driver": driver_version()}


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # a checkout runs without being installed
            versions[name] = metadata.version(name)
    return versions


def _commit() -> str | None:
    """Our own commit: the Docker image's, the checkout's, or the one that pip installed from."""
    if built_from := os.environ.get("PADCHANNEL_COMMIT"):
        return built_from
    root = Path(__file__).parents[2]
    with suppress(OSError, KeyError, subprocess.SubprocessError, metadata.PackageNotFoundError):
        if (root / ".git").exists():
            describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            found = subprocess.run(describe, cwd=root, capture_output=True, text=True, check=True)
            return found.stdout.strip()
        origin = metadata.distribution("padchannel").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return None


# Read as the code is loaded, since a study goes on running that through a `git pull` or an upgrade.
_COMMIT, _VERSIONS = _commit(), _versions()
