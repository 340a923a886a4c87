"""Conditions that test the paper's hypothesis: that a network confuses padding with content."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from padchannel.nn.layers import SideBranch
from padchannel.nn.variants.pad_channel import PadChannelConv2d

SHIFT = 3
"""Pixels by which the crop moves. An odd number, which no stride divides."""
_MOVES = ((0, SHIFT), (SHIFT, 0), (0, -SHIFT), (-SHIFT, 0))


@contextmanager
def without_border(model: nn.Module) -> Iterator[bool]:
    """Make each mask 1 on the padding too. Yields whether the model has any."""

    def forward(layer: PadChannelConv2d, input: Tensor) -> Tensor:
        # A mask of ones everywhere gives each output the sum of its kernel, which is a bias.
        bias = layer.extra_weight.sum((1, 2, 3)) + (0 if layer.bias is None else layer.bias)
        return layer.convolve(input, layer.weight[:, :-1], bias)

    def add_sums(sums: Tensor, _: nn.Module, inputs: object, output: Tensor) -> Tensor:
        return output + sums[:, None, None]

    has_mask = False
    with ExitStack() as undo:
        for layer in model.modules():
            branch = getattr(layer, "extra", None)
            if isinstance(layer, PadChannelConv2d):
                vars(layer)["forward"] = partial(forward, layer)
                undo.callback(vars(layer).pop, "forward")
                has_mask = True
            elif isinstance(branch, SideBranch) and issubclass(branch.kind, PadChannelConv2d):
                # A layer that standardises its weight has the mask's kernels beside it.
                kernels = branch.weight.detach().clone()
                hook = partial(add_sums, kernels.sum((1, 2, 3)))
                undo.enter_context(layer.register_forward_hook(hook))
                undo.callback(branch.weight.data.copy_, kernels)
                branch.weight.data.zero_()
                has_mask = True
        yield has_mask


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
