"""Scoring saved weights on a validation set."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_split
from padchannel.errors import InputError
from padchannel.nn.models import check_image_size
from padchannel.runs.folder import latest_checkpoint
from padchannel.training.console import Console
from padchannel.training.devices import computing_on, describe_device, find_device
from padchannel.training.distributed import find_group, joined
from padchannel.training.feed import build_loader
from padchannel.training.forms import fixed_form, place
from padchannel.training.labels import label_for_model
from padchannel.training.validation import Predictor, Scores, validate
from padchannel.training.weights import Trained, load_trained, load_weights, rebuild

_PRESET = ("val_resize_size", "val_crop_size", "interpolation")


def evaluate(checkpoint: Path, settings: Mapping[str, Any]) -> Scores:
    """Score a checkpoint, with the preset it was trained for unless `settings` gives another."""
    config = TrainConfig.of(settings)
    trained = load_trained(checkpoint, *_chosen(config), averaged=config.model_ema)
    return _score(trained, _preset(trained) | dict(settings))


def evaluate_only(settings: Mapping[str, Any]) -> Scores:
    """train.py's --test-only, which scores --resume or else --weights."""
    config = TrainConfig.of(settings)
    if config.resume is not None:
        file = latest_checkpoint(config.resume)
        trained = load_trained(file, *_chosen(config), averaged=config.model_ema)
        return _score(trained, trained.settings | dict(settings))
    if config.weights is None:
        raise InputError("--test-only has nothing to score. Add --resume FILE or --weights NAME.")
    checkpoint = load_weights(config.weights, config.model)
    # As when training begins, a baseline's weights may be given any variant.
    if checkpoint.settings.get("variant") == "baseline":
        del checkpoint.settings["variant"]
    trained = rebuild(checkpoint, config.weights, *_chosen(config), averaged=False)
    return _score(trained, dict(settings) | _preset(trained))


def _chosen(config: TrainConfig) -> tuple[str | None, str | None]:
    given = config.model_dump(exclude_unset=True)
    return given.get("model"), given.get("variant")


def _preset(trained: Trained) -> dict[str, Any]:
    return {key: value for key, value in trained.settings.items() if key in _PRESET}


def _score(trained: Trained, settings: Mapping[str, Any]) -> Scores:
    config = TrainConfig.of(settings)
    group = find_group(config.world_size)
    device = find_device(config.device, group.local_rank)
    check_image_size(trained.name, trained.variant, config.val_crop_size)
    index = open_split(config.required_data_path(), "val")
    labelled = label_for_model(index, trained.outputs, trained.classes, config.class_order)
    with (
        computing_on(device, config.use_deterministic_algorithms, autotune=False),
        joined(group, device, config.dist_url),
        build_loader(labelled, "val", config, device, group) as loader,
        Console(silent=not group.leads) as console,
    ):
        console.say(f"Model: {trained.name}, {trained.variant}, from {trained.origin}")
        console.say(
            f"Data: {index.describe()}, resized to {config.val_resize_size} "
            f"({config.interpolation}) and cropped to {config.val_crop_size}"
        )
        console.say(f"Device: {describe_device(device)}")
        form = fixed_form(device)
        predictor = Predictor(place(trained.model, device, form), form, config.batch_size)
        scores = validate(predictor, console.tracked(loader, "Evaluating", len(loader)), group)
        kind = "EMA" if config.model_ema else ""
        console.say(f"Test: {kind} Acc@1 {scores.acc1:.3f} Acc@5 {scores.acc5:.3f}")
    return scores
