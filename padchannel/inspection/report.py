"""What `inspect` says of a model: a row for each layer, the figures, and each variant's cost."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from padchannel.config import TrainConfig
from padchannel.errors import InputError, PadChannelError
from padchannel.evaluation.weights import Trained, initial_model, load_weights, rebuild
from padchannel.files import replacing
from padchannel.inspection.reach import pattern, receptive_fields, share_touching_padding
from padchannel.nn.cost import count_cost
from padchannel.nn.layers import ExtraChannelConv2d
from padchannel.nn.models import build_skeleton, model_names, require_image_size
from padchannel.nn.tracing import Step, trace
from padchannel.registry import TIMM
from padchannel.runs.checkpoint import Checkpoint
from padchannel.terminal import aligned

# Counting the paths from each pixel takes several arrays of the image's size.
_LARGEST_DRAWN = 2048
_SIGNATURE = "padchannel inspect"


def inspect(
    source: str, model: str | None, variants: list[str] | None, size: int | None, out: Path | None
) -> Iterator[str]:
    checkpoint = _load(source, model)
    trained = rebuild(checkpoint, model) if checkpoint else None
    name, classes = (trained.name, trained.outputs) if trained else (source, 1000)
    if size is None:
        size = checkpoint.settings.get("val_crop_size", 224) if checkpoint else 224
    own_variant = trained.variant if trained and trained.variant != "baseline" else "pad-channel"

    # No variant moves a window, so the baseline's geometry is everyone's.
    baseline = build_skeleton(name, classes)
    require_image_size(baseline, name, size)
    if out and size > _LARGEST_DRAWN:
        raise InputError(f"--out draws images of up to {_LARGEST_DRAWN} pixels, not {size}.")
    steps = trace(baseline, torch.empty(1, 3, size, size, device="meta")).steps
    yield f"{name} at {size}×{size}, {classes} classes\n\n{_layers(steps)}\n"
    if out:
        yield "\n".join([*_draw(out, name, steps, trained), ""])
    yield _costs(name, variants or [own_variant], classes, size)


def _load(source: str, model: str | None) -> Checkpoint | None:
    path = Path(source).expanduser()
    # A name wins over a folder of that name, such as the one that a study makes for each model.
    is_name = source in model_names() or (source.startswith(TIMM) and not path.exists())
    if is_name or not (path.exists() or path.suffix or "/" in source):
        if model not in (None, source):
            raise InputError(f"--model is for checkpoints, and '{source}' is not one.")
        return None
    return load_weights(path)


def _layers(steps: list[Step]) -> str:
    rows = []
    for step, reach in receptive_fields(steps).items():
        kernel = padding = stride = "-"
        if windows := step.windows:
            kernel = "×".join(str(window.kernel) for window in windows)
            if any(window.dilation > 1 for window in windows):
                kernel += f" dilated {_per_axis(window.dilation for window in windows)}"
            padding = _per_axis(
                w.before if w.before == w.after else f"{w.before}+{w.after}" for w in windows
            )
            stride = _per_axis(window.stride for window in windows)
        rows.append(
            [
                step.layer or "(model)",
                step.function.removesuffix("2d").replace("_", " "),
                kernel,
                padding,
                stride,
                "×".join(map(str, step.output_size)),
                pattern(step) or "-",
                _per_axis(round(side) for side in reach.field) if reach else "all",
                f"{share_touching_padding(step):.1%}",
            ]
        )
    header = "layer,kind,kernel,padding,stride,output,pattern,receptive field,touch padding"
    return aligned([header.split(","), *rows], text_columns=2)


def _costs(name: str, variants: list[str], classes: int, size: int) -> str:
    def added(count: int, base: int, digits: int) -> str:
        return f"{count - base:+,} ({count / base - 1:+.{digits}%})"

    baseline = count_cost(name, num_classes=classes, image_size=size)
    rows, refusals = [], []
    for variant in dict.fromkeys(["baseline", *variants]):
        try:
            cost = count_cost(name, variant, num_classes=classes, image_size=size)
        except InputError as error:
            refusals.append(str(error))
            continue
        parameters = added(cost.parameters, baseline.parameters, 4)
        macs = added(cost.macs, baseline.macs, 3)
        if variant == "baseline":
            parameters = macs = "-"
        rows.append([variant, f"{cost.parameters:,}", parameters, f"{cost.macs:,}", macs])
    table = aligned([["variant", "parameters", "added", "MACs", "added"], *rows])
    return "\n".join([table, *refusals])


def _draw(folder: Path, name: str, steps: list[Step], trained: Trained | None) -> Iterator[str]:
    from padchannel.inspection import figures  # matplotlib is slow to import

    folder.mkdir(parents=True, exist_ok=True)
    drawn = {"pixel-use.png": figures.draw_pixel_use(steps, name)}
    if trained:
        layers = trained.model.named_modules()
        if widened := [(key, m) for key, m in layers if isinstance(m, ExtraChannelConv2d)]:
            key, layer = widened[0]
            title = f"{name} ({trained.variant}), {key}"
            size = next(step.input_size[0] for step in steps if step.layer == key)
            stages, remark = _stages(trained, key, layer)
            yield remark
            drawn["mask-kernels.png"] = figures.draw_kernels(stages, title)
            drawn["border-response.png"] = figures.draw_border_response(stages, title, size)
        else:
            yield f"The variant '{trained.variant}' has no mask kernels to draw."
    for path in (folder / file_name for file_name in drawn):
        if path.exists() and _SIGNATURE.encode() not in path.read_bytes():
            raise InputError(f"{path} exists and is not ours. Move it, or choose another --out.")
    for file_name, figure in drawn.items():
        with replacing(folder / file_name) as file:
            figure.savefig(file, format="png", dpi=120, metadata={"Software": _SIGNATURE})
        yield f"Wrote {folder / file_name}"


def _stages(trained: Trained, key: str, layer: Any) -> tuple[dict[str, Any], str]:
    """Random kernels respond to the border too, so only their change shows what was learned."""
    checkpoint, start = trained.checkpoint, None
    if checkpoint.format_version and checkpoint.position[0] == len(checkpoint.history):
        with suppress(PadChannelError):  # the weights that it began from may be gone
            config = TrainConfig.of(checkpoint.settings)
            start = initial_model(config, checkpoint.classes or (), str)
    if start is None:
        stage = "as they are, learned or not"
        return {stage: layer}, f"The kernels' start is unknown, so they are drawn {stage}."
    initial, change = start.get_submodule(key), copy.deepcopy(layer)
    change.weight.data -= initial.get_parameter("weight").data
    stages: dict[str, Any] = {"at the start": initial, "now": layer, "the change": change}
    first, _, moved = (each.extra_weight.detach().norm() for each in stages.values())
    remark = f"The added kernels began with a norm of {first:.3g}, and have moved by {moved:.3g}."
    return stages, remark


def _per_axis(values: Iterable[object]) -> str:
    """One value where the axes agree, or else rows×columns."""
    return "×".join(dict.fromkeys(map(str, values)))
