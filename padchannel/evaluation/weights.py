"""Models from published weights and from checkpoints."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any
from urllib.error import URLError

import torch
from torch import nn
from torchvision.models import get_model_weights

from padchannel.config import TrainConfig
from padchannel.data.index.classes import imagenet_classes
from padchannel.errors import InputError, PadChannelError, some
from padchannel.files import file_digest
from padchannel.nn import models
from padchannel.registry import TIMM
from padchannel.runs.checkpoint import Checkpoint, StateDict, load_checkpoint
from padchannel.runs.folder import RunFolder
from padchannel.runs.foreign import PRESET, from_timm

_PAPER_MODELS = ("resnet18", "resnet50", "vgg11_bn", "vgg16_bn")


@dataclass
class Trained:
    model: nn.Module
    name: str
    variant: str
    outputs: int
    checkpoint: Checkpoint


def load_weights(weights: str | Path, model: str = "", averaged: bool = False) -> Checkpoint:
    """A file, a run folder's best epoch or, given as text, one of torchvision's published sets."""
    path = Path(weights).expanduser()
    if path.is_dir():
        best = load_checkpoint((run := RunFolder(path)).best(averaged))
        if run.is_run() and best.position[0] > (epochs := run.config().epochs):
            raise InputError(
                f"{path} has gone back to {epochs} epochs, and kept only later weights. "
                f"To take those, give {best.origin} itself."
            )
        return best
    if isinstance(weights, Path) or path.exists():
        return _recognise_published(load_checkpoint(path))
    models.build_skeleton(model)  # for its message about an unknown name
    if model.startswith(TIMM):
        return _from_timms_hub(model, weights)
    known = _published_for(model)
    owner, _, name = weights.upper().rpartition(".")
    if name not in known.__members__ or owner not in ("", known.__name__.upper()):
        raise InputError(
            f"--weights {weights} is neither a file nor one of {model}'s published weights: "
            f"{', '.join(known.__members__)}."
        )
    published = known[name]
    try:
        state = published.get_state_dict(check_hash=True, weights_only=True)
    except URLError as error:
        raise PadChannelError(
            f"Cannot download {published.url} ({error.reason}). "
            "Fetch it on another machine, and give the file to --weights."
        ) from None
    checkpoint = Checkpoint(state, classes=list(imagenet_classes()), origin=Path(weights))
    return _with_preset(checkpoint, model, published)


def _from_timms_hub(model: str, weights: str) -> Checkpoint:
    """`weights` is DEFAULT, a tag such as a1_in1k, or the whole name with its tag."""
    timm, name = models.import_timm(), model.removeprefix(TIMM)
    architecture = name.partition(".")[0]
    tag = weights.removeprefix(TIMM).removeprefix(f"{architecture}.")
    name = name if tag.upper() == "DEFAULT" else f"{architecture}.{tag}"
    if "." in name and name not in (known := timm.list_pretrained(f"{architecture}.*")):
        raise InputError(
            f"--weights {weights} is neither a file nor DEFAULT or one of {some(known)}."
        )
    try:
        network = timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client has many kinds
        raise PadChannelError(
            f"Cannot fetch {TIMM}{name} ({error}). Give its file to --weights instead."
        ) from None
    made_for = timm.data.resolve_model_data_config(network)
    entries = from_timm(made_for | {"model": model})
    classes = list(imagenet_classes()) if network.num_classes == len(imagenet_classes()) else None
    fetched = Checkpoint(network.state_dict(), **entries, classes=classes, origin=Path(TIMM + name))
    if made_for["crop_mode"] != "center":
        fetched.notes.append("These weights were made for another way of cropping")
    return fetched


def _recognise_published(checkpoint: Checkpoint) -> Checkpoint:
    """torchvision names each of its files with the start of that file's SHA-256."""
    if checkpoint.settings:
        return checkpoint
    digest = file_digest(checkpoint.origin)
    for model in models.model_names():
        for published in _published_for(model):
            stem = Path(published.url).stem
            if stem == checkpoint.origin.stem or digest.startswith(stem.rpartition("-")[2]):
                checkpoint.notes.append(f"Taken for torchvision's {published}, with its preset")
                return _with_preset(checkpoint, model, published)
    return checkpoint


def _published_for(model: str) -> Any:
    with suppress(ValueError):  # a model that somebody else has registered
        return get_model_weights(model)
    return Enum("NoWeights", [])


def _with_preset(checkpoint: Checkpoint, model: str, published: Any) -> Checkpoint:
    preset = published.transforms()
    checkpoint.settings = {
        "model": model,
        "val_resize_size": preset.resize_size[0],
        "val_crop_size": preset.crop_size[0],
        "interpolation": preset.interpolation.value,
    }
    checkpoint.normalisation = tuple(preset.mean), tuple(preset.std)
    return checkpoint


def preset_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """What a model passes on to its evaluation: how images are cut, and a subset of classes."""
    subset = {"classes": checkpoint.classes} if checkpoint.settings.get("classes") else {}
    return {key: value for key, value in checkpoint.settings.items() if key in PRESET} | subset


def rebuild(
    checkpoint: Checkpoint,
    model: str | None = None,
    variant: str | None = None,
    averaged: bool = False,
) -> Trained:
    """`model` and `variant` are needed only where the checkpoint cannot tell them."""
    recorded, origin = dict(checkpoint.settings), checkpoint.origin
    theirs = recorded.get("model")
    if theirs and not checkpoint.format_version and "variant" not in recorded:
        # Another program's name for it, which may be timm's.
        known = theirs.startswith(TIMM) or theirs in models.model_names()
        recorded["model"] = theirs if known and model != TIMM + theirs else model or TIMM + theirs
    models.require_plugin(
        recorded.get("model", ""), recorded.get("variant", ""), recorded.get("plugin")
    )
    for key, given in (("model", model), ("variant", variant)):
        if given is not None and recorded.get(key, given) != given:
            raise InputError(f"{origin} has {key} {recorded[key]}, not {given}. Leave out --{key}.")
    weights = _averaged_weights(checkpoint) if averaged else checkpoint.model
    try:
        name = model or recorded.get("model") or _recognise(weights)
        weights, prefix = models.extract(name, weights)
        checkpoint.notes += [f"The weights under '{prefix}' were taken"] * bool(prefix)
        if not (variant := variant or recorded.get("variant")):
            variant = models.detect_variant(name, weights)
            if variant == "baseline" and "model" not in recorded:
                checkpoint.notes.append(
                    "The variant is assumed: reflect, replicate and partial-conv would look the "
                    "same. Give --variant if it is one of those"
                )
        outputs = models.count_classes(name, weights)
        built = models.build_pretrained(name, outputs, variant, weights)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return Trained(built, name, variant, outputs, checkpoint)


def initial_model(
    config: TrainConfig, classes: Sequence[str], say: Callable[[str], object]
) -> nn.Module:
    """A new run's model. For one seed, all variants start from the same shared weights."""
    name, outputs = config.model, len(classes)
    torch.manual_seed(config.seed)
    if config.weights is None:
        return models.build_model(name, outputs, config.variant)
    start = load_weights(config.weights, name)
    weights, prefix = models.extract(name, start.model)
    fits = models.has_head(name, weights) and models.count_classes(name, weights) == outputs
    new_head = not fits or start.classes not in (None, list(classes))
    model = models.build_pretrained(name, outputs, config.variant, weights, new_head=new_head)
    under = f", those under '{prefix}'" if prefix else ""
    head = f"The head is new, for {outputs:,} classes" if new_head else "The head is kept"
    say(f"Loaded {len(weights)} of the {len(start.model)} tensors in {start.origin}{under}. {head}")
    return model


def _averaged_weights(checkpoint: Checkpoint) -> StateDict:
    if not checkpoint.model_ema:
        raise InputError(f"{checkpoint.origin} holds no moving average. Leave out --model-ema.")
    saved = checkpoint.model_ema.items()
    return {key.removeprefix("module."): value for key, value in saved if key != "n_averaged"}


def _recognise(weights: StateDict) -> str:
    def kernels(state: StateDict) -> dict[str, tuple[int, ...]]:
        # Input channels are left out, since variants add to them.
        return {key: (w.shape[0], *w.shape[2:]) for key, w in state.items() if w.ndim == 4}

    for name in _PAPER_MODELS:
        own, _ = models.extract(name, weights)
        if kernels(own) == kernels(models.build_skeleton(name).state_dict()):
            return name
    raise InputError("The file does not name its model. Add --model NAME.")
