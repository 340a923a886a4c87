"""A stand-in for ImageNet, made of a few photographs repeated."""

from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from padchannel.data.dataset import open_split
from padchannel.data.index.classes import imagenet_classes


def repeat_photos(photos: Path | None, root: Path, train: int, val: int) -> Path:
    """Link class folders under `root` to the images in `photos`, or else to drawn ones."""
    if photos is None:
        files = cycle(_draw(root / ".drawn"))
    else:
        index = open_split(photos, "train")
        files = cycle(Path(index.path(sample)) for sample in range(len(index)))
    classes = imagenet_classes()[:train]
    for split, count in (("train", train), ("val", val)):
        for name in classes[:count]:
            (root / split / name).mkdir(parents=True)
        for number, name in zip(range(count), cycle(classes)):
            (root / split / name / f"{split}{number}.JPEG").symlink_to(next(files))
        next(files)  # or validation could repeat training image for image, which is refused
    return root


def _draw(folder: Path, count: int = 32) -> list[Path]:
    """Smooth colours under grain, at ImageNet's usual size and about its 110 KB a file."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    files = [folder / f"{number}.jpg" for number in range(count)]
    for file in files:
        colours = Image.fromarray(random.integers(30, 226, (9, 12, 3), dtype=np.uint8))
        smooth = np.asarray(colours.resize((500, 375), Image.Resampling.BILINEAR))
        pixels = smooth + random.normal(0, 9, (375, 500, 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, quality=95, subsampling=0)
    return files
