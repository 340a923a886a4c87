"""The classes of ImageNet-1K."""

from functools import cache
from importlib.resources import files


@cache
def imagenet_classes() -> tuple[str, ...]:
    """The 1,000 WordNet ids, sorted. A class's label is its place here."""
    return tuple(files(__package__).joinpath("imagenet_classes.txt").read_text().split())
