"""Opening a dataset."""

from pathlib import Path

from padchannel.data.index import Index, Sample
from padchannel.errors import InputError

SPLITS = ("train", "val")
_EXTENSIONS = {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"}


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise InputError(f"The split is {split!r}; give 'train' or 'val'.")


def open_split(path: str | Path, split: str) -> Index:
    check_split(split)
    root = Path(path).absolute()
    folder = root / split if (root / split).is_dir() else root
    samples = [
        Sample(str(file.relative_to(folder)), name, -1)
        for name in _classes(folder)
        for file in (folder / name).rglob("[!.]*")
        if file.suffix.lower() in _EXTENSIONS
    ]
    if not samples:
        raise InputError(f"Found no class folders with images in {folder}.")
    index = Index.build("class folders", folder, samples)
    if split == "val" and (root / "train").is_dir():
        return index.with_classes(_classes(root / "train"))
    return index


def open_dataset(path: str | Path) -> tuple[Index, Index]:
    if not all((Path(path) / split).is_dir() for split in SPLITS):
        raise InputError(f"Training needs the folders train and val in {path}.")
    return open_split(path, "train"), open_split(path, "val")


def _classes(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.glob("[!.]*") if entry.is_dir())
