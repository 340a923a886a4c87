"""The model as it is, with zero padding."""

from padchannel.nn.survey import Survey
from padchannel.registry import register_variant


@register_variant("baseline")
def apply(survey: Survey, zero_init: bool) -> None:
    """Nothing changes."""
