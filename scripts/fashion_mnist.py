"""Take the first images of Fashion-MNIST, as class folders of JPEG files or as an .npz file.

python scripts/fashion_mnist.py data/fashion-mnist
python scripts/fashion_mnist.py padchannel/study/fashion-mnist.npz --train 2000 --val 1000
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

from padchannel.study.fashion import write_class_folders


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("destination", type=Path)
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--train", type=int, default=10_000, help="training images")
    parser.add_argument("--val", type=int, default=10_000, help="test images, for validation")
    arguments = parser.parse_args()
    source, destination = arguments.source, arguments.destination
    if not (source / "train-images-idx3-ubyte.gz").exists():
        parser.error(
            f"{source} lacks the idx files: apt install dataset-fashion-mnist, or --source"
        )
    if destination.is_dir():
        parser.error(f"{destination} exists already. Remove it, or name another folder.")

    arrays = {}
    for split, prefix, count in [
        ("train", "train", arguments.train),
        ("val", "t10k", arguments.val),
    ]:
        images = read_idx(source / f"{prefix}-images-idx3-ubyte.gz", header_bytes=16)
        labels = read_idx(source / f"{prefix}-labels-idx1-ubyte.gz", header_bytes=8)
        arrays[f"{split}_images"] = images.reshape(-1, 28, 28)[:count]
        arrays[f"{split}_labels"] = labels[:count]
    if destination.suffix == ".npz":
        np.savez_compressed(destination, allow_pickle=False, **arrays)
    else:
        write_class_folders(arrays, destination)


if __name__ == "__main__":
    main()
