"""Train every run of a study, and print its tables.

Finished runs are skipped and the others are resumed, so the command is safe to run again at any
time, or in several copies at once. With --device cuda, the default, every GPU takes runs.
"""

import argparse
import shutil
import textwrap
from collections.abc import Sequence
from itertools import chain

from padchannel.cli.flags import add_settings, typed_settings
from padchannel.config import TrainConfig
from padchannel.errors import InputError, PadChannelError
from padchannel.runs.record import DatasetRecord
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
        "--dry-run", action="store_true", help="give the disk and the days that each model needs"
    )
    parser.add_argument(
        "--tune",
        action="store_true",
        help="with --dry-run, first tune each step at both precisions",
    )
    left_out = {*AXES.values(), *PER_RUN_ONLY, "class_order"}
    help = {"output_dir": "the study's folder; if unset, runs/STUDY"} | (help or {})
    add_settings(parser, TrainConfig.model_fields.keys() - left_out, help)


def run(arguments: argparse.Namespace) -> None:
    from padchannel.child import Child
    from padchannel.study.launch import launch

    only = {axis: getattr(arguments, axis) for axis in AXES}
    plan = read_plan(arguments.study, typed_settings(arguments), only)
    runs = plan.runs
    if runs[0].config.data_path or not arguments.dry_run:
        runs[0].config.required_data_path()
    if arguments.run is not None:
        if not 0 <= arguments.run < len(runs):
            raise InputError(f"--run is {arguments.run}. The runs are 0 to {len(runs) - 1}.")
        runs = [runs[arguments.run]]

    wanted = arguments.devices or [runs[0].config.device]
    devices, dataset = Child(
        "padchannel.study.tasks:survey", [run.config for run in runs], wanted
    ).result()
    check_folders(plan, dataset)
    if arguments.dry_run:
        _print_forecast(Plan(plan.root, runs), devices, dataset, arguments.tune)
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


def _print_forecast(
    plan: Plan, devices: Sequence[str], dataset: DatasetRecord | None, tune: bool
) -> None:
    from padchannel.study.forecast import IMAGENET, Forecast, Forecaster, epochs_left

    def cells(forecast: Forecast | None, devices: int = 1) -> list[str]:
        if forecast is None:
            return ["-", "-"]
        days = f"{forecast.seconds(devices) / 86400:,.2f}"
        return [speed(forecast.images_per_second), days + "*" * forecast.tuning_ahead]

    def show(name: object, *figures: object) -> None:
        print(f"{name:{width}}" + "".join(f"{figure:>13}" for figure in figures), flush=True)

    print(
        "\nRuns, in the order that --run counts from 0:",
        textwrap.fill(" ".join(run.name for run in plan.runs), 100, break_on_hyphens=False),
        sep="\n",
    )
    runs = [run for run in plan.runs if not run.finished()]
    if not runs:
        print("\nAll are finished.")
        return
    forecaster, rows = Forecaster(devices, dataset or IMAGENET, tune), []
    parts = {
        run.config.model: [r for r in runs if r.config.model == run.config.model] for run in runs
    }
    for name, part in (parts | {"Total": runs}).items():
        sharing = len(devices) if part is runs else 0
        both = (cells(forecaster.forecast(part, amp), sharing or 1) for amp in (False, True))
        disk = f"{forecaster.new_bytes(part, sharing) / 1e9:,.1f}"
        rows.append([name, len(part), sum(map(epochs_left, part)), *chain(*both), disk])
    width = max(len(str(row[0])) for row in rows)
    print()
    show(
        "Model",
        "Runs",
        "Epochs left",
        "fp32 img/s",
        "fp32 days",
        "--amp img/s",
        "--amp days",
        "Disk GB",
    )
    for row in rows:
        show(*row)

    own = forecaster.forecast(runs, runs[0].config.amp)
    assert own is not None
    seconds, needed = own.seconds(len(devices)), forecaster.new_bytes(runs, len(devices))
    existing = next(folder for folder in (plan.root, *plan.root.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    print(f"\nDisk: {needed / 1e9:,.1f} GB more in {plan.root}, with {free / 1e9:,.1f} GB free")
    print(
        f"Time: about {seconds / 86400:,.1f} days ({duration(seconds)}) on {', '.join(devices)}, "
        "estimated from a few seconds of each model"
    )
    if dataset is None:
        print(
            "That is for ImageNet-1K and a loader that keeps up. --data-path times the loader too."
        )
    if any("*" in str(cell) for row in rows for cell in row):
        print("* Before tuning, which the study does as it goes. Add --tune to do that now.")
