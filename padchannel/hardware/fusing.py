"""Four operators, spelt so that Inductor fuses them with batch norm. The functions are the same.

As torch spells them, each costs the compiled step further passes over a whole feature map.
"""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order
from torch.overrides import TorchFunctionMode

# Batch norm reads many small vectors, for which Inductor would rather store a whole feature map.
INDUCTOR_OPTIONS = {
    "realize_reads_threshold": 16,
    "realize_acc_reads_threshold": 32,
    "realize_opcount_threshold": 300,
}


class Fusing(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _RESPELT.get(func, func)(*args, **(kwargs or {}))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Its gradient needs its input, which batch norm's gradient reads anyway, not its output."""
    output = torch.where(input <= 0, 0, input)
    return input.copy_(output) if inplace else output


def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *rest: Any, **named: Any
) -> Tensor:
    """Apart from the convolution, the bias can be added by whichever kernel reads the result."""
    output = F.conv2d(input, weight, None, *rest, **named)
    return output if bias is None else output + bias.to(output.dtype)[:, None, None]


def max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    **named: Any,
) -> Tensor:
    square = all(isinstance(value, int) for value in (kernel_size, stride, padding))
    if square and kernel_size <= 3 and dilation == 1 and not any(named.values()):
        return _MaxPool.apply(input, kernel_size, stride, padding)
    return F.max_pool2d(input, kernel_size, stride, padding, dilation, **named)


def add_in_place(input: Tensor, other: Any, **named: Any) -> Tensor:
    shortcut = torch.is_tensor(other) and other.ndim == 4 and other.shape == input.shape
    if shortcut and not named:
        return input.copy_(_StoredGradient.apply(input + other))
    return input.add_(other, **named)


class _StoredGradient(torch.autograd.Function):
    """Or each residual block would add up the gradients of all the later ones again."""

    @staticmethod
    def forward(context: Any, input: Tensor) -> Tensor:
        context.strides = input.stride()
        return input.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return force_stride_order(gradient, context.strides)


class _MaxPool(torch.autograd.Function):
    """Each pixel fetches its gradient from its windows, where torch scatters into zeros."""

    @staticmethod
    def forward(context: Any, input: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
        padded = F.pad(input, [padding] * 4, value=-torch.inf)
        rows, columns = (side - kernel + 1 for side in padded.shape[-2:])
        taps = [
            padded[..., top : top + rows : stride, left : left + columns : stride]
            for top, left in product(range(kernel), repeat=2)
        ]
        output, winner = taps[0], torch.zeros_like(taps[0], dtype=torch.int8)
        for number, tap in enumerate(taps[1:], start=1):
            winner = torch.where(tap > output, number, winner)  # of equals the first, as in torch
            output = torch.maximum(output, tap)
        context.save_for_backward(winner)
        context.geometry = input.shape[-2:], kernel, stride, padding
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (winner,), (size, kernel, stride, padding) = context.saved_tensors, context.geometry

        def covering(axis: int) -> list[tuple[Tensor, Tensor]]:
            """Each pixel's last window, last but one and so on, and its place there or -9."""
            pixels = torch.arange(size[axis], device=gradient.device) + padding
            last, found = gradient.shape[axis] - 1, []
            for back in range(-(-kernel // stride)):
                window, place = pixels // stride - back, pixels % stride + back * stride
                inside = (window >= 0) & (window <= last) & (place < kernel)
                found.append((window.clamp(0, last), torch.where(inside, place, -9)))
            return found

        shares = []
        for (rows, tops), (columns, lefts) in product(covering(-2), covering(-1)):
            won = winner[..., rows[:, None], columns] == tops[:, None] * kernel + lefts
            shares.append(torch.where(won, gradient[..., rows[:, None], columns], 0))
        return sum(shares[1:], shares[0]), None, None, None


_RESPELT: dict[Any, Any] = {
    F.relu: relu,
    F.conv2d: conv2d,
    F.max_pool2d: max_pool2d,
    Tensor.add_: add_in_place,
    Tensor.__iadd__: add_in_place,
}
