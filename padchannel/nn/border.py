"""Where the padding around a convolution's input lies, whoever adds it."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from padchannel.nn.geometry import Window, same_padding


class Sides(NamedTuple):
    """Widths in pixels, in the order that `F.pad` takes."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    def plus(self, other: "Sides") -> "Sides":
        return Sides(*[mine + theirs for mine, theirs in zip(self, other, strict=True)])

    def negated(self) -> "Sides":
        return Sides(*[-side for side in self])


def padding_sides(
    padding: str | tuple[int, ...],
    kernel: tuple[int, ...],
    dilation: tuple[int, ...],
    stride: tuple[int, ...] = (1, 1),
    size: tuple[int, ...] = (1, 1),
) -> Sides:
    """What a convolution's `padding` amounts to. Only "same" with a stride depends on the size."""
    if padding == "same":
        top, bottom = same_padding(size[0], Window(kernel[0], dilation=dilation[0]).span, stride[0])
        left, right = same_padding(size[1], Window(kernel[1], dilation=dilation[1]).span, stride[1])
        return Sides(left, right, top, bottom)
    rows, columns = (0, 0) if isinstance(padding, str) else padding
    return Sides(columns, columns, rows, rows)


class Border(NamedTuple):
    """The zero padding of one convolution, beyond what its `padding` attribute says."""

    # Already part of the input, as after nn.ZeroPad2d.
    margin: Sides = Sides()
    # Added by the forward method of a subclass.
    extra: Sides = Sides()
    # Added by a subclass according to the input's size, as TensorFlow's "SAME" is.
    follows_size: bool = False

    def added(self, conv: nn.Conv2d, size: tuple[int, ...]) -> Sides:
        """All that the layer itself adds around an input of this height and width."""
        if self.follows_size:
            return padding_sides("same", conv.kernel_size, conv.dilation, conv.stride, size)
        return padding_sides(conv.padding, conv.kernel_size, conv.dilation).plus(self.extra)

    def without_margin(self, input: Tensor) -> Tensor:
        return F.pad(input, self.margin.negated()) if any(self.margin) else input

    def with_margin(self, content: Tensor) -> Tensor:
        return F.pad(content, self.margin) if any(self.margin) else content

    def convolve(
        self,
        conv: nn.Conv2d,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        groups: int = 1,
    ) -> Tensor:
        """Slide `weight` over `input` with the padding, stride and dilation of `conv`."""
        padding: str | tuple[int, ...] = conv.padding
        if self.follows_size or any(self.extra) or conv.padding_mode != "zeros":
            mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
            input, padding = F.pad(input, self.added(conv, input.shape[-2:]), mode), (0, 0)
        return F.conv2d(input, weight, bias, conv.stride, padding, conv.dilation, groups)
