"""Rebuild each report in results/ from the data beside it.

With --take, first replace our own study's data with that of a finished study and its probes.
"""

import argparse
import contextlib
import shutil
from pathlib import Path

import pandas as pd

from padchannel.analysis.formats.files import publish_report
from padchannel.analysis.report import build_report
from padchannel.analysis.scored import Scored
from padchannel.analysis.sources.folders import read_folder
from padchannel.cli.evaluate import PROBES
from padchannel.runs.folder import CONFIG, METRICS, RECORD, RunFolder, find_runs

RESULTS = Path(__file__).resolve().parents[1] / "results"
OURS = "fashion-mnist"
SCORES = "scores.parquet"
_TEST_SET = "Fashion-MNIST's test images, as in validation"


def take(study: Path, probes: Path, folder: Path) -> None:
    """Keep what the reports need: no weights, and of each prediction only whether it was right."""
    tables = {}
    for run in find_runs(study):
        name = run.path.relative_to(study).as_posix()
        table = pd.read_parquet(probes / "predictions" / f"{name}.parquet")
        tables[name] = table.filter(regex="^(class|top|survives)")
    if not tables:
        raise SystemExit(f"There are no runs in {study}.")
    shutil.rmtree(folder / "runs")
    for name in tables:
        (folder / "runs" / name).mkdir(parents=True)
        for file in (CONFIG, RECORD, METRICS):
            shutil.copy(study / name / file, folder / "runs" / name)
    scores = pd.concat(tables, names=["run"]).reset_index("run")
    scores.to_parquet(folder / SCORES, index=False, compression="zstd")


def rebuild(results: Path) -> None:
    # From inside, so that the reports name their sources by paths that hold on any machine.
    with contextlib.chdir(results):
        for study in (Path("paper"), Path(OURS)):
            publish_report(build_report([study]), study / "report")
        scored = Scored(PROBES, restrict_classes=False)
        for name, table in pd.read_parquet(Path(OURS, SCORES)).groupby("run"):
            run = read_folder(RunFolder(Path(OURS, "runs", name)), [])
            scored.add(run, table, _TEST_SET)
        scored.publish(Path(OURS, "probes"), [])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--take", nargs=2, type=Path, metavar=("STUDY", "PROBES"))
    if taken := parser.parse_args().take:
        take(taken[0], taken[1], RESULTS / OURS)
    rebuild(RESULTS)
