"""Train every run of a study, and print its tables.

Finished runs are skipped and the others are resumed, so the command is safe to run again at any
time, or in several copies at once. With --device cuda, the default, every GPU takes runs.
"""

import argparse

from padchannel.child import Child
from padchannel.cli.flags import add_settings, typed_settings
from padchannel.config import TrainConfig
from padchannel.errors import InputError, PadChannelError
from padchannel.runs.study import STUDY
from padchannel.study.folders import admit, begin
from padchannel.study.forecast import dry_run
from padchannel.study.plan import AXES, PER_RUN_ONLY, Plan, read_plan
from padchannel.study.supervisor import Supervisor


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
            help=f"only these {axis}, which may be new to the study",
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
    only = {axis: getattr(arguments, axis) for axis in AXES}
    _carry_out(read_plan(arguments.study, typed_settings(arguments), only), arguments)


def _carry_out(plan: Plan, arguments: argparse.Namespace) -> None:
    runs = plan.runs
    if runs[0].config.data_path or not arguments.dry_run:
        runs[0].config.required_data_path()
    if arguments.run is not None:
        if not 0 <= arguments.run < len(runs):
            raise InputError(f"--run is {arguments.run}. The runs are 0 to {len(runs) - 1}.")
        runs = [runs[arguments.run]]

    wanted = arguments.devices or [runs[0].config.device]
    configs = {group: [run.config for run in own] for group, own in plan.groups().items()}
    devices, datasets = Child("padchannel.study.tasks:survey", configs, wanted).result()
    for group, own in plan.groups().items():
        admit(own, plan.listed, datasets.get(group))
    if arguments.dry_run:
        for paragraph in dry_run(Plan(plan.root, runs), devices, datasets, arguments.tune):
            print(f"\n{paragraph}", flush=True)
        return
    for group, own in plan.groups().items():
        begin(own, plan.listed, datasets[group])
    failures = Supervisor(plan, runs, devices[: len(runs)]).run()

    finished = [run for run in plan.runs if run.finished()]
    try:
        # In a job array, the last task to finish reports for all.
        if finished and (arguments.run is None or len(finished) == len(plan.runs)):
            from padchannel.analysis.formats.files import publish_report
            from padchannel.analysis.report import build_report

            in_sweep = sorted(record.parent for record in plan.root.glob(f"*/{STUDY}"))
            groups = [plan.root] if (plan.root / STUDY).exists() else in_sweep
            publish_report(build_report(groups), plan.root / "report")
    except (PadChannelError, OSError) as error:
        if not failures:
            raise
        print(f"No report: {error}")
    if failures:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
        raise PadChannelError(f"{len(failures)} of {len(runs)} runs failed:{reasons}")
