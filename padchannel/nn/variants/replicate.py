"""Every padded convolution repeats the edge of its input, where it had zeros."""

from padchannel.nn.layers import RefilledConv2d
from padchannel.nn.survey import Survey
from padchannel.registry import register_variant


class ReplicateConv2d(RefilledConv2d):
    fill = "replicate"


@register_variant("replicate")
def apply(survey: Survey, zero_init: bool) -> None:
    ReplicateConv2d.install(survey.zero_padded(), zero_init)
