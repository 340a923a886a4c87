"""Images per second from JPEG files to updated weights, beside the reference and tuned baselines.

    python -m benchmarks.training [--photos FOLDER] [--models resnet18] [--compile]

Each figure comes from a process of its own, and is the median of the rounds after a warm-up.
Figures from the same hardware and settings are merged into --out, so the work can be split.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks import training_steps
from benchmarks.photos import repeat_photos
from padchannel.config import TrainConfig
from padchannel.config_files import read_config
from padchannel.data.cores import usable_cores
from padchannel.errors import PadChannelError
from padchannel.training.devices import computing_on, describe_device, find_device, wait_for
from padchannel.training.provenance import library_versions
from padchannel.training.timing import images_per_second

MODELS = ("resnet18", "resnet50", "vgg11_bn", "vgg16_bn")
PRECISIONS = ("fp32", "amp")
IMPLEMENTATIONS = ("padchannel", "reference", "tuned")
# Our precision, the peer, and the peer's precision.
COMPARISONS = [
    ("amp", "reference", "fp32"),
    ("amp", "reference", "amp"),
    ("fp32", "reference", "fp32"),
    ("amp", "tuned", "amp"),
]

Run = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=Path, help="class folders; by default images are drawn")
    parser.add_argument(
        "--out", type=Path, help="default: results/benchmarks/gpu.json, or cpu.json"
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument(
        "--implementations", nargs="+", default=IMPLEMENTATIONS, choices=IMPLEMENTATIONS
    )
    parser.add_argument("--compile", action="store_true", help="give padchannel this flag")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument("--images", type=int, default=64_000, help="in an epoch")
    parser.add_argument("--seconds", type=float, default=1.5, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    device = find_device(arguments.device)
    kind = "gpu" if device.type == "cuda" else "cpu"
    out = arguments.out or Path(f"results/benchmarks/{kind}.json")
    report: dict[str, Any] = {
        "hardware": {"device": describe_device(device), "cores": usable_cores()},
        "versions": library_versions(),
        "settings": {key: vars(arguments)[key] for key in ("batch_size", "crop", "compile")}
        | {"images": "photographs" if arguments.photos else "drawn"},
    }
    earlier = json.loads(out.read_text()) if out.exists() else {}
    comparable = all(earlier.get(key) == value for key, value in report.items())
    runs = {_identity(run): run for run in earlier["runs"]} if comparable else {}

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.training_steps"])
    with tempfile.TemporaryDirectory() as scratch:
        data = repeat_photos(arguments.photos, Path(scratch), train=arguments.images, val=1)
        chosen = product(arguments.models, arguments.precisions, arguments.implementations)
        for model, precision, implementation in chosen:
            if (precision, implementation) == ("fp32", "tuned"):
                continue  # mixed precision is part of the tuning
            with ProcessPoolExecutor(1, context) as process:
                job = process.submit(measure, model, precision, implementation, data, arguments)
                run = runs[model, precision, implementation] = job.result()
            print(json.dumps(run), flush=True)
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(json.dumps(report | {"runs": list(runs.values())}, indent=2) + "\n")
    print_ratios({identity: run["images_per_second"] for identity, run in runs.items()})


def measure(
    model: str, precision: str, implementation: str, data: Path, arguments: argparse.Namespace
) -> Run:
    began = time.perf_counter()
    settings = {
        "amp": precision == "amp",
        "batch_size": arguments.batch_size,
        "compile": arguments.compile,
        "data_path": data,
        "train_crop_size": arguments.crop,
    }
    config = TrainConfig.of(read_config(model) | settings)
    device = find_device(arguments.device)
    with computing_on(device, deterministic=False):
        steps = getattr(training_steps, implementation)(config, device)
        next(steps)
        wait_for(device)
        startup = time.perf_counter() - began
        # The warm-up also uses up the batches that the loader had made during start-up.
        _, *rounds = (
            images_per_second(steps, device, arguments.seconds) for _ in range(1 + arguments.rounds)
        )
        steps.close()
    peak = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None
    return {
        "model": model,
        "precision": precision,
        "implementation": implementation,
        "images_per_second": round(statistics.median(rounds), 2),
        "rounds": [round(speed, 2) for speed in rounds],
        "startup_seconds": round(startup, 2),
        "peak_gpu_bytes": peak,
    }


def print_ratios(speeds: dict[tuple[str, ...], float]) -> None:
    """Every model sees as many images, so a study's time is the sum of the inverse speeds."""
    for ours, peer, theirs in COMPARISONS:
        times = {
            model: (1 / speeds[model, theirs, peer], 1 / speeds[model, ours, "padchannel"])
            for model in MODELS
            if {(model, theirs, peer), (model, ours, "padchannel")} <= speeds.keys()
        }
        if len(times) == len(MODELS):
            peers, own = zip(*times.values(), strict=True)
            times["the study"] = sum(peers), sum(own)
        if times:
            ratios = ", ".join(f"{name} {a / b:.2f}×" for name, (a, b) in times.items())
            print(f"{ours} against {peer} at {theirs}: {ratios}")


def _identity(run: Run) -> tuple[str, ...]:
    return run["model"], run["precision"], run["implementation"]


if __name__ == "__main__":
    try:
        main()
    except PadChannelError as error:
        raise SystemExit(f"error: {error}") from None
