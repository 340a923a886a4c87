"""Images read in place from uncompressed tars: the official download, and WebDataset shards."""

import os
import tarfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from padchannel.data.index.classes import check_label
from padchannel.data.index.label_lists import read_labels
from padchannel.data.index.table import Entry, Index, Source, Watch, is_clutter, is_image
from padchannel.data.workers import Workers, usable_cores
from padchannel.errors import InputError

OFFICIAL = "official tars"
WEBDATASET = "WebDataset"

_MAX_LABEL_BYTES = 32
_MIN_TARS_PER_WORKER = 4


class Member(NamedTuple):
    name: str
    offset: int  # Of its bytes in the file, however deeply its tar is nested.
    length: int


def class_tars(paths: Sequence[Path], *, nested: bool) -> Source:
    """A tar for each class. In the official download they are `nested` within one more."""

    @cache
    def tars() -> list[tuple[int, Member]]:
        if nested:
            return [(0, member) for member in _members(paths[0]) if member.name.endswith(".tar")]
        return [(i, Member(path.name, 0, path.stat().st_size)) for i, path in enumerate(paths)]

    def classes() -> list[str]:
        return sorted({PurePosixPath(tar.name).stem for _, tar in tars()})

    def scan_class(number: int) -> list[Entry]:
        container, tar = tars()[number]
        class_name = PurePosixPath(tar.name).stem
        return _images(_members(paths[container], tar), container, lambda _: class_name)

    def scan(_: Watch) -> Index:
        samples, containers = _scan_all(scan_class, len(tars())), [path.name for path in paths]
        return Index.build(OFFICIAL, paths[0].parent, samples, containers, classes())

    return Source(OFFICIAL, paths[0].parent, scan, tuple(paths), classes)


def flat_tar(path: Path, labels: Path) -> Source:
    def scan(watch: Watch) -> Index:
        class_of = read_labels(labels, watch)
        return Index.build(OFFICIAL, path.parent, _images(_members(path), 0, class_of), [path.name])

    return Source(OFFICIAL, path.parent, scan, (path, labels))


def webdataset_samples(shards: Sequence[Path]) -> Iterator[Entry]:
    return _scan_all(lambda container: _scan_shard(shards[container], container), len(shards))


def _scan_shard(shard: Path, container: int) -> list[Entry]:
    members = list(dict.fromkeys(_members(shard)))  # A file added twice is a link to itself.
    by_name = {member.name: member for member in members}

    def class_of(name: str) -> str:
        where, beside = f"{name} in {shard}", f"{name.rpartition('.')[0]}.cls"
        if (label := by_name.get(beside)) is None:
            raise InputError(f"{where} has no label. Expected a member {beside} beside it.")
        text = os.pread(file.fileno(), min(label.length, _MAX_LABEL_BYTES), label.offset)
        return check_label(text.decode(errors="replace").strip(), where)

    with shard.open("rb", buffering=0) as file:
        return _images(members, container, class_of)


def _images(members: list[Member], container: int, class_of: Callable[[str], str]) -> list[Entry]:
    return [
        Entry(name, class_of(name), container, offset, length)
        for name, offset, length in members
        if is_image(name)
    ]


def _scan_all(scan: Callable[[int], list[Entry]], count: int) -> Iterator[Entry]:
    """Scan many tars on all cores, since tarfile needs minutes for ImageNet's headers."""
    processes = min(usable_cores(), count // _MIN_TARS_PER_WORKER)
    if processes < 2:
        yield from chain.from_iterable(map(scan, range(count)))
        return
    with Workers(processes, lambda number, _: scan(number)) as workers:
        yield from chain.from_iterable(workers.map((number, None) for number in range(count)))


def _members(path: Path, within: Member | None = None) -> list[Member]:
    """The files in a tar, which may itself be a member of the file at `path`."""
    with path.open("rb") as file:
        _, start, length = within or ("", 0, path.stat().st_size)
        try:
            return _read_members(file, start, start + length)
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            inner = f"{within.name} in " if within and within.offset else ""
            raise InputError(
                f"{inner}{path} is not a whole, uncompressed tar ({error}). Download it again."
            ) from error


def _read_members(file: BinaryIO, start: int, end: int) -> list[Member]:
    members: list[Member] = []
    by_name: dict[str, Member] = {}
    file.seek(start)
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
        for info in archive:
            if info.size < 0 or archive.offset > end:
                raise ValueError(f"it stops within {info.name}")
            if info.isdir() or any(
                is_clutter(part) for part in info.name.split("/") if part != "."
            ):
                continue
            if info.isreg() and not info.issparse():
                by_name[info.name] = Member(info.name, info.offset_data, info.size)
            elif info.islnk() and info.linkname in by_name:
                by_name[info.name] = by_name[info.linkname]._replace(name=info.name)
            else:
                raise ValueError(f"{info.name} is a link or a special file, without its bytes")
            members.append(by_name[info.name])
        # tarfile takes a cut or a bad header for the end, which would drop images unannounced.
        file.seek(archive.offset)
        if file.read(min(tarfile.BLOCKSIZE, end - archive.offset)) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"it is cut or damaged at byte {archive.offset:,}")
    return members
