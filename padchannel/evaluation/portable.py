"""Taking a trained model away: into your own code, or into one small file."""

from operator import methodcaller
from pathlib import Path
from typing import Any, cast

import safetensors.torch
from torchvision import transforms

from padchannel.config import TrainConfig
from padchannel.errors import InputError
from padchannel.evaluation.weights import Trained, load_weights, preset_of, rebuild
from padchannel.files import replacing
from padchannel.runs.checkpoint import snapshot
from padchannel.runs.foreign import EXPORT_KEY, ExportRecord, export_record


def load_model(
    source: str | Path,
    *,
    model: str | None = None,
    variant: str | None = None,
    averaged: bool = False,
) -> Any:
    """The network of a run folder or a file of weights, on the CPU and in evaluation mode.

    Its `classes` name its outputs, or are None if the file does not, and its `preprocess` turns a
    Pillow image into its input. `averaged` takes the moving average.
    """
    trained = rebuild(load_weights(Path(source), averaged=averaged), model, variant, averaged)
    config, network = TrainConfig.of(preset_of(trained.checkpoint)), cast(Any, trained.model)
    network.classes = trained.checkpoint.classes
    interpolation = transforms.InterpolationMode(config.interpolation)
    network.preprocess = transforms.Compose(
        [
            methodcaller("convert", "RGB"),
            transforms.Resize(config.val_resize_size, interpolation),
            transforms.CenterCrop(config.val_crop_size),
            transforms.ToTensor(),
            transforms.Normalize(*trained.checkpoint.normalisation),
        ]
    )
    return network.eval()


def export(trained: Trained, out: Path) -> None:
    if out.suffix.lower() != ".safetensors":
        raise InputError(f"{out} should end in .safetensors, by which it is recognised.")
    if out.exists() and not (out.is_file() and export_record(out)):
        raise InputError(
            f"{out} exists and is not an export of ours. Move it, or choose another name."
        )
    checkpoint, names = trained.checkpoint, {"model": trained.name, "variant": trained.variant}
    names |= {"plugin": Path(plugin).name} if (plugin := checkpoint.settings.get("plugin")) else {}
    record = ExportRecord(
        settings=names | preset_of(checkpoint),
        classes=checkpoint.classes,
        normalisation=checkpoint.normalisation,
    )
    metadata = {EXPORT_KEY: record.model_dump_json(), "format": "pt"}
    with replacing(out) as file:
        file.write(safetensors.torch.save(snapshot(trained.model.state_dict()), metadata))
