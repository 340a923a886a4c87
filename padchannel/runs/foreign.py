"""Weights in any form but our checkpoints: exported by us, or saved by another program."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import torch
from pydantic import BaseModel

from padchannel.config import Recipe, TrainConfig, expand_shorthand
from padchannel.errors import InputError
from padchannel.runs.record import (
    FORMAT_VERSION,
    IMAGENET_NORMALISATION,
    Normalisation,
    read_record,
)

EXPORT_KEY = "padchannel"
PRESET = ("val_resize_size", "val_crop_size", "interpolation")


class ExportRecord(BaseModel):
    """What an exported file's metadata holds, as JSON."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    classes: list[str] | None
    normalisation: Normalisation


def foreign_entries(content: Any, path: Path) -> dict[str, Any]:
    """The fields of a `Checkpoint` that the file gives."""
    content = {"state_dict": content} if _is_state_dict(content) else content
    keys = ("model", "state_dict") if isinstance(content, dict) else ()
    key = next((key for key in keys if _is_state_dict(content.get(key))), None)
    if key is None:
        raise InputError(f"{path} holds no model weights. Give a checkpoint or a state dict.")
    averaged = content.get("model_ema") or content.get("state_dict_ema")
    entries = {"model": _without_wrappers(content[key]), "model_ema": averaged}
    arguments = content.get("args")
    given = vars(arguments) if isinstance(arguments, argparse.Namespace) else {}
    if exported := export_record(path):
        return entries | dict(exported) | {"format_version": None}
    if key == "state_dict":
        return entries | from_timm(given)

    kept = ("model", "pad_channel", "data_path", *Recipe.model_fields.keys() - {"classes"})
    settings = expand_shorthand({name: given[name] for name in kept if name in given}, path)
    if not given.get("distributed", True):
        settings["world_size"] = 1
    if len(valid := _valid(settings)) < len(settings):  # a fork, whose training we cannot continue
        return entries | {"settings": valid}
    epoch = content.get("epoch")
    entries["position"] = epoch + 1 if isinstance(epoch, int) else 0, 0
    return entries | {"settings": valid} | {k: content.get(k) for k in ("optimizer", "scaler")}


def export_record(path: Path) -> ExportRecord | None:
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        if text := (file.metadata() or {}).get(EXPORT_KEY):
            return read_record(path, ExportRecord, text)
    return None


def from_timm(given: dict[str, Any]) -> dict[str, Any]:
    """Its arguments are not our recipe, but they may say what the model's inputs were."""
    settings = {"model": given.get("model"), "interpolation": given.get("interpolation")}
    entries = {}
    with suppress(TypeError, ValueError, ArithmeticError):
        side = given.get("img_size") or (given.get("input_size") or [224])[-1]
        if given.get("img_size") or given.get("input_size") or given.get("crop_pct"):
            settings["val_crop_size"] = side
            settings["val_resize_size"] = int(side / (given.get("crop_pct") or 0.875))
        both = zip(("mean", "std"), IMAGENET_NORMALISATION, strict=True)
        # One number stands for all three channels.
        entries["normalisation"] = tuple(
            tuple(map(float, [*(given.get(name) or usual)] * 3))[:3] for name, usual in both
        )
    return entries | {"settings": _valid(settings)}


def _valid(settings: dict[str, Any]) -> dict[str, Any]:
    valid = {}
    for name, value in settings.items():
        with suppress(InputError):
            valid[name] = TrainConfig.of({"amp": True, name: value}).model_dump(mode="json")[name]
    return valid


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and bool(value)
        and all(isinstance(key, str) and torch.is_tensor(item) for key, item in value.items())
    )


def _without_wrappers(weights: dict[str, Any]) -> dict[str, Any]:
    """Drop the prefixes that DataParallel and torch.compile add, in any order."""
    for prefix in ("module.", "_orig_mod."):
        if all(key.startswith(prefix) for key in weights):
            return _without_wrappers({key[len(prefix) :]: item for key, item in weights.items()})
    return weights
