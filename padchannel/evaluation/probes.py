"""Conditions that test the paper's hypothesis: that a network confuses padding with content."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from padchannel.nn.layers import SideBranch
from padchannel.nn.variants.pad_channel import PadChannelConv2d

SHIFT = 3
"""Pixels by which the crop moves. An odd number, which no stride divides."""
_MOVES = ((0, SHIFT), (SHIFT, 0), (0, -SHIFT), (-SHIFT, 0))


@contextmanager
def without_border(model: nn.Module) -> Iterator[bool]:
    """Make each mask 1 on the padding too. Yields whether the model has any."""
    layers = [layer for layer in model.modules() if isinstance(layer, PadChannelConv2d)]

    def forward(layer: PadChannelConv2d, input: Tensor) -> Tensor:
        # A mask of ones everywhere gives each output the sum of its kernel, which is a bias.
        bias = layer.extra_weight.sum((1, 2, 3)) + (0 if layer.bias is None else layer.bias)
        return layer.convolve(input, layer.weight[:, :-1], bias)

    def add_sums(sums: Tensor, _: nn.Module, inputs: object, output: Tensor) -> Tensor:
        return output + sums[:, None, None]

    with ExitStack() as undo:
        for layer in layers:
            vars(layer)["forward"] = partial(forward, layer)
            undo.callback(vars(layer).pop, "forward")
        # A layer that standardises its weight has the mask's kernels beside it.
        sides: list[Any] = [
            (conv, conv.extra)
            for conv in model.modules()
            if isinstance(getattr(conv, "extra", None), SideBranch)
        ]
        for conv, branch in (
            masked := [pair for pair in sides if issubclass(pair[1].kind, PadChannelConv2d)]
        ):
            kernels = branch.weight.detach().clone()
            undo.enter_context(
                conv.register_forward_hook(partial(add_sums, kernels.sum((1, 2, 3))))
            )
            undo.callback(branch.weight.data.copy_, kernels)
            branch.weight.data.zero_()
        yield bool(layers or masked)


def with_fake_border(normalised: Tensor) -> Tensor:
    """A cross of the padding's own value through the centre, 8 pixels wide in 224."""
    side = normalised.shape[-1]
    width = max(3, side // 28)
    band, images = slice((side - width) // 2, (side + width) // 2), normalised.clone()
    images[..., band, :] = 0
    images[..., band] = 0
    return images


def crops(images: Tensor, margin: int) -> list[Tensor]:
    """The usual crop of images that have a margin around it, and then each moved one."""
    side = images.shape[-1] - 2 * margin
    corners = [(margin + down, margin + right) for down, right in [(0, 0), *_MOVES * bool(margin)]]
    return [images[..., top : top + side, left : left + side] for top, left in corners]
