"""CoordConv (R. Liu et al., 2018): the first convolution also sees each pixel's position."""

import torch
from torch import Tensor

from padchannel.nn.layers import ExtraChannelConv2d
from padchannel.nn.survey import Survey
from padchannel.registry import register_variant


class CoordConv2d(ExtraChannelConv2d):
    """nn.Conv2d on `[input, row, column]`, where both coordinates run from -1 to 1."""

    channel_names = ("row", "column")

    @staticmethod
    def planes(content: Tensor) -> Tensor:
        # Half precision cannot count the pixels of a large image.
        dtype = torch.promote_types(content.dtype, torch.float32)
        counts = [torch.arange(n, dtype=dtype, device=content.device) for n in content.shape[-2:]]
        axes = [2 * count / count[-1].clamp(min=1) - 1 for count in counts]
        return torch.stack(torch.meshgrid(axes, indexing="ij")).to(content.dtype)


@register_variant("coord-conv")
def apply(survey: Survey, zero_init: bool) -> None:
    CoordConv2d.install(survey.stems(), zero_init)
