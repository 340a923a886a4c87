"""Recognising how a dataset is laid out, from names alone."""

from pathlib import Path

from padchannel.data.index import folders, label_lists, packs, tars
from padchannel.data.index.folders import list_folder
from padchannel.data.index.shards import find_shards
from padchannel.data.index.table import WORDNET_ID, Source
from padchannel.errors import InputError, some

UNSPLIT = "all"  # The key of a bare folder of classes, which is neither split.

_NAMES = {
    "train": ("train", "training", "ilsvrc2012_img_train"),
    "val": ("val", "validation", "valid", "ilsvrc2012_img_val"),
}
_KAGGLE_PATH = ("ILSVRC", "Data", "CLS-LOC")
_EXPECTED = f"""Expected one of:
  class folders   train/<class>/* and val/<class>/*
  official tars   ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and {label_lists.DEVKIT}.tar.gz
  those unpacked  train/<class>/*, and a flat val/ with that devkit beside it
  Kaggle          ILSVRC/Data/CLS-LOC/ and {label_lists.KAGGLE_SOLUTION}
  WebDataset      *-train-0000.tar ... and *-validation-00.tar ..., uncompressed
  Hugging Face    data/train-*.parquet and data/validation-*.parquet
  Tiny-ImageNet   train/<class>/images/*, val/images/* and val/{label_lists.TINY_ANNOTATIONS}
  a pack          the folder written by `padchannel pack`"""


def find_sources(root: Path) -> dict[str, Source]:
    """The splits under `root`: "train", "val", both, or else UNSPLIT."""
    if not root.is_dir():
        problem = "is a file. Give the folder that holds it" if root.exists() else "does not exist"
        raise InputError(f"The dataset {root} {problem}.")
    if packs.is_pack(list_folder(root).others):
        return packs.pack_sources(root)
    kaggle = (root.joinpath(*_KAGGLE_PATH[depth:]) for depth in range(len(_KAGGLE_PATH)))
    base = next((folder for folder in kaggle if folder.is_dir()), root)
    sources = {split: source for split in _NAMES if (source := _find_split(base, split))}
    if sources:
        return sources
    if not _holds_splits(root) and (source := _recognise(root, flat=True)):
        return {UNSPLIT: source}
    raise not_found(root, "dataset")


def not_found(root: Path, what: str) -> InputError:
    """Say what was seen and what was expected."""
    listing = list_folder(root)
    seen = [f"{name}/ ({_summary(root / name)})" for name in listing.folders[:6]]
    names = [*seen, *listing.folders[6:], *listing.others, *listing.images]
    return InputError(
        f"Found no {what} in {root}. It holds {some(names, 10) or 'nothing'}.\n{_EXPECTED}"
    )


def _find_split(base: Path, split: str) -> Source | None:
    listing = list_folder(base)
    found = {
        name: source
        for name in listing.folders
        if name.lower() in _NAMES[split]
        and (source := _recognise(base / name, flat=split == "val"))
    }
    if len({source.root.resolve() for source in found.values()}) > 1:
        raise InputError(f"{base} has several {split} splits: {some(list(found))}. Keep one.")
    if found:
        return next(iter(found.values()))
    if (tar := base / f"ILSVRC2012_img_{split}.tar").exists():
        if split == "train":
            return tars.class_tars([tar], nested=True)
        labels = label_lists.find_label_list(base)
        return tars.flat_tar(tar, labels) if labels else None
    shards = find_shards(base, listing.others, _NAMES[split])
    if shards is None and "data" in listing.folders:
        return find_shards(base / "data", list_folder(base / "data").others, _NAMES[split])
    return shards


def _recognise(folder: Path, *, flat: bool) -> Source | None:
    """The one split that a folder holds. `flat` allows it to take its labels from a list."""
    listing = list_folder(folder)
    is_kaggle = folder.parent.name == _KAGGLE_PATH[-1]
    if label_lists.TINY_ANNOTATIONS in listing.others and listing.folders == ["images"]:
        images, labels = folder / "images", folder / label_lists.TINY_ANNOTATIONS
        if list_folder(images).folders:  # Already sorted into classes by a script.
            return folders.class_folders("Tiny-ImageNet", images)
        return folders.flat_folder("Tiny-ImageNet", images, labels)
    if [name for name in listing.folders if name != label_lists.DEVKIT]:
        is_tiny = listing.folders != ["images"] and (folder.parent / "wnids.txt").exists()
        layout = "Kaggle" if is_kaggle else "Tiny-ImageNet" if is_tiny else "class folders"
        # A lone images/ is a flat set that has lost its labels, not a class.
        return None if listing.folders == ["images"] else folders.class_folders(layout, folder)
    if listing.images:
        nearby = [folder, *folder.parents[: 1 + len(_KAGGLE_PATH) * is_kaggle]]
        if flat and (found := label_lists.find_label_list(*nearby)):
            is_kaggle = found.name == label_lists.KAGGLE_SOLUTION
            return folders.flat_folder("Kaggle" if is_kaggle else "unpacked tars", folder, found)
        return None
    files = (folder / name for name in listing.others)
    if paths := [f for f in files if f.suffix == ".tar" and WORDNET_ID.fullmatch(f.stem)]:
        return tars.class_tars(paths, nested=False)
    return find_shards(folder, listing.others)


def _holds_splits(root: Path) -> bool:
    """Whether the folders in `root` are splits or datasets, not to be mistaken for classes."""
    names = list_folder(root).folders
    not_classes = {*_NAMES["train"], *_NAMES["val"], "test", "data"}
    if names and {name.lower() for name in names} <= not_classes:
        return True
    return any((root / name / split).is_dir() for name in names for split in _NAMES)


def _summary(folder: Path) -> str:
    try:
        listing = list_folder(folder)
    except OSError:
        return "unreadable"
    kinds = "folders", "images without a class", "other files"
    counts = [f"{len(names):,} {kind}" for names, kind in zip(listing, kinds, strict=True) if names]
    return ", ".join(counts) or "empty"
