"""Fashion-MNIST as class folders of JPEG files, for the demo and the small study.

The images and their labels are by Zalando Research, under the licence in fashion-mnist.LICENSE.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

SLICE = Path(__file__).with_name("fashion-mnist.npz")
CLASSES = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
)


def write_demo_dataset(folder: Path) -> None:
    if not folder.exists():
        with np.load(SLICE) as arrays:
            write_class_folders(arrays, folder)


def write_class_folders(arrays: Mapping[str, np.ndarray], folder: Path) -> None:
    """Write `train_images`, `train_labels`, `val_images` and `val_labels`, all or nothing."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        aside = Path(scratch, folder.name)
        for split in ("train", "val"):
            for name in CLASSES:
                (aside / split / name).mkdir(parents=True)
            samples = zip(arrays[f"{split}_images"], arrays[f"{split}_labels"], strict=True)
            for number, (pixels, label) in enumerate(samples):
                file = aside / split / CLASSES[label] / f"{number:05}.jpg"
                Image.fromarray(pixels).save(file, quality=95)
        try:
            aside.rename(folder)
        except OSError:
            if not (folder / "train").is_dir():  # unless another copy got there first
                raise
