"""Checkpoints: writing ours, and reading every form that users bring. Reading runs no code."""

import argparse
import copy
import errno
import pickle
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import Any

import safetensors.torch
import torch

from padchannel.errors import DamagedError, InputError, StalledError
from padchannel.files import replacing
from padchannel.runs.folder import Metrics
from padchannel.runs.foreign import foreign_entries
from padchannel.runs.record import (
    FORMAT_VERSION,
    IMAGENET_NORMALISATION,
    Normalisation,
    check_version,
)

StateDict = dict[str, torch.Tensor]


@dataclass
class Checkpoint:
    """A file's entries. Those that its form lacks keep their defaults."""

    model: StateDict
    optimizer: dict[str, Any] | None = None
    scaler: dict[str, Any] | None = None
    model_ema: StateDict | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    dataset: dict[str, Any] | None = None
    position: tuple[int, int] = (0, 0)
    """The epoch and the step within it that come next."""
    tally: dict[str, float] = field(default_factory=dict)
    """The unfinished epoch's sums."""
    history: list[Metrics] = field(default_factory=list)
    format_version: int | None = None
    """None for a file that another program wrote."""
    origin: Path = Path()
    """Where it was read from. Neither this nor what follows is saved."""
    normalisation: Normalisation = IMAGENET_NORMALISATION
    notes: list[str] = field(default_factory=list)
    """What the user should know of how it was read."""

    def __post_init__(self) -> None:
        if "amp" in self.settings:  # the only type that some files' writers knew
            self.settings.setdefault("amp_dtype", "float16")


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    entries = vars(checkpoint) | {"format_version": FORMAT_VERSION}
    del entries["origin"], entries["normalisation"], entries["notes"]
    with replacing(path) as file:
        try:
            torch.save(entries, file)
        except RuntimeError as error:
            # On a full disk torch's clean-up fails too, and hides the cause.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load_checkpoint(path: Path) -> Checkpoint:
    """Read ours, the reference script's, timm's, a bare state dict or a safetensors file."""
    if not path.is_file():
        raise InputError(f"There is no checkpoint {path}. Check the path.")
    if zipfile.is_zipfile(path) and not is_intact(path):
        raise _damaged(path)
    entries = _read(path)
    if isinstance(entries, dict) and {"format_version", "position"} <= entries.keys():
        check_version(entries["format_version"], path)
        return Checkpoint(**entries, origin=path)
    return Checkpoint(**foreign_entries(entries, path), origin=path)


def snapshot(state: Any) -> Any:
    """A copy that training cannot change, on the CPU and in the layout that any program expects."""
    if isinstance(state, dict):
        copied = copy.copy(state)  # which keeps a state dict's version notes
        copied.update({key: snapshot(item) for key, item in state.items()})
        return copied
    if torch.is_tensor(state):
        return state.to("cpu", memory_format=torch.contiguous_format, copy=True)
    return copy.deepcopy(state)


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return {"state_dict": safetensors.torch.load_file(path)}
        with (
            torch.serialization.safe_globals([argparse.Namespace, PosixPath]),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a dozen types for bytes that it cannot parse
        if _is_the_disks(error):
            raise
        if "legacy .tar format" in str(error) and _first_byte(path):  # zeros pass for a tar
            raise InputError(
                f"{path} is in torch's old tar format, which cannot be read without running code. "
                "If you trust it, save it anew:\n"
                "  torch.save(torch.load(FILE, weights_only=False), NEW)"
            ) from None
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise InputError(
                f"{path} holds Python objects, and loading them could run code. "
                "Save only the weights, with torch.save(model.state_dict(), ...)."
            ) from None
        raise _damaged(path) from None


def is_intact(path: Path) -> bool:
    """torch writes checksums but never reads them. A file that is absent is not damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            unsummed = not any(member.CRC for member in archive.infolist())
            return unsummed or archive.testzip() is None
    except FileNotFoundError:
        return True
    except Exception as error:
        if _is_the_disks(error):
            raise
        return False


def _first_byte(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(1)[0]


def _is_the_disks(error: Exception) -> bool:
    """Damaged offsets make a seek fail too, with EINVAL."""
    fault = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    return fault or isinstance(error, StalledError | MemoryError)


def _damaged(path: Path) -> InputError:
    return DamagedError(
        f"{path} is damaged, cut short or not a checkpoint. Restore it from a copy. In a run "
        "folder, the training command rebuilds it from what is sound."
    )
