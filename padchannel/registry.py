"""The variants that exist, known without importing torch."""

import pkgutil
from functools import cache
from pathlib import Path

_SHIPPED = Path(__file__).parent / "nn" / "variants"
_FIRST = ("baseline", "pad-channel")


@cache
def variant_names() -> tuple[str, ...]:
    """The paper's two variants, then the others in alphabetical order."""
    names = {module.name.replace("_", "-") for module in pkgutil.iter_modules([str(_SHIPPED)])}
    return (*_FIRST, *sorted(names.difference(_FIRST)))
