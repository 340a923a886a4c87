"""The ways to treat an image's border, one module each.

A module's name is its variant's, with underscores for dashes, and it defines
`apply(survey: Survey, zero_init: bool) -> None`. Nothing else lists the variants.
"""

import pkgutil
from functools import cache

_FIRST = ("baseline", "pad-channel")


@cache
def variant_names() -> tuple[str, ...]:
    """The paper's two variants, then the others in alphabetical order. Imports no torch."""
    names = {module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)}
    return (*_FIRST, *sorted(names.difference(_FIRST)))
