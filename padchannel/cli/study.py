"""Train every run of a study, and print its tables.

Finished runs are skipped and the others are resumed, so the command is safe to run again at any
time, or in several copies at once. With --device cuda, the default, every GPU takes runs.
"""

import argparse
import shutil
from collections.abc import Sequence

from padchannel.cli.flags import add_settings, typed_settings
from padchannel.config import TrainConfig
from padchannel.errors import InputError, PadChannelError
from padchannel.study.plan import AXES, PER_RUN_ONLY, Plan, check_folders, create_folders, read_plan
from padchannel.units import duration, speed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.yaml", help="a study file, or a shipped one: paper")
    add_study_flags(parser)


def add_study_flags(parser: argparse.ArgumentParser, help: dict[str, str] | None = None) -> None:
    for axis, key in AXES.items():
        parser.add_argument(
            f"--{axis}",
            f"--{key}",
            nargs="+",
            action="extend",
            metavar=key.upper(),
            help=f"only these {axis}",
        )
    parser.add_argument(
        "--run", type=int, metavar="N", help="only the Nth run, from 0, as for a job array"
    )
    parser.add_argument(
        "--devices", nargs="+", metavar="DEVICE", help="train a run on each of these at once"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="list the runs, with the disk and time they need"
    )
    left_out = {*AXES.values(), *PER_RUN_ONLY, "class_order"}
    help = {"output_dir": "the study's folder; if unset, runs/STUDY"} | (help or {})
    add_settings(parser, TrainConfig.model_fields.keys() - left_out, help)


def run(arguments: argparse.Namespace) -> None:
    from padchannel.study.child import Child
    from padchannel.study.launch import launch

    only = {axis: getattr(arguments, axis) for axis in AXES}
    plan = read_plan(arguments.study, typed_settings(arguments), only)
    runs = plan.runs
    runs[0].config.required_data_path()
    if arguments.run is not None:
        if not 0 <= arguments.run < len(runs):
            raise InputError(f"--run is {arguments.run}. The runs are 0 to {len(runs) - 1}.")
        runs = [runs[arguments.run]]

    wanted = arguments.devices or [runs[0].config.device]
    devices, dataset = Child("survey", [run.config for run in runs], wanted).result()
    check_folders(plan, dataset)
    if arguments.dry_run:
        _print_forecast(Plan(plan.root, runs), devices)
        return
    create_folders(plan)
    failures = launch(runs, devices[: len(runs)])

    finished = [run for run in plan.runs if run.finished()]
    try:
        # In a job array, the last task to finish reports for all.
        if finished and (arguments.run is None or len(finished) == len(plan.runs)):
            from padchannel.cli.analyze import report

            report([plan.root], out=plan.root / "report")
    except (PadChannelError, OSError) as error:
        if not failures:
            raise
        print(f"No tables: {error}")
    if failures:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
        raise PadChannelError(f"{len(failures)} of {len(runs)} runs failed:{reasons}")


def _print_forecast(plan: Plan, devices: Sequence[str]) -> None:
    from padchannel.study.forecast import forecast, total_bytes, total_seconds

    width = max(len(run.name) for run in plan.runs)
    print(f"\n{'Run':{width}}  Epochs left    img/s      Time      Disk")
    forecasts = []
    for run in forecast(plan.runs, devices):
        forecasts.append(run)
        if run.images_per_second is None:
            print(f"{run.name:{width}}  {'finished':>11}")
            continue
        print(
            f"{run.name:{width}}  {run.epochs_left:11}  {speed(run.images_per_second):>7}  "
            f"{duration(run.seconds):>8}  {run.new_bytes / 1e9:5.2f} GB",
            flush=True,
        )
    seconds, needed = total_seconds(forecasts, len(devices)), total_bytes(forecasts, len(devices))
    existing = next(folder for folder in (plan.root, *plan.root.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    print(f"\nDisk: {needed / 1e9:,.1f} GB more in {plan.root}, with {free / 1e9:,.1f} GB free")
    print(
        f"Time: about {seconds / 86400:,.1f} days ({duration(seconds)}) on {', '.join(devices)}, "
        "estimated from a few seconds of each model"
    )
