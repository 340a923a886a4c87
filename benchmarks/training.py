"""Images per second from JPEG files to updated weights, beside the reference and tuned baselines.

    python -m benchmarks.training [--photos FOLDER] [--models resnet18] [--minutes 7]

Each figure comes from a process of its own, and is the median of the rounds after a warm-up.
Figures from the same hardware and settings are merged into --out, so the work can be split.
"""

import argparse
import io
import json
import statistics
import sys
import tempfile
import time
from contextlib import closing, redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks import training_steps
from benchmarks.photos import repeat_photos
from padchannel.child import Child, OutOfTimeError
from padchannel.config import TrainConfig
from padchannel.config_files import read_config
from padchannel.data.workers import usable_cores
from padchannel.errors import PadChannelError
from padchannel.hardware.devices import computing_on, describe_device, find_device
from padchannel.training.provenance import library_versions
from padchannel.training.tuning.choice import STEPS_WORTH_TUNING, choose_form
from padchannel.training.tuning.trial import images_per_second

MODELS = ("resnet18", "resnet50", "vgg11_bn", "vgg16_bn")
PRECISIONS = ("fp32", "amp")
OURS = {"padchannel": "baseline", "padchannel+pad-channel": "pad-channel"}
IMPLEMENTATIONS = (*OURS, "reference", "tuned")
# What is timed and its precision, then the peer and its precision.
COMPARISONS = [
    ("padchannel", "amp", "reference", "fp32"),
    ("padchannel", "amp", "reference", "amp"),
    ("padchannel", "fp32", "reference", "fp32"),
    *(("padchannel", each, "tuned", each) for each in PRECISIONS),
    *(("padchannel+pad-channel", each, "padchannel", each) for each in PRECISIONS),
]
UNFINISHED = 3
_SETTINGS = ("batch_size", "crop", "compile", "skip_tuning")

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
    parser.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, help="give padchannel this flag"
    )
    parser.add_argument(
        "--skip-tuning", action="store_true", help="take channels-last, compiled and graphed"
    )
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument("--images", type=int, default=320_000, help="in an epoch")
    parser.add_argument("--seconds", type=float, default=4, help="in each round, at least")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--minutes",
        type=float,
        help=f"measure only what --out lacks, and after this long stop with status {UNFINISHED}",
    )
    return parser.parse_args()


def main() -> None:
    arguments, began = parse_arguments(), time.monotonic()
    device = find_device(arguments.device)
    kind = "gpu" if device.type == "cuda" else "cpu"
    out = arguments.out or Path(f"results/benchmarks/{kind}.json")
    report: dict[str, Any] = {
        "hardware": {"device": describe_device(device), "cores": usable_cores()},
        "versions": library_versions(device),
        "settings": {key: vars(arguments)[key] for key in _SETTINGS}
        | {"images": "photographs" if arguments.photos else "drawn"},
    }
    earlier = json.loads(out.read_text()) if out.exists() else {}
    comparable = all(earlier.get(key) == value for key, value in report.items())
    runs = {_identity(run): run for run in earlier["runs"]} if comparable else {}

    with tempfile.TemporaryDirectory() as scratch:
        data = repeat_photos(arguments.photos, Path(scratch), train=arguments.images, val=1)
        for job in product(arguments.models, arguments.precisions, arguments.implementations):
            if arguments.minutes and job in runs:
                continue
            left = arguments.minutes and max(0, began + 60 * arguments.minutes - time.monotonic())
            try:
                runs[job] = Child("__main__:measure", *job, data, arguments).result(left)
            except OutOfTimeError:
                print("Time is up. Tuning and compiled code are kept: run this again to go on.")
                sys.exit(UNFINISHED)
            print(json.dumps(runs[job]), flush=True)
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(json.dumps(report | {"runs": list(runs.values())}, indent=2) + "\n")
    print_ratios({identity: run["images_per_second"] for identity, run in runs.items()})


def measure(
    model: str, precision: str, implementation: str, data: Path, arguments: argparse.Namespace
) -> Run:
    settings = {
        "amp": precision == "amp",
        "batch_size": arguments.batch_size,
        "compile": arguments.compile,
        "data_path": data,
        "device": arguments.device,
        "epochs": 1_000_000,
        "seed": 0,
        "train_crop_size": arguments.crop,
        "val_crop_size": arguments.crop,
        "variant": OURS.get(implementation, "baseline"),
    }
    if arguments.minutes:  # so that a form which hangs gets its verdict within one part
        settings["tune_minutes"] = 0.7 * arguments.minutes
    steps_left = STEPS_WORTH_TUNING
    if arguments.skip_tuning:  # as a run does that is too short to tune
        steps_left -= 1
        settings |= {
            "channels_last": True,
            "cuda_graph": True,
            "compile": arguments.compile is not False,
        }
        settings["epochs"] = steps_left * arguments.batch_size // arguments.images - 1
    config = TrainConfig.of(read_config(model) | settings)
    device, form = find_device(arguments.device), None
    if implementation in OURS:  # as a run on all of ImageNet would
        form = str(choose_form(config, device, steps_left, [], print))
    # Either loader keeps two batches ready for each worker, so a round must be far longer.
    least = 8 * usable_cores() if device.type == "cuda" else 1
    began = time.perf_counter()
    steps = getattr(training_steps, implementation.partition("+")[0])(config, device)
    with computing_on(device, deterministic=False), closing(steps), redirect_stdout(io.StringIO()):
        next(steps)
        torch.get_device_module(device).synchronize()
        startup = time.perf_counter() - began
        _, *rounds = (
            images_per_second(steps, device, arguments.seconds, least)
            for _ in range(1 + arguments.rounds)
        )
    peak = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None
    return {
        "model": model,
        "precision": precision,
        "implementation": implementation,
        "form": form,
        "images_per_second": round(statistics.median(rounds), 2),
        "rounds": [round(speed, 2) for speed in rounds],
        "startup_seconds": round(startup, 2),
        "peak_gpu_bytes": peak,
    }


def print_ratios(speeds: dict[tuple[str, ...], float]) -> None:
    """Every model sees as many images, so a study's time is the sum of the inverse speeds."""
    for name, ours, peer, theirs in COMPARISONS:
        times = {
            model: (1 / speeds[model, theirs, peer], 1 / speeds[model, ours, name])
            for model in MODELS
            if {(model, theirs, peer), (model, ours, name)} <= speeds.keys()
        }
        if len(times) == len(MODELS):
            peers, own = zip(*times.values(), strict=True)
            times["the study"] = sum(peers), sum(own)
        if times:
            ratios = ", ".join(f"{model} {a / b:.2f}×" for model, (a, b) in times.items())
            print(f"{name} at {ours} against {peer} at {theirs}: {ratios}")


def _identity(run: Run) -> tuple[str, ...]:
    return run["model"], run["precision"], run["implementation"]


if __name__ == "__main__":
    try:
        main()
    except PadChannelError as error:
        raise SystemExit(f"error: {error}") from None
