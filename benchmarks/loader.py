"""Time per image of our loader, beside the reference pipeline, DALI and SPDL.

    python -m benchmarks.loader PHOTOS                 a folder of class folders
    python -m benchmarks.loader PHOTOS --split val
    python -m benchmarks.loader PHOTOS --side 32 --crop 32 --images 16384

Contenders take turns, and each figure is the median of the rounds. CPU time covers all threads
and worker processes. Linux only.
"""

import argparse
import os
import platform
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice, product
from pathlib import Path
from typing import get_args

import torch
from PIL import Image

from benchmarks import loader_peers
from benchmarks.loader_peers import Epoch
from benchmarks.reference_data import eval_transform, reference_loader, train_transform
from padchannel.config import AutoAugment, Interpolation
from padchannel.data.dataset import open_split
from padchannel.data.loader import ImageLoader
from padchannel.data.pack.writing import pack
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.data.transforms import auto_augment

BATCH_SIZE = 32


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("--split", choices=["train", "val"], default="train")
    parser.add_argument("--images", type=int, default=1024, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument("--interpolation", choices=get_args(Interpolation), default="bilinear")
    parser.add_argument("--auto-augment", choices=get_args(AutoAugment), nargs="+", default=[None])
    parser.add_argument("--side", type=int, help="first resize the photos to this longer side")
    parser.add_argument("--cores", type=int, nargs="+", help="default: one, then all")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    available = sorted(os.sched_getaffinity(0))
    print(f"{platform.machine()}, torch {torch.__version__}, Pillow {Image.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        folder, packed, cache = (Path(scratch, name) for name in ("folders", "pack", "cache"))
        os.environ["PADCHANNEL_CACHE"] = str(cache)
        arrange(arguments.photos, folder, arguments.images, arguments.side)
        if arguments.split == "train":
            pack(folder, packed)
        counts = arguments.cores or sorted({1, len(available)})
        for cores, policy in product(counts, arguments.auto_augment):
            os.sched_setaffinity(0, available[:cores])
            if arguments.split == "train":
                preset = TrainPreset(
                    arguments.crop, interpolation=arguments.interpolation, auto_augment=policy
                )
                contenders = training(folder, packed, preset, cores)
            else:
                contenders = validation(folder, cache, arguments.crop, cores)
            print(f"\n{policy or arguments.split}, {cores} of {len(available)} cores")
            compare(contenders, arguments.rounds, arguments.images)


def arrange(photos: Path, folder: Path, count: int, side: int | None) -> None:
    """Fill a dataset with `count` images, repeating the photographs as needed."""
    index = open_split(photos, "train")
    originals = [Path(index.path(i)) for i in range(min(count, len(index)))]
    (folder / "class").mkdir(parents=True)
    for number, original in enumerate(islice(cycle(originals), count)):
        target = folder / "class" / f"{number}.jpg"
        if number >= len(originals):
            shutil.copyfile(target.with_stem(str(number % len(originals))), target)
        elif side is None:
            shutil.copyfile(original, target)
        else:
            image = Image.open(original).convert("RGB")
            width, height = (max(1, n * side // max(image.size)) for n in image.size)
            image.resize((width, height)).save(target, quality=90)


def training(folder: Path, packed: Path, preset: TrainPreset, cores: int) -> dict[str, Epoch]:
    augment = [auto_augment(preset)] if preset.auto_augment else []
    transform = train_transform(preset.crop_size, preset.interpolation, augment)
    contenders = {"reference": reference(folder, transform, cores, shuffle=True)}
    if preset == TrainPreset(preset.crop_size):  # The peers run the plain recipe only.
        for name, build in (("DALI", loader_peers.dali), ("SPDL", loader_peers.spdl)):
            try:
                contenders[name] = build(folder, preset.crop_size, BATCH_SIZE, cores)
            except ImportError as error:
                print(f"{name} is left out: {error}")
    contenders["ours, folders"] = ours(folder, "train", preset, cores)
    contenders["ours, pack"] = ours(packed, "train", preset, cores)
    return contenders


def validation(folder: Path, cache: Path, crop: int, cores: int) -> dict[str, Epoch]:
    resize = crop * 256 // 224
    later_pass = ours(folder, "val", EvalPreset(resize, crop), cores)

    def first_pass() -> Iterator[torch.Tensor]:
        for file in cache.glob("validation/*"):
            file.unlink()
        return later_pass()

    return {
        "reference": reference(folder, eval_transform(resize, crop), cores, shuffle=False),
        "ours, first pass": first_pass,
        "ours, later passes": later_pass,
    }


def reference(folder: Path, transform: object, cores: int, *, shuffle: bool) -> Epoch:
    loader = reference_loader(
        folder, transform, batch_size=BATCH_SIZE, workers=workers_for(cores), shuffle=shuffle
    )
    return lambda: (images for images, _ in loader)


def ours(path: Path, split: str, preset: TrainPreset | EvalPreset, cores: int) -> Epoch:
    loader = ImageLoader(
        path, split, batch_size=BATCH_SIZE, preset=preset, workers=workers_for(cores)
    )
    return lambda: (images for images, _ in loader)


def workers_for(cores: int) -> int:
    return cores if cores > 1 else 0


def compare(contenders: dict[str, Epoch], rounds: int, images: int) -> None:
    wait_until_idle()
    results = [{name: measure(epoch) for name, epoch in contenders.items()} for _ in range(rounds)]
    cpu, wall = (
        {name: statistics.median(result[name][i] for result in results) for name in contenders}
        for i in range(2)
    )
    for name in contenders:
        line = f"{name:20}{1e3 * cpu[name]:9.3f} ms of CPU {cpu['reference'] / cpu[name]:7.2f}x"
        if images >= 16 * BATCH_SIZE:  # In a shorter round, DALI's head start decides the time.
            line += f"{1 / wall[name]:10,.0f} images/s {wall['reference'] / wall[name]:7.2f}x"
        print(line)


def measure(epoch: Epoch) -> tuple[float, float]:
    """CPU and wall seconds per image."""
    cpu, wall = cpu_seconds(), time.perf_counter()
    count = sum(map(len, epoch()))
    wall = time.perf_counter() - wall
    wait_until_idle()  # DALI is still working ahead, and that time is its own.
    return (cpu_seconds() - cpu) / count, wall / count


def wait_until_idle() -> None:
    while True:
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            return


def cpu_seconds() -> float:
    """Of this process, and of its children, ended or not."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    running = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    nanoseconds = sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in running)
    return time.process_time() + ended.ru_utime + ended.ru_stime + nanoseconds / 1e9


if __name__ == "__main__":
    main()
