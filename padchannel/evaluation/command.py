"""Scoring saved weights, for `evaluate` and for `train --test-only`."""

from pathlib import Path
from typing import Any

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_split
from padchannel.data.index.classes import label_for_model
from padchannel.errors import InputError
from padchannel.evaluation.scoring import Predictor, Scores, score
from padchannel.evaluation.weights import load_weights, rebuild
from padchannel.hardware.devices import computing_on, describe_device, find_device
from padchannel.hardware.distributed import find_group, joined
from padchannel.hardware.feed import build_loader
from padchannel.hardware.forms import fixed_form, place
from padchannel.nn.models import check_image_size
from padchannel.runs.checkpoint import Checkpoint, load_checkpoint
from padchannel.runs.folder import latest_checkpoint
from padchannel.terminal import Terminal

_PRESET = ("val_resize_size", "val_crop_size", "interpolation")


def open_weights(source: str | Path, given: TrainConfig) -> tuple[Checkpoint, dict[str, Any]]:
    """Weights pass on the preset that they were trained for."""
    checkpoint = load_weights(source, given.model, given.model_ema)
    return checkpoint, {key: value for key, value in checkpoint.settings.items() if key in _PRESET}


def open_for_test_only(given: TrainConfig) -> tuple[Checkpoint, dict[str, Any]]:
    if given.resume is not None:
        checkpoint = load_checkpoint(latest_checkpoint(given.resume))
        return checkpoint, checkpoint.settings | {"model_ema": False}  # which here asks for it
    if given.weights is None:
        raise InputError("--test-only has nothing to score. Add --resume FILE or --weights NAME.")
    checkpoint, preset = open_weights(given.weights, given)
    # As when training begins, a baseline's weights may be given any variant.
    if checkpoint.settings.get("variant") == "baseline":
        del checkpoint.settings["variant"]
    return checkpoint, preset


def evaluate(config: TrainConfig, checkpoint: Checkpoint) -> Scores:
    named = config.model_dump(include={"model", "variant"}, exclude_unset=True)
    trained = rebuild(checkpoint, **named, averaged=config.model_ema)
    group = find_group(config.world_size)
    device = find_device(config.device, group.local_rank)
    check_image_size(trained.name, trained.variant, config.val_crop_size)
    index = open_split(config.required_data_path(), "val")
    labelled = label_for_model(index, trained.outputs, checkpoint.classes, config.class_order)
    with (
        computing_on(device, config.use_deterministic_algorithms, autotune=False),
        joined(group, device, config.dist_url),
        build_loader(labelled, "val", config, device, group) as loader,
        Terminal(silent=not group.leads) as terminal,
    ):
        terminal.say(f"Model: {trained.name}, {trained.variant}, from {checkpoint.origin}")
        terminal.say(
            f"Data: {index.describe()}, resized to {config.val_resize_size} "
            f"({config.interpolation}) and cropped to {config.val_crop_size}"
        )
        terminal.say(f"Device: {describe_device(device)}")
        form = fixed_form(device)
        predictor = Predictor(place(trained.model, device, form), form, config.batch_size)
        scores = score(predictor, terminal.tracked(loader, "Evaluating"), group)
        kind = "EMA" if config.model_ema else ""
        terminal.say(f"Test: {kind} Acc@1 {scores.acc1:.3f} Acc@5 {scores.acc5:.3f}")
    return scores
