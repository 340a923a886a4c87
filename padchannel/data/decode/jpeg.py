"""Just enough of the JPEG format to decode part of an image."""

import struct
from typing import Literal, NamedTuple

import numpy as np
import simplejpeg

Bytes = bytearray | memoryview
Order = Literal["RGB", "BGR"]

START, END = b"\xff\xd8", b"\xff\xd9"

# Subsampled chroma is interpolated from its neighbours, so a cut changes the pixels this near.
CHROMA_MARGIN = 2

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_SCAN, _RESTART_INTERVAL = 0xDA, 0xDD
_SEGMENT_MARKERS = {*range(0xC0, 0xD0), *range(0xDA, 0xFF)}
_SEGMENT = struct.Struct(">BBH")
_FRAME = struct.Struct(">BHHB")
# The sampling factors of each component, for greyscale, 4:4:4, 4:2:2, 4:4:0 and 4:2:0.
_BLOCK_SIZES = {
    b"\x11": (8, 8),
    b"\x22": (8, 8),
    b"\x11\x11\x11": (8, 8),
    b"\x21\x11\x11": (16, 8),
    b"\x12\x11\x11": (8, 16),
    b"\x22\x11\x11": (16, 16),
}


class Header(NamedTuple):
    width: int
    height: int
    block_width: int  # A block is a minimum coded unit: the pixels that are coded together.
    block_height: int
    size_at: int  # The offset of the height, which the width follows.
    scan_at: int  # The offset of the first block.
    single_scan: bool
    restart_interval: int


def parse_header(data: Bytes) -> Header | None:
    """The header of an everyday JPEG. None for anything else: CMYK, damage, another format."""
    if data[: len(START)] != START:
        return None
    at, frame, restart_interval = len(START), None, 0
    try:
        while True:
            prefix, marker, length = _SEGMENT.unpack_from(data, at)
            if prefix != 0xFF or marker not in _SEGMENT_MARKERS or length < 2:
                return None
            body, at = at + 4, at + 2 + length
            if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
                if frame:
                    return None
                frame = marker, body
            elif marker == _RESTART_INTERVAL:
                restart_interval = int.from_bytes(data[body : body + 2])
            elif marker == _SCAN:
                break
        if frame is None:
            return None
        kind, frame_at = frame
        precision, height, width, components = _FRAME.unpack_from(data, frame_at)
        single_scan = kind != _PROGRESSIVE and data[body] == components
    except (struct.error, IndexError):
        return None
    block = _BLOCK_SIZES.get(bytes(data[frame_at + 7 : frame_at + 6 + 3 * components : 3]))
    if precision != 8 or not width or not height or block is None:
        return None
    return Header(width, height, *block, frame_at + 1, at, single_scan, restart_interval)


def set_size(data: bytearray, header: Header, width: int, height: int) -> None:
    struct.pack_into(">HH", data, header.size_at, height, width)


def decode(data: Bytes, order: Order = "RGB", out: np.ndarray | None = None) -> np.ndarray:
    """Pillow's pixels, as height x width x 3. Raises ValueError at the slightest damage."""
    return simplejpeg.decode_jpeg(
        data, order, fastdct=False, fastupsample=False, buffer=out, strict=True
    )


def has_gap(data: Bytes) -> bool:
    """Whether pixels are missing. Pillow would fill them with grey and say nothing."""
    try:
        decode(data)
    except ValueError as error:
        return "premature end of data segment" in str(error)
    return False


def decode_top(data: bytearray, header: Header, rows: int, order: Order = "RGB") -> np.ndarray:
    """Like `decode`, but free to stop once the first `rows` rows are right."""
    rows += CHROMA_MARGIN
    can_stop = header.single_scan and not header.restart_interval and data.endswith(END)
    if not can_stop or rows >= header.height:
        return decode(data, order)
    pixels = np.empty((rows, header.width, 3), np.uint8)
    set_size(data, header, header.width, rows)
    try:
        decode(data, order, pixels)
    except ValueError as error:
        # The decoder stops at its first complaint. This one comes after the last row is written.
        if "extraneous bytes before marker 0xd9" not in str(error):
            raise
    finally:
        set_size(data, header, header.width, header.height)
    return pixels
