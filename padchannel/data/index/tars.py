"""Images read in place from uncompressed tars: the official download, and WebDataset shards."""

import os
import tarfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from padchannel.data.index.classes import check_label, index_integer_labels
from padchannel.data.index.label_lists import LabelList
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


def nested_class_tars(path: Path) -> Source:
    """One tar that holds a tar for each class."""

    def class_tars() -> list[tuple[int, Member]]:
        return [(0, member) for member in _members(path) if member.name.endswith(".tar")]

    return _class_tars([path], class_tars)


def loose_class_tars(paths: Sequence[Path]) -> Source:
    """The same, after the outer tar alone has been unpacked."""
    return _class_tars(
        paths, lambda: [(i, Member(p.name, 0, p.stat().st_size)) for i, p in enumerate(paths)]
    )


def flat_tar(path: Path, labels: LabelList) -> Source:
    def scan(watch: Watch) -> Index:
        watch(path)
        class_of = labels.open(watch)
        samples = (
            Entry(name, class_of(name), 0, offset, length)
            for name, offset, length in _members(path)
            if is_image(name)
        )
        return Index.build(OFFICIAL, path.parent, samples, [path.name])

    return Source(OFFICIAL, path.parent, scan, (path, labels.path))


def webdataset(shards: Sequence[Path]) -> Source:
    def scan_shard(container: int) -> list[Entry]:
        images, labels = {}, {}
        with shards[container].open("rb", buffering=0) as file:
            for member in _members(shards[container]):
                key, _, extension = member.name.rpartition(".")
                if is_image(member.name):
                    images[member] = key
                elif extension == "cls":
                    text = os.pread(
                        file.fileno(), min(member.length, _MAX_LABEL_BYTES), member.offset
                    )
                    labels[key] = text.decode(errors="replace").strip()
        samples = []
        for (name, offset, length), key in images.items():
            where = f"{name} in {shards[container]}"
            if key not in labels:
                raise InputError(f"{where} has no label. Expected a member {key}.cls beside it.")
            samples.append(Entry(name, check_label(labels[key], where), container, offset, length))
        return samples

    def scan(watch: Watch) -> Index:
        for shard in shards:
            watch(shard)
        return index_integer_labels(WEBDATASET, shards, _scan_all(scan_shard, len(shards)))

    return Source(WEBDATASET, shards[0].parent, scan, tuple(shards))


def _class_tars(paths: Sequence[Path], find: Callable[[], list[tuple[int, Member]]]) -> Source:
    root = paths[0].parent

    def classes(tars: list[tuple[int, Member]]) -> list[str]:
        return sorted({PurePosixPath(tar.name).stem for _, tar in tars})

    def scan(watch: Watch) -> Index:
        for path in paths:
            watch(path)
        tars = find()

        def scan_class(number: int) -> list[Entry]:
            container, tar = tars[number]
            class_name = PurePosixPath(tar.name).stem
            return [
                Entry(name, class_name, container, offset, length)
                for name, offset, length in _members(paths[container], tar)
                if is_image(name)
            ]

        samples = _scan_all(scan_class, len(tars))
        return Index.build(OFFICIAL, root, samples, [path.name for path in paths], classes(tars))

    return Source(OFFICIAL, root, scan, tuple(paths), lambda: classes(find()))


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
