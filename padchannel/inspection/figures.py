"""Pictures of how a network treats the border of its input."""

from collections.abc import Mapping
from math import ceil, sqrt

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from padchannel.inspection.reach import pixel_use
from padchannel.nn.layers import ExtraChannelConv2d
from padchannel.nn.tracing import Step

_CORNER = 12


def draw_pixel_use(steps: list[Step], title: str) -> Figure:
    figure = Figure(figsize=(13, 4.3), layout="constrained")
    figure.suptitle(f"{title}: how often each input pixel is used")
    first, whole, profile = figure.subplots(1, 3)

    counts = pixel_use(steps[:1])[:_CORNER, :_CORNER].numpy()
    first.imshow(counts, vmin=0)
    for row, values in enumerate(counts.tolist()):
        for column, count in enumerate(values):
            colour = "black" if count > counts.max() / 2 else "white"
            first.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour, size=8)
    first.set_title("First layer, top left corner: windows per pixel", size=10)

    paths = pixel_use(steps).numpy()
    share = 100 * paths / paths.max()
    figure.colorbar(whole.imshow(share, vmin=0), label="% of the most used pixel")
    whole.set_title("Whole network: paths to the output", size=10)
    for axes in first, whole:
        axes.set(xlabel="column", ylabel="row")

    profile.plot(share[len(share) // 2], label="middle row", linewidth=1)
    profile.plot(share[0], label="top row", linewidth=1)
    profile.set(xlabel="column", ylim=(0, 105))
    profile.set_title("The same along two rows", size=10)
    profile.legend()
    return figure


def draw_kernels(stages: Mapping[str, ExtraChannelConv2d], title: str) -> Figure:
    """A column for each stage of the layer, and a row for each added channel, on one scale."""
    names = next(iter(stages.values())).channel_names
    figure = Figure(figsize=(1 + 5.2 * len(stages), 0.5 + 4.6 * len(names)), layout="constrained")
    figure.suptitle(f"{title}: the added kernels, one tile per filter")
    panels = figure.subplots(len(names), len(stages), squeeze=False)
    limit = max(layer.extra_weight.abs().max().item() for layer in stages.values())
    for column, (stage, layer) in zip(panels.T, stages.items(), strict=True):
        kernels = layer.extra_weight.detach().float().unbind(1)
        for axes, name, tiles in zip(column, names, kernels, strict=True):
            _draw_tiles(axes, tiles, "weight", limit)
            axes.set_title(f"{name} channel, {stage}", size=10)
    return figure


def draw_border_response(
    stages: Mapping[str, ExtraChannelConv2d], title: str, image_size: int
) -> Figure:
    layer = next(iter(stages.values()))
    # The response is flat away from the border, so a small image shows it larger. It ends on the
    # same phase of the stride as the real one, so that the far edges are right too.
    size = min(image_size, 4 * max(layer.kernel_size))
    size += (image_size - size) % max(layer.stride)
    responses = {stage: border_response(each, size) for stage, each in stages.items()}
    limit = max(response.abs().max().item() for response in responses.values())
    strengths = {stage: each.square().mean(0).sqrt().numpy() for stage, each in responses.items()}

    figure = Figure(figsize=(1 + 5.2 * len(stages), 9.5), layout="constrained")
    figure.suptitle(
        f"{title}: what the added kernels give, less their value at the centre", wrap=True
    )
    panels = figure.subplots(2, len(stages), squeeze=False)
    for (each, overall), (stage, response) in zip(panels.T, responses.items(), strict=True):
        _draw_tiles(each, response, "change in the output", limit)
        each.set_title(
            f"{stage.capitalize()}: a tile per filter, for a {size}×{size} image", size=10
        )
        top = max(strength.max() for strength in strengths.values())
        figure.colorbar(overall.imshow(strengths[stage], vmin=0, vmax=top), shrink=0.8)
        overall.set(xlabel="output column", ylabel="output row")
        overall.set_title("Root mean square over the filters", size=10)
    return figure


def border_response(layer: ExtraChannelConv2d, size: int) -> Tensor:
    """Filters x H x W. An image of zeros leaves only the bias and the extra channels' share."""
    with torch.no_grad():
        output = layer(layer.weight.new_zeros(layer.in_channels, size, size)).float()
    _, height, width = output.shape
    return output - output[:, height // 2, width // 2, None, None]


def _draw_tiles(axes: Axes, tiles: Tensor, label: str, limit: float) -> None:
    """Lay the tiles out in reading order, on one colour scale with white at zero."""
    count = len(tiles)
    across = ceil(sqrt(count))
    limit = limit or 1.0
    for index, tile in enumerate(tiles.numpy()):
        row, column = divmod(index, across)
        box = (column, column + 0.9, row + 0.9, row)
        image = axes.imshow(tile, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=box)
    axes.set(xlim=(-0.1, across), ylim=(ceil(count / across), -0.1), xticks=[], yticks=[])
    axes.set_facecolor("0.55")
    axes.figure.colorbar(image, label=label, shrink=0.8)
