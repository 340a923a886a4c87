"""An index on disk, in a pack or in the cache. docs/pack-format.md gives the layout."""

import json
import os
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from padchannel.caches import cache_file
from padchannel.data.index.table import PLACE, Index, Source
from padchannel.files import replacing

_MAGIC = b"PCINDEX1"
_PREFIX = struct.Struct("<8sQQ")  # The magic, a checksum of all that follows, the header's length.
_FIELDS = ("layout", "containers", "classes", "stems_digest", "numbers", "numbered")


def save_index(path: Path, index: Index, notes: object = None) -> None:
    """`notes` is any JSON that `load_index` should give back."""
    fields = {name: getattr(index, name) for name in _FIELDS}
    header = json.dumps({**fields, "count": len(index), "notes": notes}).encode()
    header += b" " * (-len(header) % 8)  # Keeps the arrays aligned.
    arrays = index.labels, index.places, index.names
    parts = [memoryview(header), *(array.view(np.uint8).data for array in arrays)]
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    with replacing(path) as file:
        file.write(_PREFIX.pack(_MAGIC, checksum.intdigest(), len(header)))
        file.writelines(parts)


def load_index(path: Path, root: Path) -> tuple[Index, Any]:
    """Raises ValueError unless the file is whole."""
    data = np.fromfile(path, np.uint8)
    try:
        magic, checksum, header_length = _PREFIX.unpack_from(data.data)
        body = data[_PREFIX.size :]
        if magic != _MAGIC or xxhash.xxh3_64_intdigest(body.data) != checksum:
            raise ValueError("its checksum is wrong")
        header = json.loads(body[:header_length].tobytes())
        count = header["count"]
        labels, places, names = np.split(
            body[header_length:], [4 * count, (4 + PLACE.itemsize) * count]
        )
        fields: dict[str, Any] = {
            name: tuple(header[name]) if isinstance(header[name], list) else header[name]
            for name in _FIELDS
        }
        index = Index(
            root=root, labels=labels.view("<i4"), places=places.view(PLACE), names=names, **fields
        )
        if not (
            len(index.labels) == len(index.places) == count
            and _within(index.labels, 0, len(index.classes))
            and _within(index.places["container"], -1, len(index.containers))
            and _within(index.places["offset"], 0, 2**62)
            and _within(index.places["length"], 0, 2**62)
        ):
            raise ValueError("its numbers are out of range")
        return index, header["notes"]
    except (struct.error, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError("it is malformed") from error


def _within(values: np.ndarray, start: int, stop: int) -> bool:
    return bool(start <= values.min() and values.max() < stop)


_SCANNERS_VERSION = 2  # Raise this when a scanner would index the same files differently.


def cached_scan(source: Source) -> Index:
    """A cached index stands while every folder and file that its scan read does."""
    path = cache_file("index", (_SCANNERS_VERSION, source.layout, source.root, source.inputs))
    with suppress(OSError, ValueError):
        index, stamps = load_index(path, source.root)
        if all(_stamp(name) == stamp for name, stamp in stamps.items()):
            return index

    stamps = {str(name): _settled_stamp(name) for name in source.inputs}
    index = source.scan(lambda name: stamps.update({str(name): _settled_stamp(name)}))
    # Writers that race need no lock: what they garble fails its checksum and is made again.
    with suppress(OSError):
        save_index(path, index, stamps)
    return index


def _stamp(path: str | os.PathLike[str]) -> list[int]:
    status = os.stat(path)  # noqa: PTH116
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _settled_stamp(path: str | os.PathLike[str]) -> list[int]:
    """Wait out the file system's clock tick, within which a second change would not show."""
    stamp = _stamp(path)
    changed = stamp[-1]
    tick = 0.02 if changed % 10**9 else 2
    age = (time.time_ns() - changed) / 1e9
    if 0 <= age < tick:
        time.sleep(tick - age)
    return stamp
