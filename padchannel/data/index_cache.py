"""Scanning once. A cached index stands while every folder and file that its scan read does."""

import os
import time
from contextlib import suppress

from padchannel.data.cache import cache_file
from padchannel.data.index import Index
from padchannel.data.index_file import load_index, save_index
from padchannel.data.scanners.source import Source

_SCANNERS_VERSION = 1  # Raise this when a scanner would index the same files differently.


def cached_scan(source: Source) -> Index:
    path = cache_file("index", (_SCANNERS_VERSION, source.layout, source.root, source.inputs))
    if path is not None:
        with suppress(OSError, ValueError):
            index, stamps = load_index(path, source.root)
            if all(_stamp(name) == stamp for name, stamp in stamps.items()):
                return index

    stamps = {}
    index = source.scan(lambda name: stamps.update({str(name): _settled_stamp(name)}))
    if path is not None:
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
