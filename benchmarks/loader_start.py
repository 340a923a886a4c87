"""Time and memory from the imports to the first batch, on a dataset of ImageNet's length.

    python -m benchmarks.loader_start PHOTOS SCRATCH [--samples 1281167]

SCRATCH receives 1,000 class folders of hard links, and the cache. Both are kept, so only the very
first start scans. Each start is a new process. Linux only.
"""

import argparse
import os
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from padchannel.data.dataset import open_split
from padchannel.data.index.classes import imagenet_classes
from padchannel.data.loader import ImageLoader


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--samples", type=int, default=1_281_167)
    parser.add_argument("--starts", type=int, default=2)
    arguments = parser.parse_args()

    dataset = arguments.scratch / f"links-{arguments.samples}"
    if not dataset.exists():
        link(arguments.photos, dataset, arguments.samples)
    os.environ["PADCHANNEL_CACHE"] = str(arguments.scratch / "cache")
    for _ in range(arguments.starts):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(start, dataset).result(), flush=True)


def link(photos: Path, dataset: Path, samples: int) -> None:
    index, classes = open_split(photos, "train"), imagenet_classes()
    for label, name in enumerate(classes):
        folder = dataset / "train" / name
        folder.mkdir(parents=True)
        original = shutil.copyfile(index.path(label % len(index)), folder / f"{name}_0.JPEG")
        for number in range(1, len(range(label, samples, len(classes)))):
            os.link(original, f"{folder}/{name}_{number}.JPEG")


def start(dataset: Path) -> str:
    peak_before, began, cpu_before = peak_megabytes(), time.perf_counter(), time.process_time()
    with ImageLoader(dataset, "train") as loader:
        next(iter(loader))
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu_before
    index = loader.index
    size = (index.labels.nbytes + index.places.nbytes + index.names.nbytes) / 1e6
    return (
        f"{len(index):,} samples: first batch after {seconds:.2f} s ({cpu:.2f} s of CPU), "
        f"index {size:,.0f} MB, peak memory up by {peak_megabytes() - peak_before:,.0f} MB"
    )


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    main()
