"""The ways to treat an image's border, one module each. Start with pad_channel.py.

A module's name is its variant's, with underscores for dashes, and it defines
`apply(survey: Survey, zero_init: bool) -> None`. Nothing else lists the variants.
"""
