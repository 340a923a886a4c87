"""Loose files: a folder for each class, or one flat folder with a list of labels."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from padchannel.data.index.label_lists import read_labels
from padchannel.data.index.table import (
    WORDNET_ID,
    Entry,
    Index,
    Source,
    Watch,
    is_clutter,
    is_image,
)
from padchannel.errors import InputError, some

MAX_DEPTH = 32


class Listing(NamedTuple):
    """The sorted names in a folder, without clutter."""

    folders: list[str]
    images: list[str]
    others: list[str]


def list_folder(folder: str | Path) -> Listing:
    listing = Listing([], [], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            # A link with an image's name is not followed, which would cost a call for each.
            if is_image(entry.name) and not entry.is_dir(follow_symlinks=False):
                listing.images.append(entry.name)
            else:
                (listing.folders if entry.is_dir() else listing.others).append(entry.name)
    for names in listing:
        names.sort()
    return listing


def class_folders(layout: str, root: Path) -> Source:
    def scan(watch: Watch) -> Index:
        watch(root)
        classes = _class_names(root)
        _refuse_datasets_as_classes(root, classes)
        samples = (Entry(path, name) for name in classes for path in _walk(root, name, watch))
        return Index.build(layout, root, samples, classes=classes)

    return Source(layout, root, scan, list_classes=lambda: _class_names(root))


def flat_folder(layout: str, root: Path, labels: Path) -> Source:
    def scan(watch: Watch) -> Index:
        watch(root)
        class_of = read_labels(labels, watch)
        samples = (Entry(name, class_of(name)) for name in list_folder(root).images)
        return Index.build(layout, root, samples)

    return Source(layout, root, scan, (labels,))


def _class_names(root: Path) -> list[str]:
    listing = list_folder(root)
    if listing.images:
        raise InputError(
            f"{root} has class folders, and also images outside them: {some(listing.images)}. "
            "Move each into its class's folder, or out of the dataset."
        )
    # A link to a disk that is not mounted would otherwise drop a class and shift the labels.
    if broken := [name for name in listing.others if not (root / name).exists()]:
        raise InputError(
            f"{root} has links that lead nowhere: {some(broken)}. Mend or remove them."
        )
    return listing.folders


def _refuse_datasets_as_classes(root: Path, classes: list[str]) -> None:
    """A class may have subfolders. ImageNet-C's severities, which have classes, are no classes."""
    listings = [list_folder(root / name) for name in classes[:3]]
    if not listings or any(listing.images or not listing.folders for listing in listings):
        return
    files = [
        sorted(path.partition("/")[2] for path in islice(_walk(root, name, str), 100))
        for name in classes[:3]
    ]
    inner = listings[0].folders
    first_folder = files[0][0].rpartition("/")[0] if files[0] else ""
    wordnet = WORDNET_ID.search(first_folder) and not WORDNET_ID.search(classes[0])
    alike = len(listings) > 1 and len(inner) > 1 and all(each.folders == inner for each in listings)
    if wordnet or (alike and (len(inner) > len(classes) or files[0] == files[1])):
        raise InputError(
            f"The folders in {root} hold class folders of their own ({some(inner, 3)}), so they "
            f"are datasets and not classes. Give one of them, such as {root / classes[0]}. If they "
            "are classes, move their images out of those subfolders."
        )


def _walk(root: Path, name: str, watch: Watch, above: tuple[Path, ...] = ()) -> Iterator[str]:
    folder = root / name
    real = folder.resolve()
    if real in above or real == root.resolve():
        raise InputError(f"{folder} links back to a folder that holds it. Remove the link.")
    if len(above) >= MAX_DEPTH:
        raise InputError(f"{folder} is nested deeper than the limit of {MAX_DEPTH} folders.")
    watch(folder)
    listing = list_folder(folder)
    yield from (f"{name}/{image}" for image in listing.images)
    for child in listing.folders:
        yield from _walk(root, f"{name}/{child}", watch, (*above, real))
