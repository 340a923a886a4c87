"""What the variants' layers share: taking over a convolution, and extra input channels."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from padchannel.errors import InputError
from padchannel.nn.border import Border
from padchannel.nn.survey import Site


class BorderConv2d(nn.Conv2d):
    """A convolution that treats its border specially. It takes nn.Conv2d's arguments."""

    border = Border()
    # Whether it can work beside a convolution that has to stay as it is.
    _has_side_branch: ClassVar[bool] = False

    @classmethod
    def install(cls, sites: list[Site], zero_init: bool) -> None:
        """Turn each site's convolution into this layer: all of them, or none."""
        for site in sites:
            if site.obstacle:
                raise InputError(f"Cannot convert {site}: it {site.obstacle}.")
            if not site.is_plain and not cls._has_side_branch:
                raise InputError(
                    f"Cannot convert {site}: it shares or transforms its weight or its input, "
                    f"which {cls.__name__} would not do."
                )
        for site in sites:
            cls._take_over(site, zero_init)

    @classmethod
    def _take_over(cls, site: Site, zero_init: bool) -> None:
        # The object stays, as in torch's parametrize, and with it its hooks, mode and aliases.
        layer: Any = site.conv
        layer.__class__ = cls
        layer.border = site.border

    def convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.border.convolve(self, input, weight, bias, self.groups)

    def count_macs(self, output: Tensor) -> int:
        """Multiply-accumulates for this output, counted as ptflops counts a convolution's."""
        return output.numel() * (self.weight[0].numel() + (self.bias is not None))


class RefilledConv2d(BorderConv2d):
    """A convolution that pads in one of torch's other modes, `fill`, where it had zeros."""

    fill: ClassVar[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.padding_mode = self.fill

    @classmethod
    def _take_over(cls, site: Site, zero_init: bool) -> None:
        super()._take_over(site, zero_init)
        site.conv.padding_mode = cls.fill

    def forward(self, input: Tensor) -> Tensor:
        sides = self.border.added(self, input.shape[-2:]).plus(self.border.margin)
        content = self.border.without_margin(input)
        if torch.compiler.is_compiling() or torch.are_deterministic_algorithms_enabled():
            # F.pad's gradient is not deterministic for reflection on a GPU, and for replication
            # in channels-last it comes in a layout that torch.compile does not expect.
            rows = self._padded_positions(content, -2, sides[2:])
            padded = content[..., rows[:, None], self._padded_positions(content, -1, sides[:2])]
        else:
            padded = F.pad(content, sides, self.fill)
        return F.conv2d(padded, self.weight, self.bias, self.stride, 0, self.dilation, self.groups)

    def _padded_positions(self, content: Tensor, axis: int, widths: tuple[int, ...]) -> Tensor:
        positions = torch.arange(content.shape[axis], dtype=torch.float32, device=content.device)
        return F.pad(positions[None], widths, self.fill)[0].long()


class ExtraChannelConv2d(BorderConv2d):
    """A convolution that appends channels of its own to each group of its input, then pads.

    `in_channels` counts the channels that the caller supplies. The weight has one more for each
    of `channel_names`, and these come last.
    """

    channel_names: ClassVar[tuple[str, ...]]
    bias_map: bool | None = None
    """Which of the two forms to compute. Unless it is set, the device decides."""
    _has_side_branch = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.weight = _widened(self.weight, _new_kernels(self, len(self.channel_names)))
        self.reset_parameters()

    @staticmethod
    def planes(content: Tensor) -> Tensor:
        """The extra channels for an input without padding, as channels x H x W."""
        raise NotImplementedError

    @property
    def extra_weight(self) -> Tensor:
        return self.weight[:, -len(self.channel_names) :]

    @classmethod
    def planes_for(cls, input: Tensor, border: Border) -> Tensor:
        return border.with_margin(cls.planes(border.without_margin(input)))

    def forward(self, input: Tensor) -> Tensor:
        # A CPU is short of arithmetic, which the bias map saves. A GPU is short of bandwidth, and
        # an image is far smaller than the feature map that the bias map would be added to.
        # Compilers and exporters also get the plain form, which they handle at any size.
        bias_map = self.bias_map
        if bias_map is None:
            bias_map = input.is_cpu and not torch.compiler.is_compiling()
        return self.by_bias_map(input) if bias_map else self.by_concatenation(input)

    def by_concatenation(self, input: Tensor) -> Tensor:
        planes = self.planes_for(input, self.border).expand(*input.shape[:-3], -1, -1, -1)
        groups = input.chunk(self.groups, dim=-3)
        parts = [part for group in groups for part in (group, planes)]
        if input.is_contiguous():
            joined = torch.cat(parts, dim=-3)
        else:  # torch.cat would leave channels-last, since the planes have no layout of their own
            joined = torch.cat([part.movedim(-3, -1) for part in parts], dim=-1).movedim(-1, -3)
        return self.convolve(joined, self.weight, self.bias)

    def by_bias_map(self, input: Tensor) -> Tensor:
        """The same function: the extra channels give every image the same, so compute it once."""
        widths = [self.in_channels // self.groups, len(self.channel_names)]
        weight, extra_weight = self.weight.split(widths, dim=1)
        planes = self.planes_for(input, self.border)
        bias_map = self.border.convolve(self, planes[None], extra_weight)[0]
        return _add_to_each(self.convolve(input, weight, self.bias), bias_map)

    @classmethod
    def _take_over(cls, site: Site, zero_init: bool) -> None:
        conv = site.conv
        kernels = _new_kernels(conv, len(cls.channel_names), zero_init)
        if site.is_plain:
            super()._take_over(site, zero_init)
            conv.weight = _widened(conv.weight, kernels)
        else:
            trains = any(parameter.requires_grad for parameter in conv.parameters())
            conv.extra = SideBranch(cls, site.border, nn.Parameter(kernels, trains))
            conv.extra.train(conv.training)
            conv.register_forward_hook(_add_side_branch, prepend=True)


class SideBranch(nn.Module):
    """The extra channels' share of the output of a convolution that has to stay as it is.

    A layer that standardises its weight would mix new kernels into the statistics of the old
    ones, so they are kept apart, as `<layer>.extra.weight`.
    """

    def __init__(
        self, kind: type[ExtraChannelConv2d], border: Border, weight: nn.Parameter
    ) -> None:
        super().__init__()
        self.kind = kind
        self.border = border
        self.weight = weight


def _add_side_branch(conv: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    branch = conv.extra
    planes = branch.kind.planes_for(inputs[0], branch.border)
    return _add_to_each(output, branch.border.convolve(conv, planes[None], branch.weight)[0])


def _add_to_each(output: Tensor, bias_map: Tensor) -> Tensor:
    if output.dim() == 4 and not output.is_contiguous():
        # Spelling the broadcast in channels-last order makes the sum over the batch in the
        # backward pass follow the memory, which is some twenty times faster on a CPU.
        bias_map = bias_map.permute(1, 2, 0).expand(output.shape[0], -1, -1, -1).permute(0, 3, 1, 2)
    return output.add_(bias_map)


def _new_kernels(conv: nn.Conv2d, channels: int, zero: bool = False) -> Tensor:
    """nn.Conv2d's default initial values, for the fan-in of the widened layer."""
    rows, columns = conv.kernel_size
    kernels = next(conv.parameters()).new_zeros(conv.out_channels, channels, rows, columns)
    bound = ((conv.in_channels // conv.groups + channels) * rows * columns) ** -0.5
    return kernels if zero else kernels.uniform_(-bound, bound)


def _widened(weight: Tensor, kernels: Tensor) -> nn.Parameter:
    wide = torch.cat([weight.detach(), kernels], dim=1)
    if not weight.is_contiguous():
        wide = wide.contiguous(memory_format=torch.channels_last)
    return nn.Parameter(wide, weight.requires_grad)
