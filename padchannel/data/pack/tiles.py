"""JPEGs in which any box can be decoded without the rest.

jpegtran puts a restart marker after every block and leaves the coefficients alone. Each block is
then a run of whole bytes that depends on no other, so a crop is itself a small JPEG: the header
with a new size, and the blocks under the box with their markers renumbered.
"""

import subprocess
from typing import NamedTuple

import numpy as np

from padchannel.data.decode import jpeg
from padchannel.data.decode.pictures import Box, check_size
from padchannel.errors import InputError, PadChannelError

JPEGTRAN = ("jpegtran", "-copy", "none", "-optimize", "-restart", "1B")

_FIRST_RESTART = 0xD0
_RESTARTS = bytes(range(_FIRST_RESTART, _FIRST_RESTART + 8))
# In a narrower image, the decoder repeats subsampled chroma instead of interpolating it.
_MIN_WIDTH = 5


class Tiled(NamedTuple):
    data: jpeg.Bytes
    lengths: np.ndarray  # Of each block with the marker that ends it, row by row.


def tile(data: bytearray) -> Tiled | None:
    """The same image with its blocks set apart. None if jpegtran cannot do that cleanly."""
    result = subprocess.run(JPEGTRAN, input=data, capture_output=True, check=False)
    if result.returncode < 0:
        raise PadChannelError(f"jpegtran was killed by signal {-result.returncode}.")
    tiled = bytearray(result.stdout)
    header = jpeg.parse_header(tiled)
    if result.returncode or header is None:
        return None
    scan = np.frombuffer(tiled, np.uint8, offset=header.scan_at)
    prefixes = np.flatnonzero(scan[:-1] == 0xFF)
    ends = prefixes[scan[prefixes + 1] != 0] + 2  # Within a block, 0xFF is followed by zero.
    lengths = np.diff(ends, prepend=0)
    return Tiled(tiled, lengths.astype("<u1" if lengths.max() < 256 else "<u2"))


class TiledPicture:
    def __init__(self, tiled: Tiled) -> None:
        header = jpeg.parse_header(tiled.data)
        if header is None:
            raise InputError("its header is damaged")
        check_size(header.width, header.height)
        self.width, self.height = header.width, header.height
        self._data, self._header = tiled.data, header
        rows, columns = -(-self.height // header.block_height), -(-self.width // header.block_width)
        if len(tiled.lengths) != rows * columns:
            raise InputError("its table of blocks is damaged")
        self._lengths = tiled.lengths.reshape(rows, columns)

    def crop(self, box: Box, order: jpeg.Order = "RGB") -> np.ndarray:
        header = self._header
        top, bottom = _span(box.top, box.height, header.block_height, self.height)
        left, right = _span(box.left, box.width, header.block_width, self.width)
        if right - left < _MIN_WIDTH:
            left, right = max(0, left - header.block_width), min(self.width, right + _MIN_WIDTH)
        rows = slice(top // header.block_height, -(-bottom // header.block_height))
        columns = slice(left // header.block_width, -(-right // header.block_width))
        try:
            data = self._splice(rows, columns)
            jpeg.set_size(data, header, right - left, bottom - top)
            pixels = jpeg.decode(data, order)
        except (ValueError, IndexError) as error:
            raise InputError("its blocks are damaged") from error
        return Box(box.top - top, box.left - left, box.height, box.width).cut(pixels)

    def _splice(self, rows: slice, columns: slice) -> bytearray:
        scan_at, source = self._header.scan_at, memoryview(self._data)
        lengths = self._lengths[: rows.stop].astype(np.int64)
        ends = lengths.cumsum().reshape(lengths.shape)[rows, columns]
        lengths = lengths[rows, columns]
        runs = zip((ends[:, 0] - lengths[:, 0]).tolist(), ends[:, -1].tolist(), strict=True)
        scan = source[scan_at:]
        data = bytearray().join([source[:scan_at], *[scan[start:end] for start, end in runs]])

        markers = np.frombuffer(_RESTARTS * (lengths.size // 8 + 1), np.uint8, lengths.size)
        np.frombuffer(data, np.uint8, offset=scan_at - 1)[lengths.cumsum()] = markers
        data[-1] = jpeg.END[-1]
        return data


def _span(start: int, length: int, block: int, limit: int) -> tuple[int, int]:
    """The pixels to decode along one axis, from the edge of a block."""
    margin = jpeg.CHROMA_MARGIN if block > 8 else 0
    return max(0, start - margin) // block * block, min(limit, start + length + margin)
