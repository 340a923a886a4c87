"""Time `analyze` on made-up results of real size: python -m benchmarks.analysis"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import yaml

from padchannel.analysis.names import BASELINE, PAD_CHANNEL, PAPER_MODELS
from padchannel.analysis.run import Options
from padchannel.analysis.sources.search import find_results
from padchannel.config import TrainConfig
from padchannel.runs.folder import METRICS
from padchannel.runs.record import IMAGENET_SIZE, DatasetRecord, RunRecord
from padchannel.runs.writer import writing
from padchannel.training.provenance import describe_costs

EPOCHS = 100
STEPS = 40_037
REPEATS = 3
# So that a line of metrics has its real length.
OTHER_METRICS = {
    **dict.fromkeys(["lr", "train_loss", "train_acc1", "val_loss", "val_acc5"], 1 / 3),
    **dict.fromkeys(["train_seconds", "val_seconds", "images_per_second", "finished_at"], 1234.567),
}


def made_up_curve(seed: int) -> list[float]:
    noise = np.random.default_rng(seed).normal(0, 0.1, EPOCHS)
    return (75 * (1 - np.exp(-np.arange(1, EPOCHS + 1) / 15)) + noise).round(3).tolist()


def write_study(root: Path, seeds: int) -> None:
    classes, train, val = IMAGENET_SIZE
    dataset = DatasetRecord(fingerprint="0", classes=classes, train_images=train, val_images=val)
    plan = product(PAPER_MODELS, (BASELINE, PAD_CHANNEL), range(seeds))
    for number, (model, variant, seed) in enumerate(plan):
        settings = {"model": model, "variant": variant, "seed": seed}
        config = TrainConfig.of(settings | {"lr": 0.00125, "epochs": EPOCHS})
        with writing(root / str(number)) as run:
            run.describe(config, RunRecord(dataset=dataset, costs=describe_costs(config, dataset)))
        with (run.path / METRICS).open("w") as metrics:
            for epoch, top1 in enumerate(made_up_curve(number)):
                print(json.dumps({"epoch": epoch, "val_acc1": top1} | OTHER_METRICS), file=metrics)


def write_log(path: Path) -> None:
    """What the reference script prints in 100 epochs of ImageNet, at its default frequency."""
    meters = (
        "eta: 0:35:00  lr: 0.00125  img/s: 1548.188982145406  loss: 0.6980 (0.6980)  acc1: 62.5000 "
        "(62.5000)  acc5: 85.5469 (85.5469)  time: 0.0206  data: 0.0002  max mem: 7376"
    )
    with path.open("w") as log:
        print(f"Namespace(data_path='imagenet', model='resnet50', epochs={EPOCHS})", file=log)
        for epoch, top1 in enumerate(made_up_curve(0)):
            for step in range(0, STEPS, 10):
                print(f"Epoch: [{epoch}]  [{step:5}/{STEPS}]  {meters}", file=log)
            print(f"Test:  Acc@1 {top1:.3f} Acc@5 90.000", file=log)


def write_summaries(root: Path, runs: int) -> None:
    for seed in range(runs):
        (folder := root / str(seed)).mkdir(parents=True)
        arguments = {"model": "resnet50", "epochs": EPOCHS, "seed": seed, "pad_channel": seed % 2}
        arguments |= {f"other_{number}": 0.5 for number in range(130)}  # as many as timm has
        (folder / "args.yaml").write_text(yaml.safe_dump(arguments))
        rows = (f"{n},2.5,1.5,{top1},90.0,0.1" for n, top1 in enumerate(made_up_curve(seed)))
        header = "epoch,train_loss,eval_loss,eval_top1,eval_top5,lr"
        (folder / "summary.csv").write_text("\n".join([header, *rows]))


def read_with_regex(path: Path) -> list[float]:
    """The peer: the short script that one would otherwise write."""
    result = re.compile(r"Test:\s+Acc@1 ([\d.]+)")
    with path.open() as log:
        return [float(match[1]) for line in log if (match := result.search(line))]


def read_with_ours(path: Path) -> list[float]:
    (run,), _ = find_results([path], Options())
    return list(run.curve.values())


def analyze(*arguments: object) -> None:
    command = [sys.executable, "-m", "padchannel", "analyze", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_log(log := scratch / "run.log")
        assert read_with_ours(log) == read_with_regex(log)
        ours, peer = seconds(read_with_ours, log), seconds(read_with_regex, log)
        print(f"Reading a log of {log.stat().st_size / 1e6:.0f} MB: {ours:.3f} s")
        print(f"  a regular expression on each line: {peer:.3f} s, {peer / ours:.1f}x as long")
        print(f"The whole command on that log, tables only: {seconds(analyze, log):.1f} s")
        for seeds in (5, 50):
            write_study(study := scratch / f"study{seeds}", seeds)
            taken = seconds(analyze, study, "--out", scratch / "report")
            print(f"The whole command on {8 * seeds} runs, full report: {taken:.1f} s")
            print(
                f"  --at-epoch 35, tables only: {seconds(analyze, study, '--at-epoch', 35):.1f} s"
            )
            write_summaries(summaries := scratch / f"timm{seeds}", 8 * seeds)
            print(
                f"  as many of timm's summaries, tables only: {seconds(analyze, summaries):.1f} s"
            )


if __name__ == "__main__":
    main()
