"""One image as a pack stores it. docs/pack-format.md gives the layout."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from padchannel.data.decode import jpeg
from padchannel.data.decode.pictures import Picture, open_picture, whole
from padchannel.data.index.table import MAX_IMAGE_BYTES
from padchannel.data.pack.tiles import Tiled, TiledPicture, tile
from padchannel.errors import InputError

_CHECKSUM = struct.Struct("<Q")
_HEAD = struct.Struct("<QIIB")  # The source's digest, the record's length, blocks, bytes per block.
_HEAD_END = _CHECKSUM.size + _HEAD.size

# Tiling does not pay for an image this small, or one that is mostly markers afterwards.
MIN_TILED_PIXELS = 128 * 128
_MAX_GROWTH = 2


class Stored(NamedTuple):
    digest: int
    offset: int
    length: int


def source_digest(data: bytearray) -> int:
    return xxhash.xxh3_64_intdigest(data)


def make_record(data: bytearray) -> bytes:
    """Decode an image, to prove that it can be, and tile it if that provably changes no pixel."""
    pixels = whole(open_picture(data))
    image, lengths = _tile_exactly(data, pixels) or (data, np.empty(0, np.uint8))
    length = _HEAD_END + lengths.nbytes + len(image)
    head = _HEAD.pack(source_digest(data), length, len(lengths), lengths.itemsize)
    body = b"".join([head, lengths.tobytes(), image])
    return _CHECKSUM.pack(xxhash.xxh3_64_intdigest(body)) + body


def parse_record(record: bytearray) -> Tiled:
    """The image's file and its table of blocks, which is empty unless it is tiled."""
    if not _is_intact(record):
        raise InputError("its checksum is wrong")
    _, _, blocks, width = _HEAD.unpack_from(record, _CHECKSUM.size)
    image_at = _HEAD_END + blocks * width
    if width not in (1, 2) or image_at > len(record):
        raise InputError("its table of blocks is damaged")
    lengths = np.frombuffer(record, f"<u{width}", blocks, _HEAD_END)
    return Tiled(memoryview(record)[image_at:], lengths)


def open_record(record: bytearray) -> Picture:
    image = parse_record(record)
    return TiledPicture(image) if len(image.lengths) else open_picture(bytearray(image.data))


def intact_records(file: BinaryIO) -> Iterator[Stored]:
    """Walk a data file, as far as one record's length leads to the next."""
    size = file.seek(0, os.SEEK_END)
    offset = file.seek(0)
    while len(head := file.read(_HEAD_END)) == _HEAD_END:
        digest, length, _, _ = _HEAD.unpack_from(head, _CHECKSUM.size)
        if not _HEAD_END < length <= min(size - offset, MAX_IMAGE_BYTES):
            return
        if _is_intact(head + file.read(length - _HEAD_END)):
            yield Stored(digest, offset, length)
        offset += length


def _is_intact(record: bytes | bytearray) -> bool:
    checksum = xxhash.xxh3_64_intdigest(memoryview(record)[_CHECKSUM.size :])
    return len(record) > _HEAD_END and record.startswith(_CHECKSUM.pack(checksum))


def _tile_exactly(data: bytearray, pixels: np.ndarray) -> Tiled | None:
    header = jpeg.parse_header(data)
    if header is None or header.width * header.height < MIN_TILED_PIXELS:
        return None
    tiled = tile(data)
    if tiled is None or len(tiled.data) > _MAX_GROWTH * len(data):
        return None
    try:
        return tiled if np.array_equal(whole(TiledPicture(tiled)), pixels) else None
    except InputError:
        return None
