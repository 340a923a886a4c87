"""The arithmetic of a sliding window: output sizes, and which windows reach into the padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from padchannel.errors import InputError

PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class Window:
    """How a convolution or a pooling layer slides along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        """The distance that the kernel covers, gaps included."""
        return self.dilation * (self.kernel - 1) + 1

    def output_size(self, size: int) -> int:
        slack = size + self.before + self.after - self.span
        if not self.ceil_mode:
            return slack // self.stride + 1
        count = -(-slack // self.stride) + 1
        # As in torch, a last window that would start beyond the input is dropped.
        return count - ((count - 1) * self.stride >= size + self.before)

    def taps(self, size: int) -> list[range]:
        """For each output, the input positions that it reads. Padding lies outside 0..size-1."""
        starts = (i * self.stride - self.before for i in range(self.output_size(size)))
        return [range(start, start + self.span, self.dilation) for start in starts]

    def count_inside(self, size: int) -> int:
        """How many outputs read no padding."""
        return sum(taps[0] >= 0 and taps[-1] < size for taps in self.taps(size))

    @property
    def pattern(self) -> str | None:
        """The usual name of this window, if it has one."""
        padding = self.before + self.after
        if self.stride == 1 and padding == self.span - 1:
            return "preserve"
        if self.stride == self.span and padding == 0:
            return "patchify"
        if self.stride == 2 and padding in (self.span - 1, self.span - 2):
            return "halve"
        return None


def same_padding(size: int, span: int, stride: int) -> tuple[int, int]:
    """The padding before and after that gives ceil(size / stride) outputs, as in TensorFlow."""
    outputs = (size + stride - 1) // stride
    total = max((outputs - 1) * stride + span - size, 0)
    return total // 2, total - total // 2


def output_size(
    size: PerAxis,
    kernel_size: PerAxis,
    *,
    padding: Padding = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Any:
    """The output size of a convolution or pooling layer: floor((n - k + p) / s) + 1.

    As in torch, each argument is a number or one number per axis, and `padding` is per side, so
    that p is twice it. It may also be "valid", "same", or a (before, after) pair per axis. The
    result is a number if every argument is, and else a tuple.

    >>> output_size(8, 3, padding=1, stride=2)
    4
    >>> output_size(8, (3, 5), padding=(0, 1), stride=(3, 4))
    (2, 2)
    """
    given: tuple[Any, ...] = (size, kernel_size, padding, stride, dilation)
    lengths = {len(value) for value in given if _is_per_axis(value)}
    if len(lengths) > 1:
        raise InputError(f"The arguments differ in their number of axes: {sorted(lengths)}.")
    axes = max(lengths, default=1)
    columns = [value if _is_per_axis(value) else [value] * axes for value in given]
    sizes = tuple(_along_axis(ceil_mode, *axis) for axis in zip(*columns, strict=True))
    return sizes if lengths else sizes[0]


def _is_per_axis(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _is_at_least(least: int, value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _along_axis(
    ceil_mode: bool, size: int, kernel: int, padding: Any, stride: int, dilation: int
) -> int:
    counts = {"size": size, "kernel_size": kernel, "stride": stride, "dilation": dilation}
    for name, value in counts.items():
        if not _is_at_least(1, value):
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    span = Window(kernel, stride, dilation).span
    match padding:
        case "valid":
            before = after = 0
        case "same":
            before, after = same_padding(size, span, stride)
        case [first, last] if _is_at_least(0, first) and _is_at_least(0, last):
            before, after = first, last
        case _ if _is_at_least(0, padding):
            before = after = padding
        case _:
            raise InputError(
                "padding must be 'valid', 'same', a whole number of at least 0 or a "
                f"(before, after) pair of them, not {padding!r}."
            )
    outputs = Window(kernel, stride, dilation, before, after, ceil_mode).output_size(size)
    if outputs < 1:
        raise InputError(
            f"A kernel that spans {span} does not fit in {size} with {before + after} of padding."
        )
    return outputs
