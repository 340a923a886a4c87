"""The one description of a split, whatever its layout: where each image is, and its label."""

import hashlib
import json
import os
import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import xxhash

from padchannel.errors import InputError, some
from padchannel.watchdog import alive

MAX_IMAGE_BYTES = 1 << 30
LOOSE = -1
PLACE = np.dtype([("container", "<i4"), ("offset", "<i8"), ("length", "<i8"), ("name_end", "<i8")])


class Entry(NamedTuple):
    """What a scanner finds: a loose file at `name`, or a stretch of one of its containers."""

    name: str
    class_name: str
    container: int = LOOSE
    offset: int = 0
    length: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Index:
    """Samples in order of class and file stem.

    They are held in a few flat arrays rather than as objects, so that forked workers share the
    memory for good: no reference count ever dirties a page.
    """

    layout: str
    root: Path  # Containers, and the names of loose files, are relative to it.
    containers: tuple[str, ...]
    classes: tuple[str, ...]
    labels: np.ndarray
    places: np.ndarray
    names: np.ndarray  # The bytes of all names, end to end.
    stems_digest: str
    numbers: tuple[int, ...] = ()  # Each class's integer, in a dataset that labels with integers.
    numbered: bool = False  # Nothing says what those integers mean, so the classes just spell them.

    @classmethod
    def build(
        cls,
        layout: str,
        root: Path,
        samples: Iterable[Entry],
        containers: Sequence[str] = (),
        classes: Sequence[str] | None = None,
    ) -> Self:
        """Put samples in order. The classes are the sorted names that occur, unless given."""
        groups: dict[str, tuple[bytearray, array[int]]] = defaultdict(
            lambda: (bytearray(), array("q"))
        )
        for sample in samples:
            alive()
            packed_names, numbers = groups[sample.class_name]
            packed_names += _encode(sample.name).replace(b"\0", b"") + b"\0"
            if containers:
                numbers.extend(sample[2:])
        classes = sorted(groups) if classes is None else classes
        counts = [groups[name][0].count(0) for name in classes]

        places = np.empty(sum(counts), PLACE)
        names = bytearray()
        digest = hashlib.sha256()
        for name, end, count in zip(classes, np.cumsum(counts), counts, strict=True):
            if not count:
                continue
            packed_names, numbers = groups.pop(name)
            group = bytes(packed_names).split(b"\0")[:-1]
            stems = [_stem(member) for member in group]
            order = sorted(range(count), key=lambda i: (stems[i], group[i]))
            digest.update(b"".join(stems[i] + b"\0" for i in order))
            place = places[end - count : end]
            columns = np.reshape(numbers, (count, 3))[order].T if containers else (LOOSE, 0, 0)
            place["container"], place["offset"], place["length"] = columns
            place["name_end"] = len(names) + np.cumsum([len(group[i]) for i in order])
            names += b"".join(group[i] for i in order)
        return cls(
            layout,
            root,
            tuple(containers),
            tuple(classes),
            np.repeat(np.arange(len(classes), dtype="<i4"), counts),
            places,
            np.frombuffer(names, np.uint8),
            digest.hexdigest(),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Index of {self.root}: {self.describe()}>"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the classes, labels and file stems. Moving or packing leaves it unchanged."""
        digest = hashlib.sha256(json.dumps([self.classes, self.stems_digest]).encode())
        digest.update(self.labels.data)
        return digest.hexdigest()[:16]

    def describe(self) -> str:
        classes = "numbered classes" if self.numbered else "classes"
        return f"{self.layout}, {len(self.classes):,} {classes}, {len(self):,} images"

    def class_counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    def empty_classes(self) -> list[str]:
        return [self.classes[label] for label in np.flatnonzero(self.class_counts() == 0)]

    def with_classes(self, names: Sequence[str]) -> Self:
        """The same samples, each labelled by the place of its class in `names`."""
        label_of = {name: label for label, name in enumerate(names)}
        present = np.flatnonzero(np.bincount(self.labels))
        unknown = [self.classes[label] for label in present if self.classes[label] not in label_of]
        if unknown:
            raise InputError(
                f"{self.root} has images of classes that training never saw: {some(unknown)}. "
                f"The {len(names):,} known classes are {some(names)}. "
                "Remove or rename the others."
            )
        relabel = np.array([label_of.get(name, -1) for name in self.classes], "<i4")
        return replace(self, classes=tuple(names), labels=relabel[self.labels], numbers=())

    def name(self, sample: int) -> str:
        ends = self.places["name_end"]
        start = ends[sample - 1] if sample else 0
        return self.names[start : ends[sample]].tobytes().decode(errors="surrogateescape")

    def find(self, label: int, name: str) -> int | None:
        """The sample of that class whose file has the same stem."""

        def key(sample: int) -> tuple[int, bytes]:
            return self.labels[sample], _stem(_encode(self.name(sample)))

        at = bisect_left(range(len(self)), wanted := (label, _stem(_encode(name))), key=key)
        return at if at < len(self) and key(at) == wanted else None

    def path(self, sample: int) -> str:
        """The file that holds a sample."""
        container = self.places["container"][sample]
        name = self.name(sample) if container == LOOSE else self.containers[container]
        return f"{self.root}/{name}"

    def locate(self, sample: int) -> str:
        """Where a sample is, in words for an error message."""
        if self.places["container"][sample] == LOOSE:
            return self.path(sample)
        return f"{self.name(sample)} in {self.path(sample)}"

    def read(self, sample: int) -> bytearray:
        """A sample's bytes. A loose file is read whole, so that a repaired one just works."""
        container, offset, length, _ = self.places[sample].item()
        with self._open(sample) as file:
            if container == LOOSE:
                length = os.fstat(file).st_size
            if length > MAX_IMAGE_BYTES:
                raise InputError(f"it is larger than the limit of {MAX_IMAGE_BYTES >> 30} GiB")
            data = bytearray(length)
            if os.preadv(file, [data], offset) < length:
                raise InputError("the file has been cut short")
        return data

    def read_ahead(self, samples: Iterable[int]) -> None:
        """Have the system fetch these samples, so that the disk works while we decode."""
        # `read` will report a bad file. The call is missing on macOS.
        with suppress(OSError, AttributeError):
            for sample in samples:
                _, offset, length, _ = self.places[sample].item()
                with self._open(sample) as file:
                    os.posix_fadvise(file, offset, length, os.POSIX_FADV_WILLNEED)

    def stamp(self, sample: int) -> int:
        """A number that changes whenever a sample's bytes may have."""
        status = os.stat(self.path(sample))  # noqa: PTH116
        where = self.locate(sample), int(self.places["offset"][sample])
        when = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return xxhash.xxh3_64_intdigest(ascii((where, when)).encode())

    @contextmanager
    def _open(self, sample: int) -> Iterator[int]:
        file = os.open(self.path(sample), os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not hang us.
        try:
            yield file
        finally:
            os.close(file)


def _encode(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _stem(name: bytes) -> bytes:
    base = name.rpartition(b"/")[2]
    return base.rpartition(b".")[0] or base


# A scanner passes this whatever it reads beyond its inputs, beforehand, so that changes show.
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
