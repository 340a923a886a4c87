"""Writing a pack. Its data files are their own journal, so running again continues or repairs."""

import os
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from padchannel.data.dataset import open_for_packing
from padchannel.data.index import packs, parquet
from padchannel.data.index.folders import list_folder
from padchannel.data.index.storage import load_index, save_index
from padchannel.data.index.table import LOOSE, Index
from padchannel.data.pack import records
from padchannel.data.pack.tiles import JPEGTRAN
from padchannel.data.workers import Workers, usable_cores
from padchannel.errors import InputError, PadChannelError, reason

# Called with the name of a stage, and how much of its total is done.
ShowProgress = Callable[[str, int, int], object]

_GROWTH = 1.15  # Markers and tables add about a tenth to photographs.
_IMAGES_PER_JOB = 16
_STORED = np.dtype([("digest", "u8"), ("offset", "i8"), ("length", "i8")])

_Job = list[tuple[int, bytes | None]]  # Samples, with their bytes if a worker cannot read them.
_Outcome = bytes | records.Stored | InputError  # A new record, one already there, or a fault.


def pack(
    source: str | Path,
    destination: str | Path,
    say: Callable[[str], object] = lambda _: None,
    progress: ShowProgress = lambda *_: None,
) -> None:
    """Pack every split of a dataset. Each is described through `say` before the work starts."""
    source, root = (Path(path).expanduser().resolve() for path in (source, destination))
    if root.is_relative_to(source):
        raise InputError(f"{root} is inside the dataset {source}. Put the pack somewhere else.")
    if shutil.which(JPEGTRAN[0]) is None:
        raise PadChannelError(
            "Packing needs the program jpegtran. Install it with "
            "`sudo apt-get install libjpeg-turbo-progs` (Debian, Ubuntu), "
            "`conda install -c conda-forge libjpeg-turbo` or `brew install jpeg-turbo`."
        )
    indexes = open_for_packing(source)
    for split, index in indexes.items():
        say(f"{split}: {index.describe()}")
    _check_destination(root, indexes)
    _check_space(root, indexes)
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(root / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing the pack {root}. Wait for it.") from None
    with lock:
        if not (root / packs.MANIFEST).exists():
            packs.write_manifest(root, {})
        faults: list[str] = []
        packed = {}
        for split, index in indexes.items():
            try:
                with (root / f"{split}.data").open("a+b") as file:
                    packed[split] = _pack_split(index, file, faults, progress)
            except OSError as error:
                raise PadChannelError(
                    f"Cannot write {root / split}.data: {reason(error)}. "
                    "Put that right, and the same command continues."
                ) from error
        if faults:
            raise InputError(
                f"{len(faults):,} of the images cannot be read. Repair or remove them, then run "
                "the same command to finish the pack.\n  " + "\n  ".join(faults)
            )
        manifest = {}
        for split, index in packed.items():
            save_index(root / f"{split}.index", index)
            size = (root / f"{split}.data").stat().st_size
            manifest[split] = packs.PackedSplit(index.fingerprint, size)
        packs.write_manifest(root, manifest)


def _check_destination(root: Path, indexes: dict[str, Index]) -> None:
    if not root.exists():
        return
    if not root.is_dir():
        raise InputError(f"{root} is a file. A pack is a folder; name a new or empty one.")
    listing = list_folder(root)
    if packs.MANIFEST not in listing.others:
        # A pack may have lost its manifest, but names alone do not make files ours.
        ours = packs.is_pack(listing.others) and all(_was_packed(root, split) for split in indexes)
        if any(listing) and not ours:
            raise InputError(f"{root} holds other files. Name a new or empty folder for the pack.")
        return
    try:
        held = {name: split.fingerprint for name, split in packs.read_manifest(root).items()}
    except packs.DamagedPackError:
        return
    if held and held != {name: index.fingerprint for name, index in indexes.items()}:
        raise InputError(f"{root} is a pack of other images. Delete it, or name another folder.")


def _was_packed(root: Path, split: str) -> bool:
    """Whether that split's files are ours or absent."""
    data, index = root / f"{split}.data", root / f"{split}.index"
    with suppress(OSError, ValueError), data.open("rb") as file:
        load_index(index, root)
        return any(records.intact_records(file))
    return not data.exists() and not index.exists()


def _check_space(root: Path, indexes: dict[str, Index]) -> None:
    needed = _GROWTH * sum(map(_source_bytes, indexes.values()))
    needed -= sum(path.stat().st_size for path in root.glob("*.data"))
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    if needed > free:
        raise InputError(
            f"The pack needs about {needed / 1e9:,.2f} GB more at {root}, and {free / 1e9:,.2f} GB "
            "is free. Make room, or name a folder on another disk."
        )


def _source_bytes(index: Index) -> float:
    """For loose files, an estimate from a few thousand spread over all classes."""
    if index.places["container"][0] != LOOSE:
        return int(index.places["length"].sum())
    paths = [Path(index.path(i)) for i in range(0, len(index), len(index) // 4096 + 1)]
    return sum(path.stat().st_size for path in paths if path.exists()) * len(index) / len(paths)


def _pack_split(index: Index, file: BinaryIO, faults: list[str], progress: ShowProgress) -> Index:
    name, places = Path(file.name).name, index.places.copy()
    places["container"] = 0
    stored = _keep_intact(file, partial(progress, f"Checking {name}"))
    end = file.seek(0, os.SEEK_END)
    processes = min(usable_cores(), len(index) // _IMAGES_PER_JOB + 1)
    with Workers(processes, partial(_pack_job, index, stored)) as workers:
        outcomes = chain.from_iterable(workers.map((job, None) for job in _jobs(index)))
        for done, (sample, outcome) in enumerate(outcomes, 1):
            if isinstance(outcome, InputError):
                faults.append(f"{index.locate(sample)}: {outcome}")
            elif isinstance(outcome, records.Stored):
                places["offset"][sample], places["length"][sample] = outcome[1:]
            else:
                places["offset"][sample], places["length"][sample] = end, len(outcome)
                end += file.write(outcome)
            progress(f"Packing {name}", done, len(index))
    file.flush()
    os.fsync(file.fileno())
    return replace(index, layout=packs.PACK, containers=(name,), places=places)


def _keep_intact(file: BinaryIO, progress: Callable[[int, int], object]) -> np.ndarray:
    """The records that an earlier attempt wrote, by digest. What follows the last is cut off."""
    size, end = file.seek(0, os.SEEK_END), 0

    def walk() -> Iterator[records.Stored]:
        nonlocal end
        for record in records.intact_records(file):
            end = record.offset + record.length
            progress(end, size)
            yield record

    stored = np.fromiter(walk(), _STORED)
    if end < size:
        file.truncate(end)
        progress(size, size)
    return np.sort(stored, order="digest")


def _jobs(index: Index) -> Iterator[_Job]:
    """In the order that the source is stored in, which is the fastest to read."""
    order = map(int, np.lexsort((index.places["offset"], index.places["container"])))
    images: Iterator[tuple[int, bytes | None]] = ((sample, None) for sample in order)
    if index.layout == parquet.PARQUET:
        rows = (parquet.read_images(index.root / name) for name in index.containers)
        images = zip(order, chain.from_iterable(rows), strict=True)
    while job := list(islice(images, _IMAGES_PER_JOB)):
        yield job


def _pack_job(index: Index, stored: np.ndarray, job: _Job, _: object) -> list[tuple[int, _Outcome]]:
    return [(sample, _pack_image(index, stored, sample, data)) for sample, data in job]


def _pack_image(index: Index, stored: np.ndarray, sample: int, given: bytes | None) -> _Outcome:
    try:
        data = index.read(sample) if given is None else bytearray(given)
        if index.layout == packs.PACK:
            data = bytearray(records.parse_record(data).data)
    except (InputError, OSError) as error:
        return InputError(reason(error))
    digest = records.source_digest(data)
    at = bisect_left(stored["digest"], digest)
    if at < len(stored) and stored["digest"][at] == digest:
        return records.Stored(*stored[at].item())
    try:
        return records.make_record(data)
    except InputError as error:
        return error
