"""Every padded convolution mirrors its input at the edge, where it had zeros."""

from padchannel.nn.layers import RefilledConv2d
from padchannel.nn.survey import Survey
from padchannel.registry import register_variant


class ReflectConv2d(RefilledConv2d):
    """Its input must be larger than its padding, so a 1×1 feature map will not do."""

    fill = "reflect"


@register_variant("reflect")
def apply(survey: Survey, zero_init: bool) -> None:
    ReflectConv2d.install(survey.zero_padded(), zero_init)
