"""PadChannel on every padded convolution, which the paper left out for its cost."""

from torch import Tensor

from padchannel.nn.survey import Survey
from padchannel.nn.variants.pad_channel import PadChannelConv2d


class BiasMapConv2d(PadChannelConv2d):
    """The same function and weights as PadChannelConv2d, without copying a wide input.

    The mask's share of the output is the same for every image, so it is computed once per batch
    and added like a bias.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight, mask_weight = self.weight.split([self.in_channels // self.groups, 1], dim=1)
        mask = self.planes_for(input, self.border)[None]
        bias_map = self.border.convolve(self, mask, mask_weight, self.bias)[0]
        return self.convolve(input, weight).add_(bias_map)


def apply(survey: Survey, zero_init: bool) -> None:
    BiasMapConv2d.install(survey.zero_padded(), zero_init)
