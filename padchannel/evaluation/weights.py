"""Models from published weights and from checkpoints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import URLError

from torch import nn
from torchvision.models import get_model_weights

from padchannel.data.index.classes import imagenet_classes
from padchannel.errors import InputError, PadChannelError
from padchannel.nn import models
from padchannel.runs.checkpoint import Checkpoint, StateDict, load_checkpoint
from padchannel.runs.folder import RunFolder

_PAPER_MODELS = ("resnet18", "resnet50", "vgg11_bn", "vgg16_bn")


@dataclass
class Trained:
    model: nn.Module
    name: str
    variant: str
    outputs: int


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
        return load_checkpoint(path)
    models.build_skeleton(model)  # for its message about an unknown name
    known: Any = get_model_weights(model)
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
    preset = published.transforms()
    settings = {
        "model": model,
        "val_resize_size": preset.resize_size[0],
        "val_crop_size": preset.crop_size[0],
        "interpolation": preset.interpolation.value,
    }
    return Checkpoint(
        state, settings=settings, classes=list(imagenet_classes()), origin=Path(weights)
    )


def rebuild(
    checkpoint: Checkpoint,
    model: str | None = None,
    variant: str | None = None,
    averaged: bool = False,
) -> Trained:
    """`model` and `variant` are needed only where the checkpoint cannot tell them."""
    recorded, origin = checkpoint.settings, checkpoint.origin
    for key, given in (("model", model), ("variant", variant)):
        if given is not None and recorded.get(key, given) != given:
            raise InputError(f"{origin} has {key} {recorded[key]}, not {given}. Leave out --{key}.")
    weights = _averaged_weights(checkpoint) if averaged else checkpoint.model
    try:
        name = model or recorded.get("model") or _recognise(weights)
        variant = variant or recorded.get("variant") or models.detect_variant(name, weights)
        outputs = models.count_classes(name, weights)
        built = models.build_pretrained(name, outputs, variant, weights)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return Trained(built, name, variant, outputs)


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
        if kernels(models.build_skeleton(name).state_dict()) == kernels(weights):
            return name
    raise InputError("The file does not name its model. Add --model NAME.")
