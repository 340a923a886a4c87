"""Scoring saved weights: one set, or every finished run of a study into the study's tables."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from padchannel.analysis.groups import select_runs
from padchannel.analysis.run import Conditions, Options, Run
from padchannel.analysis.sources.folders import read_folder
from padchannel.config import TrainConfig
from padchannel.errors import InputError
from padchannel.evaluation.testbed import Extras, Testbed
from padchannel.evaluation.weights import Trained, load_weights, preset_of, rebuild
from padchannel.hardware.distributed import Group, find_group
from padchannel.runs.checkpoint import Checkpoint, load_checkpoint
from padchannel.runs.folder import find_runs, latest_checkpoint
from padchannel.runs.foreign import PRESET
from padchannel.runs.record import DatasetRecord
from padchannel.terminal import Terminal


def open_weights(source: str | Path, given: TrainConfig) -> tuple[Checkpoint, dict[str, Any]]:
    """Weights pass on the preset that they were trained for."""
    checkpoint = load_weights(source, given.model, given.model_ema)
    return checkpoint, preset_of(checkpoint)


def open_for_test_only(given: TrainConfig) -> tuple[Checkpoint, dict[str, Any]]:
    if given.resume is not None:
        checkpoint = load_checkpoint(latest_checkpoint(given.resume))
        # Here --model-ema asks for the average, so only the user gives it.
        return checkpoint, checkpoint.settings | preset_of(checkpoint) | {"model_ema": False}
    if given.weights is None:
        raise InputError("--test-only has nothing to score. Add --resume FILE or --weights NAME.")
    checkpoint, preset = open_weights(given.weights, given)
    # As when training begins, a baseline's weights may be given any variant.
    if checkpoint.settings.get("variant") == "baseline":
        del checkpoint.settings["variant"]
    return checkpoint, preset


def trained_from(config: TrainConfig, checkpoint: Checkpoint) -> Trained:
    given = config.model_dump(include={"model", "variant"}, exclude_unset=True)
    return rebuild(checkpoint, **given, averaged=config.model_ema)


def evaluate(config: TrainConfig, checkpoint: Checkpoint, extras: Extras | None = None) -> None:
    extras, group = extras or Extras(), find_group(config.world_size)
    trained, origin = trained_from(config, checkpoint), checkpoint.origin
    assumed = [f"--{key.replace('_', '-')}" for key in PRESET if key not in config.model_fields_set]
    if assumed:
        checkpoint.notes.append(
            f"The preset is assumed, as the file does not give it. Check {', '.join(assumed)}"
        )
    with Terminal(silent=not group.leads) as terminal:
        terminal.say(f"Model: {trained.name}, {trained.variant}, from {origin}")
        for note in checkpoint.notes:
            terminal.say(note)
        testbed = Testbed(config, extras, terminal, group)
        run = Run(trained.name, trained.variant, Conditions(file=origin), str(origin), best=None)
        lines = testbed.score(run, config, trained, origin.stem)
        if extras.out and group.leads:
            testbed.scored.publish(extras.out, [])
        terminal.say("\n".join(lines))


def evaluate_study(
    root: Path, settle: Callable[[Path], tuple[TrainConfig, Checkpoint]], extras: Extras
) -> None:
    """`settle` opens a run's weights, and gives the settings with which to score them."""
    runs, left_out = _finished_runs(root)
    if not runs:
        raise InputError("\n".join([f"{root} has no finished run to score.", *left_out]))
    testbed = None
    with Terminal() as terminal:
        for number, run in enumerate(runs, start=1):
            name = Path(run.source).relative_to(root).as_posix()
            try:
                config, checkpoint = settle(Path(run.source))
                # Another epoch's weights must not stand in for the best ones unannounced.
                if not config.model_ema and checkpoint.position != ((run.best_epoch or 0) + 1, 0):
                    raise InputError(f"the weights of its best epoch, {run.best_epoch}, are gone.")
            except InputError as error:
                left_out.append(f"Left out: {name}: {error}")
                continue
            testbed = testbed or Testbed(config, extras, terminal, Group())
            lines = testbed.score(run, config, trained_from(config, checkpoint), name)
            terminal.say(f"{number} of {len(runs)}, {name}:  {'  '.join(lines)}")
    if testbed is None:
        raise InputError("\n".join([f"No run in {root} could be scored.", *left_out]))
    testbed.scored.publish(extras.out, left_out)


def _finished_runs(root: Path) -> tuple[list[Run], list[str]]:
    runs, notes, datasets = [], [], list[DatasetRecord]()
    for folder in find_runs(root):
        try:
            runs.append(replace(read_folder(folder, datasets), lengths=()))
        except InputError as error:
            notes.append(f"Left out: {error}")
    counted, left_out = select_runs(runs, Options())
    return counted, notes + [f"Left out: {each.run.source}: {each.reason}." for each in left_out]
