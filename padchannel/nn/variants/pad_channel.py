"""PadChannel: the first convolution also sees a channel of ones, which is padded with zeros."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from padchannel.errors import InputError
from padchannel.nn.layers import ExtraChannelConv2d
from padchannel.nn.survey import Survey
from padchannel.registry import register_variant


def pad_channel_conv2d(images: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """The whole method. The layer below computes the same, faster and for any convolution."""
    ones = torch.ones_like(images[:, :1])
    return F.conv2d(torch.cat([images, ones], dim=1), weight, stride=stride, padding=padding)


class PadChannelConv2d(ExtraChannelConv2d):
    """nn.Conv2d on `[input, 1]`, so that the last channel is 1 on the image and 0 on the padding.

    It takes nn.Conv2d's arguments, with the image's own channel count:

    >>> PadChannelConv2d(3, 64, 7, stride=2, padding=3).weight.shape
    torch.Size([64, 4, 7, 7])
    """

    channel_names = ("mask",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.padding_mode != "zeros":
            raise InputError(
                f"padding_mode='{self.padding_mode}' would fill the mask's border with ones, so it "
                "could not tell the padding from the image. PadChannel needs zero padding."
            )

    @staticmethod
    def planes(content: Tensor) -> Tensor:
        return content.new_ones((1, content.shape[-2], content.shape[-1]))


@register_variant("pad-channel")
def apply(survey: Survey, zero_init: bool) -> None:
    PadChannelConv2d.install(survey.zero_padded_stems(), zero_init)
