"""Wall-clock time of the commands that users type, on small and large inputs.

    python -m benchmarks.commands [--photos FOLDER] [--device cpu] [PART ...]

The parts are instant, start, evaluate and inspect. Each gives medians of --repeats.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.analysis import write_study
from benchmarks.photos import repeat_photos


@dataclass
class Bench:
    scratch: Path
    photos: Path | None
    device: str
    repeats: int

    def dataset(self, train: int, val: int) -> Path:
        root = self.scratch / f"data-{train}-{val}"
        return root if root.exists() else repeat_photos(self.photos, root, train, val)

    def show(self, title: str, work: Callable[..., float], *arguments: object) -> None:
        median = statistics.median(work(*arguments) for _ in range(self.repeats))
        print(f"{title:64} {median:7.2f} s", flush=True)

    def train(self, model: str, data: Path, *flags: object, fresh: bool) -> list[object]:
        run = self.scratch / "run"
        if fresh:
            shutil.rmtree(run, ignore_errors=True)
        where = ["--data-path", data, "--output-dir", run, "--device", self.device]
        return ["train", "--config", model, "--seed", 0, *where, *flags]


def instant(bench: Bench) -> None:
    bench.show("--help", seconds, "--help")
    bench.show("train --help", seconds, "train", "--help")
    for seeds in (5, 50):
        write_study(study := bench.scratch / f"study{seeds}", seeds)
        bench.show(f"status, {8 * seeds} runs of 100 epochs", seconds, "status", study)


def start(bench: Bench) -> None:
    """At batch 2, so that the step itself is a small part."""
    bench.show(
        "Importing torch and torchvision, for comparison", python, "-c", "import torchvision"
    )
    for model, images in [("resnet18", 1000), ("resnet18", 200_000), ("vgg16_bn", 1000)]:
        data, times = bench.dataset(images, 1000), []
        for _ in range(bench.repeats):
            for fresh in (True, False):
                command = bench.train(model, data, "-b", 2, "--print-freq", 1, fresh=fresh)
                times.append(first_step_and_stop(command))
        for title, values in [
            ("start to first step", [first for first, _ in times[0::2]]),
            ("resume to first step", [first for first, _ in times[1::2]]),
            ("SIGTERM to exit", [stop for _, stop in times]),
        ]:
            bench.show(f"{model}, {images:,} images: {title}", statistics.median, values)


def evaluate(bench: Bench) -> None:
    first_step_and_stop(
        bench.train("resnet18", bench.dataset(1000, 10), "-b", 2, "--print-freq", 1, fresh=True)
    )
    for images in (10, 1000):
        where = ["--data-path", bench.dataset(1000, images), "--device", bench.device]
        command = ["evaluate", "--checkpoint", bench.scratch / "run", *where]
        bench.show(f"evaluate, resnet18, {images:,} images", seconds, *command)


def inspect(bench: Bench) -> None:
    for model in ("resnet18", "densenet201"):
        bench.show(f"inspect {model}", seconds, "inspect", model)


def first_step_and_stop(arguments: list[object]) -> tuple[float, float]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "padchannel", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout is not None
        next(line for line in process.stdout if b"img/s" in line)
        stepped = time.perf_counter()
        process.terminate()
        process.stdout.read()
    assert process.returncode == 143
    return stepped - began, time.perf_counter() - stepped


def seconds(*arguments: object) -> float:
    return python("-m", "padchannel", *arguments)


def python(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> None:
    parts = {part.__name__: part for part in (instant, start, evaluate, inspect)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--photos", type=Path, help="class folders; by default images are drawn")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PADCHANNEL_CACHE"] = f"{scratch}/cache"
        bench = Bench(Path(scratch), arguments.photos, arguments.device, arguments.repeats)
        for name in arguments.parts:
            parts[name](bench)


if __name__ == "__main__":
    main()
