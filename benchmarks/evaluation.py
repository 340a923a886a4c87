"""Score a study of made-up ResNet18 runs, beside the loop of timm's validate.py.

    python -m benchmarks.evaluation PHOTOS [--runs 10] [--device cpu]

Each contender has a process of its own, whose imports are not timed, and an empty cache.
"""

import argparse
import io
import os
import resource
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import timm.data
import timm.utils
import torch

from padchannel.child import Child
from padchannel.cli.main import main as command
from padchannel.config import TrainConfig
from padchannel.data.dataset import open_split
from padchannel.data.index.classes import imagenet_classes
from padchannel.data.workers import usable_cores
from padchannel.nn.models import build_model
from padchannel.runs.checkpoint import Checkpoint
from padchannel.runs.record import DatasetRecord, RunRecord
from padchannel.runs.writer import writing


def write_study(root: Path, runs: int) -> None:
    dataset = DatasetRecord(fingerprint="0", classes=1000, train_images=1, val_images=1)
    history = [{"epoch": 0, "val_acc1": 0, "finished_at": 0}]
    for seed in range(runs):
        config, weights = TrainConfig(seed=seed, epochs=1), build_model("resnet18").state_dict()
        saved = Checkpoint(weights, settings=config.recorded(), classes=list(imagenet_classes()))
        with writing(root / str(seed)) as folder:
            folder.describe(config, RunRecord(dataset=dataset))
            folder.commit(replace(saved, position=(1, 0), history=history))
        torch.save(weights, root / str(seed) / "bare.pth")


def ours(study: Path, photos: Path, device: str) -> None:
    where = ["--checkpoint", study, "--data-path", photos, "--out", study / "scores"]
    with redirect_stdout(io.StringIO()):
        assert command(["evaluate", *map(str, where), "--device", device]) == 0


@torch.inference_mode()
def timms(study: Path, photos: Path, device: str) -> None:
    """What validate.py does for each checkpoint of a folder, with our preset and batch size."""
    for file in sorted(study.glob("*/bare.pth")):
        model = timm.create_model("resnet18", checkpoint_path=str(file)).to(device).eval()
        images = timm.data.create_dataset("", str(photos))
        options: dict[str, Any] = {"num_workers": usable_cores(), "device": torch.device(device)}
        for batch, labels in timm.data.create_loader(images, (3, 224, 224), 32, **options):
            logits = model(batch)
            for value in (
                torch.nn.functional.cross_entropy(logits, labels),
                *timm.utils.accuracy(logits, labels, (1, 5)),
            ):
                value.item()


@torch.no_grad()
def arithmetic(study: Path, photos: Path, device: str) -> None:
    """The networks alone, in the layout that we use, on images that are already there."""
    layout: Any = {"device": device, "memory_format": torch.channels_last}
    model = build_model("resnet18").eval().to(**layout)
    batch, images = torch.randn(32, 3, 224, 224).to(**layout), len(open_split(photos, "val"))
    for _ in study.glob("*/bare.pth"):
        for start in range(0, images, 32):
            model(batch[: images - start]).sum().item()


def measure(name: str, study: Path, photos: Path, device: str) -> tuple[float, float]:
    os.environ["PADCHANNEL_CACHE"] = str(study / ".cache")
    began = time.perf_counter()
    globals()[name](study, photos, device)
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="folders named by WordNet id")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--contenders", nargs="+", default=["timms", "ours", "arithmetic"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_study(study := Path(scratch), arguments.runs)
        for name in arguments.contenders:
            seconds, peak = Child(
                "__main__:measure", name, study, arguments.photos, arguments.device
            ).result()
            print(f"{name:12}{seconds:7.1f} s{peak:8,.0f} MB at peak", flush=True)


if __name__ == "__main__":
    main()
