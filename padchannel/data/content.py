"""A cheap check of what a dataset's images show, beyond their names."""

from collections.abc import Sequence

import numpy as np
import xxhash

from padchannel.data.batches import pixels_of
from padchannel.data.decode.pictures import Box, Picture
from padchannel.data.index.table import Index
from padchannel.errors import ChangedDataError, InputError

_SAMPLES = 16
_CORNER = 256
UNREADABLE = "-"


def content_of(index: Index) -> list[str]:
    """Digests of a few evenly spaced images. They are of pixels, which packing keeps."""
    index.read_ahead(samples := _spread(index))
    return [_digest(index, sample) for sample in samples]


def refuse_copied_validation(train: Index, val: Index, content: Sequence[str]) -> None:
    """A validation image's twin has its class and name or, in a renamed copy, its place."""
    copies = 0
    for sample, digest in zip(_spread(val), content, strict=True):
        twin = train.find(val.labels[sample], val.name(sample))
        twin = sample if twin is None and len(train) == len(val) else twin
        copies += twin is not None and _digest(train, twin) == digest != UNREADABLE
    if copies > len(content) / 2:
        raise InputError(
            f"The validation images in {val.root} are copies of training images, so their accuracy "
            "would mean nothing. Give the dataset validation images of its own."
        )


def _spread(index: Index) -> list[int]:
    return sorted({(2 * n + 1) * len(index) // (2 * _SAMPLES) for n in range(_SAMPLES)})


def _digest(index: Index, sample: int) -> str:
    def size_and_corner(picture: Picture) -> np.ndarray:
        corner = picture.crop(Box(0, 0, min(picture.height, _CORNER), min(picture.width, _CORNER)))
        return np.append(corner, np.array([picture.width, picture.height], "<u4").view(np.uint8))

    try:
        return xxhash.xxh32_hexdigest(pixels_of(index, size_and_corner, sample).tobytes())
    except ChangedDataError:  # training will name it
        return UNREADABLE
