"""What every scanner shares."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from padchannel.data.index import Index

# A scanner passes each folder and file to this before reading it, so that changes are noticed.
Watch = Callable[[str | Path], object]

WORDNET_ID = re.compile(r"n\d{8}")
# The same as torchvision's ImageFolder, so that both see the same samples.
_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "lost+found"}


class Source(NamedTuple):
    """A split that has been recognised, and not yet read."""

    layout: str
    root: Path
    scan: Callable[[Watch], Index]
    inputs: tuple[Path, ...] = ()  # The archives and label files chosen for it.
    list_classes: Callable[[], Sequence[str]] | None = None  # Where that is quicker than a scan.


def is_image(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS)


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by a tool, rather than being part of the dataset."""
    return name.startswith(".") or name in _CLUTTER
