import csv
import json
from pathlib import Path

import yaml

from padchannel.analysis.report import build_report
from padchannel.analysis.run import Options
from padchannel.config import TrainConfig
from padchannel.runs.record import DatasetRecord, LaunchRecord, RunRecord

RESULTS = Path(__file__).parents[2] / "results"
PUBLISHED = RESULTS / "paper" / "published-top1.csv"
SMALL = DatasetRecord(fingerprint="a1" * 16, classes=10, train_images=1000, val_images=200)
IMAGENET = DatasetRecord(
    fingerprint="b2" * 16, classes=1000, train_images=1_281_167, val_images=50_000
)


def write_run(
    folder, curve, *, dataset=SMALL, first_epoch=0, gpu="Test GPU", also=None, **settings
):
    """A run folder with these accuracies; finished, unless `epochs` says otherwise.

    Every epoch `also` has those metrics.
    """
    config = TrainConfig(**{"seed": 0, "epochs": first_epoch + len(curve), **settings})
    launch = LaunchRecord(
        time="", epoch=0, step=0, device=gpu, commit="c0ffee", versions={"torch": "2.11"}
    )
    record = RunRecord(dataset=dataset, first_epoch=first_epoch, launches=[launch])
    entries = [{"epoch": epoch, "val_acc1": top1} for epoch, top1 in enumerate(curve, first_epoch)]
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config.recorded()))
    (folder / "run.json").write_text(record.model_dump_json())
    (folder / "metrics.jsonl").write_text(
        "".join(json.dumps(entry | (also or {})) + "\n" for entry in entries)
    )
    return folder


def log_text(curve, *, first_epoch=0, steps=40, namespace=True, **arguments):
    """One launch of the reference script."""
    arguments = {
        "data_path": "/data/imagenet",
        "model": "resnet18",
        "epochs": first_epoch + len(curve),
        "output_dir": ".",
        "resume": "",
        **arguments,
    }
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    lines = ["Not using distributed mode", f"Namespace({listed})" if namespace else ""]
    for epoch, top1 in enumerate(curve, first_epoch):
        lines += [
            f"Epoch: [{epoch}]  [ 0/{steps}]  eta: 0:00:35  acc1: 99.0000 (99.0000)",
            f"Epoch: [{epoch}] Total time: 0:00:07",
            "Test:   [ 0/7]  eta: 0:00:29  acc1: 98.0000 (98.0000)",
            f"Test:  Acc@1 {top1:.3f} Acc@5 99.500",
        ]
    if first_epoch + len(curve) == arguments["epochs"]:
        lines.append("Training time 0:16:24")
    return "\n".join(lines) + "\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def analyse(*paths, **options):
    return build_report(paths, Options(**options))


def counted(report):
    return [run for section in report.sections for each in section.arms for run in each.runs]


def table(section, name):
    """A table's rows by their first cell."""
    (found,) = (each for each in section.tables if each.name == name)
    return {row[0]: row[1:] for row in found.rows}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
