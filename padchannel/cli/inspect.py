"""Show what padding and stride do in each layer of a model, and what a variant costs.

With --out, also draw how often each input pixel is used and, for a trained model, the kernels
that its mask has learned and the response that they give at the border.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from padchannel.errors import InputError
from padchannel.files import replacing
from padchannel.nn.variants import variant_names

if TYPE_CHECKING:
    from padchannel.nn.tracing import Step
    from padchannel.training.weights import Trained

# Counting the paths from each pixel takes several arrays of the image's size.
_LARGEST_DRAWN = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="MODEL",
        help="a torchvision classifier such as resnet50, a run folder or a checkpoint",
    )
    parser.add_argument(
        "--variant",
        nargs="+",
        choices=variant_names(),
        metavar="NAME",
        help=f"the variants to cost, from {', '.join(variant_names())} "
        "(default: the checkpoint's, or pad-channel)",
    )
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="PIXELS",
        help="the side of the input (default: the checkpoint's validation crop, or 224)",
    )
    parser.add_argument("--model", help="the architecture, if a checkpoint does not name it")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a folder for the figures")


def run(arguments: argparse.Namespace) -> None:
    from padchannel.nn.inspection import list_steps
    from padchannel.nn.models import build_skeleton, require_image_size

    trained = _load(arguments.source, arguments.model)
    name, classes = (trained.name, trained.outputs) if trained else (arguments.source, 1000)
    size = arguments.image_size
    if size is None:
        size = trained.settings.get("val_crop_size", 224) if trained else 224
    own_variant = trained.variant if trained and trained.variant != "baseline" else "pad-channel"

    # No variant moves a window, so the baseline's geometry is everyone's.
    baseline = build_skeleton(name, classes)
    require_image_size(baseline, name, size)
    if arguments.out:
        if size > _LARGEST_DRAWN:
            raise InputError(f"--out draws images of up to {_LARGEST_DRAWN} pixels, not {size}.")
        arguments.out.mkdir(parents=True, exist_ok=True)
    steps = list_steps(baseline, size)
    print(f"{name} at {size}×{size}, {classes} classes\n")
    _print_layers(steps)
    if arguments.out:
        print()
        _draw(arguments.out, name, steps, trained)
    print()
    _print_costs(name, arguments.variant or [own_variant], classes, size)


def _load(source: str, model: str | None) -> Trained | None:
    from padchannel.nn.models import model_names

    path = Path(source).expanduser()
    # A name wins over a folder of that name, such as the one that a study makes for each model.
    if source in model_names() or not (path.exists() or path.suffix or "/" in source):
        if model not in (None, source):
            raise InputError(f"--model is for checkpoints, and '{source}' is not one.")
        return None

    from padchannel.training.weights import load_trained

    return load_trained(path, model)


def _print_layers(steps: list[Step]) -> None:
    from padchannel.nn.inspection import pattern, receptive_fields, share_touching_padding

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
    _print_table(header.split(","), rows, text_columns=2)


def _print_costs(name: str, variants: list[str], classes: int, size: int) -> None:
    from padchannel.nn.cost import count_cost

    def added(count: int, base: int, digits: int) -> str:
        return f"{count - base:+,} ({count / base - 1:+.{digits}%})"

    baseline = count_cost(name, num_classes=classes, image_size=size)
    rows, refusals = [], []
    for variant in dict.fromkeys(["baseline", *variants]):
        try:
            cost = count_cost(name, variant, num_classes=classes, image_size=size)
        except InputError as error:
            refusals.append(error)
            continue
        parameters = added(cost.parameters, baseline.parameters, 4)
        macs = added(cost.macs, baseline.macs, 3)
        if variant == "baseline":
            parameters = macs = "-"
        rows.append([variant, f"{cost.parameters:,}", parameters, f"{cost.macs:,}", macs])
    _print_table(["variant", "parameters", "added", "MACs", "added"], rows, text_columns=1)
    for refusal in refusals:
        print(refusal)


def _draw(folder: Path, name: str, steps: list[Step], trained: Trained | None) -> None:
    from padchannel.nn import figures
    from padchannel.nn.layers import ExtraChannelConv2d

    drawn = {"pixel-use.png": figures.draw_pixel_use(steps, name)}
    if trained:
        layers = trained.model.named_modules()
        if widened := [(key, m) for key, m in layers if isinstance(m, ExtraChannelConv2d)]:
            key, layer = widened[0]
            title = f"{name} ({trained.variant}), {key}"
            size = next(step.input_size[0] for step in steps if step.layer == key)
            drawn["mask-kernels.png"] = figures.draw_kernels(layer, title)
            drawn["border-response.png"] = figures.draw_border_response(layer, title, size)
        else:
            print(f"The variant '{trained.variant}' has no mask kernels to draw.")
    for file_name, figure in drawn.items():
        with replacing(folder / file_name) as file:
            figure.savefig(file, format="png", dpi=120)
        print(f"Wrote {folder / file_name}")


def _per_axis(values: Iterable[object]) -> str:
    """One value where the axes agree, or else rows×columns."""
    return "×".join(dict.fromkeys(map(str, values)))


def _print_table(header: Sequence[str], rows: list[list[str]], text_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, *rows]:
        cells = enumerate(zip(row, widths, strict=True))
        print("  ".join(c.ljust(w) if i < text_columns else c.rjust(w) for i, (c, w) in cells))
