"""Every padded convolution repeats the edge of its input, where it had zeros."""

from padchannel.nn.layers import RefilledConv2d
from padchannel.nn.survey import Survey


class ReplicateConv2d(RefilledConv2d):
    fill = "replicate"


def apply(survey: Survey, zero_init: bool) -> None:
    ReplicateConv2d.install(survey.zero_padded(), zero_init)
