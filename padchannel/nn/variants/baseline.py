"""The model as it is, with zero padding."""

from padchannel.nn.survey import Survey


def apply(survey: Survey, zero_init: bool) -> None:
    """Nothing changes."""
