"""PadChannel on every padded convolution, which the paper left out for its cost."""

from torch import Tensor

from padchannel.nn.survey import Survey
from padchannel.nn.variants.pad_channel import PadChannelConv2d
from padchannel.registry import register_variant


class BiasMapConv2d(PadChannelConv2d):
    """PadChannelConv2d for wide inputs, which are too costly to copy on any device."""

    def forward(self, input: Tensor) -> Tensor:
        return self.by_bias_map(input)


@register_variant("pad-channel-all")
def apply(survey: Survey, zero_init: bool) -> None:
    BiasMapConv2d.install(survey.zero_padded(), zero_init)
