"""Opening a dataset in any layout, with labels that agree between its splits."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from padchannel.data.index.classes import imagenet_classes
from padchannel.data.index.layouts import UNSPLIT, find_sources, not_found
from padchannel.data.index.packs import PACK
from padchannel.data.index.parquet import PARQUET
from padchannel.data.index.storage import cached_scan
from padchannel.data.index.table import Index, Source
from padchannel.errors import DatasetError, InputError, reason, some

SPLITS = {"train": "training split", "val": "validation split with labels"}


def open_split(path: str | Path, split: str) -> Index:
    """One split. Validation takes the training classes; a bare folder serves as either split."""
    check_split(split)
    with _reading(path) as root:
        sources = _readable_in_place(root)
        if UNSPLIT in sources:
            return _scan(sources, UNSPLIT)
        if split not in sources:
            raise not_found(root, SPLITS[split])
        index = _scan(sources, split)
        if split == "train" or "train" not in sources:
            return index
        if list_classes := sources["train"].list_classes:
            return index.with_classes(list_classes())
        if index.classes == imagenet_classes():  # Spare an evaluation the scan of a million images.
            return index
        return _agree(_scan(sources, "train"), index)


def open_dataset(path: str | Path) -> tuple[Index, Index]:
    """The training and validation splits. Both must exist: neither stands in for the other."""
    with _reading(path) as root:
        sources = _readable_in_place(root)
        for split, description in SPLITS.items():
            if split not in sources:
                raise not_found(root, description)
        indexes = _scan_all(sources)
        return indexes["train"], indexes["val"]


def open_for_packing(path: str | Path) -> dict[str, Index]:
    """Whichever splits there are, Parquet included."""
    with _reading(path) as root:
        return _scan_all(find_sources(root))


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise InputError(f"The split is {split!r}; give 'train' or 'val'.")


@contextmanager
def _reading(path: str | Path) -> Iterator[Path]:
    try:
        yield Path(path).expanduser().resolve()
    except (OSError, RuntimeError) as error:  # The latter for a loop of links.
        culprit = getattr(error, "filename", None) or path
        raise DatasetError(f"Cannot read {culprit}: {reason(error)}.") from error
    except InputError as error:
        raise DatasetError(str(error)) from error


def _readable_in_place(root: Path) -> dict[str, Source]:
    sources = find_sources(root)
    if any(source.layout == PARQUET for source in sources.values()):
        pack = f"{root}-pack"
        raise InputError(
            f"{root} is in {PARQUET}, whose images cannot be read in random order. Convert it "
            f"once, without loss, and give {pack} as the data path:\n"
            f"  {shlex.join(['padchannel', 'pack', str(root), pack])}"
        )
    return sources


def _scan_all(sources: dict[str, Source]) -> dict[str, Index]:
    if not sources.keys() >= SPLITS.keys():
        return {split: _scan(sources, split) for split in sources}
    train, val = sources["train"], sources["val"]
    same_files = (train.root.resolve(), train.inputs) == (val.root.resolve(), val.inputs)
    if same_files and train.layout != PACK:
        raise InputError(f"{val.root} is a link to the training images. Give it its own.")
    index = _scan(sources, "train")
    return {"train": index, "val": _agree(index, _scan(sources, "val"))}


def _scan(sources: dict[str, Source], split: str) -> Index:
    source = sources[split]
    index = source.scan(lambda _: None) if source.layout == PACK else cached_scan(source)
    if not len(index):
        raise not_found(source.root, "images")
    if split == "train" and not index.numbers and (empty := index.empty_classes()):
        raise InputError(
            f"In {index.root}, these classes have no images: {some(empty)}. "
            "Restore the images, or remove the class."
        )
    return index


def _agree(train: Index, val: Index) -> Index:
    if val.numbered and train.numbers and not train.numbered:
        # Often only the training files are named after their class. The integers mean the same.
        name_of = dict(zip(train.numbers, train.classes, strict=True))
        names = tuple(name_of.get(number, str(number)) for number in val.numbers)
        val = replace(val, classes=names, numbered=False)
    return val.with_classes(train.classes)
