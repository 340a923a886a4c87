"""Partial-convolution padding (G. Liu et al., 2018) on every padded convolution."""

from torch import Tensor

from padchannel.nn.layers import BorderConv2d
from padchannel.nn.survey import Survey
from padchannel.nn.variants.pad_channel import PadChannelConv2d
from padchannel.registry import register_variant


class PartialConv2d(BorderConv2d):
    """Scales each weighted sum by the window's size over its part inside the image.

    The bias is added afterwards, unscaled. A window wholly in the padding gives the bias alone.
    """

    def forward(self, input: Tensor) -> Tensor:
        mask = PadChannelConv2d.planes_for(input, self.border)[None]
        rows, columns = self.kernel_size
        inside = self.border.convolve(self, mask, mask.new_ones((1, 1, rows, columns)))[0]
        output = self.convolve(input, self.weight).mul_(rows * columns / inside.clamp(min=1))
        return output if self.bias is None else output.add_(self.bias[:, None, None])

    def count_macs(self, output: Tensor) -> int:
        return super().count_macs(output) + output.numel()


@register_variant("partial-conv")
def apply(survey: Survey, zero_init: bool) -> None:
    PartialConv2d.install(survey.zero_padded(), zero_init)
