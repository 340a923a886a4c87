"""Show how each run of a study stands, and the time left."""

import argparse
import json
from pathlib import Path

from padchannel.study.status import RunStatus, StudyStatus, study_status
from padchannel.terminal import aligned, duration, printable, speed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a study's folder, a run, or any tree of runs")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(arguments: argparse.Namespace) -> None:
    study = study_status(arguments.folder)
    if arguments.json:
        print(json.dumps(study, default=vars, indent=2))
        return
    header = ("Run", "State", "Epoch", "Best top-1", "img/s", "Left")
    print(aligned([header, *map(_row, study.runs)], text_columns=2), end="\n\n")
    for run in study.runs:
        for incident in run.incidents:
            print(printable(f"{run.name}  {incident}"))
    for run in study.runs:
        if run.error:
            print(f"{run.name} {run.state}: {run.error}")
    print(_summary(study))


def _row(run: RunStatus) -> tuple[str, ...]:
    # Rounded down, so that an unfinished run never shows all its epochs.
    done = f"{int(run.epochs_done * 10) / 10:g}"
    return (
        run.name,
        run.state,
        "-" if run.epochs is None else f"{done}/{run.epochs}",
        "-" if run.best_top1 is None else f"{run.best_top1:.3f}",
        "-" if run.images_per_second is None else speed(run.images_per_second),
        duration(run.seconds_left) if run.seconds_left else "-",
    )


def _summary(study: StudyStatus) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in study.counts.items() if count)
    sentences = [f"Runs: {counts}."]
    if study.images_per_second:
        sentences.append(f"Speed: {speed(study.images_per_second)} img/s.")
    if study.seconds_left:
        sentences.append(f"Time left: about {duration(study.seconds_left)}.")
    if study.untimed_runs:
        sentences.append(f"Not timed yet: {study.untimed_runs}.")
    return " ".join(sentences)
