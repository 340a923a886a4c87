"""The contents of run.json and progress.json."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from padchannel.errors import DamagedError, InputError, NewerFormatError

FORMAT_VERSION = 1
IMAGENET_SIZE = 1000, 1_281_167, 50_000
DIVERGED = "Training diverged"
_REPAIRED_IMAGES = 2

Channels = tuple[float, float, float]
Normalisation = tuple[Channels, Channels]
"""The mean and the standard deviation, for pixels from 0 to 1."""
IMAGENET_NORMALISATION: Normalisation = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Record = TypeVar("Record", bound=BaseModel)


class DatasetRecord(BaseModel):
    fingerprint: str
    classes: int
    train_images: int
    val_images: int
    content: tuple[str, str] | None = None
    """For each split, the digests of a few images. Runs of earlier releases have none."""

    def changes_since(self, earlier: "DatasetRecord | None") -> list[str]:
        if earlier is None:
            return []
        if earlier.fingerprint != self.fingerprint:
            return [f"the dataset had {earlier}, and now has {self}"]
        for ours, theirs in zip(self.content or (), earlier.content or (), strict=False):
            pairs = zip(ours.split(), theirs.split(), strict=False)
            if sum(one != other for one, other in pairs) > _REPAIRED_IMAGES:
                return ["the dataset has the same file names but other pixels, like a resized copy"]
        return []

    def unlike_imagenet(self) -> str:
        """A sentence, unless it has ImageNet-1K's size."""
        sizes = self.classes, self.train_images, self.val_images
        names = "classes", "training images", "validation images"
        sized = zip(sizes, names, IMAGENET_SIZE, strict=True)
        differences = [
            f"{ours:,} {name} (not {full:,})" for ours, name, full in sized if ours != full
        ]
        return f"This is not ImageNet-1K: it has {', '.join(differences)}." if differences else ""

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
    lengths: list[int] = []
    """The other numbers of epochs that it has been asked for. It may go back to any of them."""
    costs: dict[str, CostRecord] = {}
    """Of the run's variant and of the baseline, so that its tables need no torch."""
    launches: list[LaunchRecord] = []


class Progress(BaseModel):
    """The latest news of a run, for `status`. Resuming never depends on it."""

    epochs_done: float = 0.0
    images_per_second: float | None = None
    error: str | None = None
    stalled_at: float | None = None
    """The Unix time from which a run that sends no further news counts as stalled."""

    def divergence(self) -> str | None:
        return self.error if self.error and self.error.startswith(DIVERGED) else None


def read_record(path: Path, kind: type[Record], text: str | None = None) -> Record:
    """The record that is the whole file, or that is this `text` from it."""
    try:
        values = json.loads(text or path.read_bytes())
        check_version(values["format_version"], path)
        return kind.model_validate(values)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedError(
            f"{path} is damaged, or is not padchannel's. Running the training command again "
            "rebuilds it from the checkpoint."
        ) from None


def check_version(version: Any, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade padchannel."
        )
