"""Scoring every finished run of a study, one at a time, into the study's tables."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from padchannel.analysis.groups import select_runs
from padchannel.analysis.run import Options, Run
from padchannel.analysis.scored import Scored
from padchannel.analysis.sources.folders import read_folder
from padchannel.config import TrainConfig
from padchannel.errors import InputError
from padchannel.evaluation.command import score_lines, trained_from
from padchannel.evaluation.testbed import Extras, Testbed
from padchannel.hardware.distributed import Group
from padchannel.runs.checkpoint import Checkpoint
from padchannel.runs.folder import find_runs
from padchannel.runs.record import DatasetRecord
from padchannel.terminal import Terminal


def evaluate_study(
    root: Path, settle: Callable[[Path], tuple[TrainConfig, Checkpoint]], extras: Extras
) -> None:
    """`settle` opens a run's weights, and gives the settings with which to score them."""
    runs, left_out = _finished_runs(root)
    if not runs:
        raise InputError("\n".join([f"{root} has no finished run to score.", *left_out]))
    scored, testbed = Scored(extras.probes, extras.restrict_classes), None
    with Terminal() as terminal:
        for number, run in enumerate(runs, start=1):
            name = Path(run.source).relative_to(root).as_posix()
            try:
                config, checkpoint = settle(Path(run.source))
                _require_best(checkpoint, run, config)
            except InputError as error:
                left_out.append(f"Left out: {name}: {error}")
                continue
            testbed = testbed or Testbed(config, extras, terminal, Group())
            table = testbed.predictions(config, trained_from(config, checkpoint), name)
            scored.add(
                run, table, testbed.describe(config) + ", with moving averages" * config.model_ema
            )
            terminal.say(
                f"{number} of {len(runs)}, {name}:  {'  '.join(score_lines(table, config))}"
            )
    if testbed is None:
        raise InputError("\n".join([f"No run in {root} could be scored.", *left_out]))
    scored.publish(extras.out, left_out)


def _finished_runs(root: Path) -> tuple[list[Run], list[str]]:
    runs, notes, datasets = [], [], list[DatasetRecord]()
    for folder in find_runs(root):
        try:
            run = read_folder(folder, datasets)
        except InputError as error:
            notes.append(f"Left out: {error}")
            continue
        runs.append(replace(run, lengths=()))
    counted, left_out = select_runs(runs, Options())
    return counted, notes + [f"Left out: {each.run.source}: {each.reason}." for each in left_out]


def _require_best(checkpoint: Checkpoint, run: Run, config: TrainConfig) -> None:
    """Another epoch's weights must not stand in for the best ones unannounced."""
    if not config.model_ema and checkpoint.position != ((run.best_epoch or 0) + 1, 0):
        raise InputError(f"the weights of its best epoch, {run.best_epoch}, are gone.")
