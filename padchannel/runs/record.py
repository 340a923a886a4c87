"""The contents of run.json and progress.json."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from padchannel.errors import InputError

FORMAT_VERSION = 1


class DatasetRecord(BaseModel):
    fingerprint: str
    classes: int
    train_images: int
    val_images: int

    def __str__(self) -> str:
        return (
            f"{self.classes:,} classes, {self.train_images:,} + {self.val_images:,} images, "
            f"fingerprint {self.fingerprint[:12]}"
        )


class Form(BaseModel):
    """How the step is carried out, which changes its speed and rounding. By default, plainly."""

    model_config = ConfigDict(frozen=True)

    channels_last: bool = False
    compile: bool = False
    cuda_graph: bool = False
    bias_map: bool = False
    """A first layer adds its extra channels' share to its output, instead of concatenating them."""
    stock_operators: bool = False
    """Compilation takes torch's own ReLU, bias and pooling, not our spellings that fuse further."""
    autotune: bool = False
    """Inductor times several versions of each kernel that it writes."""

    def __str__(self) -> str:
        return " + ".join(name.replace("_", "-") for name, on in self if on) or "plain"


class LaunchRecord(BaseModel):
    """One start of the training process."""

    time: str
    epoch: int
    step: int
    device: str
    commit: str | None
    versions: dict[str, str]
    form: Form | None = None


class CostRecord(BaseModel):
    parameters: int
    macs: int


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    dataset: DatasetRecord | None = None
    first_epoch: int = 0
    """Above 0 when the earlier epochs were trained elsewhere, so that the history is partial."""
    imported: str | None = None
    """The SHA-256 of the other program's checkpoint that the run began from."""
    costs: dict[str, CostRecord] = {}
    """Of the run's variant and of the baseline, so that its tables need no torch."""
    launches: list[LaunchRecord] = []


class Progress(BaseModel):
    """The latest news of a run, for `status`. Resuming never depends on it."""

    epochs_done: float = 0.0
    images_per_second: float | None = None
    error: str | None = None


def check_version(version: Any, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade padchannel."
        )
