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

from padchannel.config import Recipe, TrainConfig, expand_shorthand
from padchannel.errors import DamagedError, InputError, StalledError
from padchannel.files import replacing
from padchannel.runs.folder import Metrics
from padchannel.runs.record import FORMAT_VERSION, check_version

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
    """Where it was read from, which is not saved."""

    def __post_init__(self) -> None:
        if "amp" in self.settings:  # the only type that some files' writers knew
            self.settings.setdefault("amp_dtype", "float16")


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    entries = vars(checkpoint) | {"format_version": FORMAT_VERSION}
    del entries["origin"]
    with replacing(path) as file:
        try:
            torch.save(entries, file)
        except RuntimeError as error:
            # On a full disk torch's clean-up fails too, and hides the cause.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load_checkpoint(path: Path) -> Checkpoint:
    """Read ours, the reference script's, a bare state dict or a safetensors file."""
    if path.is_file() and zipfile.is_zipfile(path) and not is_intact(path):
        raise _damaged(path)
    entries = _read(path)
    if isinstance(entries, dict) and {"format_version", "position"} <= entries.keys():
        check_version(entries["format_version"], path)
        return Checkpoint(**entries, origin=path)
    if _is_state_dict(entries):
        return Checkpoint(model=_without_wrappers(entries), origin=path)
    for key in ("model", "state_dict"):
        if isinstance(entries, dict) and _is_state_dict(entries.get(key)):
            return _from_reference(entries, entries[key], path)
    raise InputError(f"{path} holds no model weights. Give a checkpoint or a state dict.")


def snapshot(state: Any) -> Any:
    """A copy that training cannot change, on the CPU and in the layout that any program expects."""
    if isinstance(state, dict):
        copied = copy.copy(state)  # which keeps a state dict's version notes
        copied.update({key: snapshot(item) for key, item in state.items()})
        return copied
    if torch.is_tensor(state):
        return state.to("cpu", memory_format=torch.contiguous_format, copy=True)
    return copy.deepcopy(state)


def _from_reference(entries: dict[str, Any], weights: StateDict, path: Path) -> Checkpoint:
    arguments = entries.get("args")
    given = vars(arguments) if isinstance(arguments, argparse.Namespace) else {}
    kept = ("model", "pad_channel", "data_path", *Recipe.model_fields)
    settings = expand_shorthand({name: given[name] for name in kept if name in given}, path)
    if not given.get("distributed", True):
        settings["world_size"] = 1
    epoch = entries.get("epoch")
    return Checkpoint(
        model=_without_wrappers(weights),
        optimizer=entries.get("optimizer"),
        scaler=entries.get("scaler"),
        model_ema=entries.get("model_ema"),
        settings=TrainConfig.of(settings, path).model_dump(mode="json", exclude_unset=True),
        position=(epoch + 1 if isinstance(epoch, int) else 0, 0),
        origin=path,
    )


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no checkpoint {path}. Check the path.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with (
            torch.serialization.safe_globals([argparse.Namespace, PosixPath]),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a dozen types for bytes that it cannot parse
        if _is_the_disks(error):
            raise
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


def _is_the_disks(error: Exception) -> bool:
    """Damaged offsets make a seek fail too, with EINVAL."""
    fault = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    return fault or isinstance(error, StalledError | MemoryError)


def _damaged(path: Path) -> InputError:
    return DamagedError(
        f"{path} is damaged, cut short or not a checkpoint. Restore it from a copy. In a run "
        "folder, the training command rebuilds it from what is sound."
    )


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and bool(value)
        and all(isinstance(key, str) and torch.is_tensor(item) for key, item in value.items())
    )


def _without_wrappers(weights: StateDict) -> StateDict:
    """Drop the prefixes that DataParallel and torch.compile add, in any order."""
    for prefix in ("module.", "_orig_mod."):
        if all(key.startswith(prefix) for key in weights):
            return _without_wrappers({key[len(prefix) :]: item for key, item in weights.items()})
    return weights
