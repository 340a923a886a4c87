"""Scoring saved weights, for `evaluate` and for `train --test-only`."""

from pathlib import Path
from typing import Any

import pandas as pd

from padchannel.analysis.run import Conditions, Run
from padchannel.analysis.scored import Scored
from padchannel.config import TrainConfig
from padchannel.errors import InputError
from padchannel.evaluation.scoring import Scores
from padchannel.evaluation.testbed import Extras, Testbed
from padchannel.evaluation.weights import Trained, load_weights, preset_of, rebuild
from padchannel.hardware.distributed import find_group
from padchannel.runs.checkpoint import Checkpoint, load_checkpoint
from padchannel.runs.folder import latest_checkpoint
from padchannel.runs.foreign import PRESET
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


def evaluate(config: TrainConfig, checkpoint: Checkpoint, extras: Extras | None = None) -> Scores:
    extras = extras or Extras()
    group = find_group(config.world_size)
    trained = trained_from(config, checkpoint)
    with Terminal(silent=not group.leads) as terminal:
        terminal.say(f"Model: {trained.name}, {trained.variant}, from {checkpoint.origin}")
        if assumed := [
            f"--{key.replace('_', '-')}" for key in PRESET if key not in config.model_fields_set
        ]:
            checkpoint.notes.append(
                f"The preset is assumed, as the file does not give it. Check {', '.join(assumed)}"
            )
        for note in checkpoint.notes:
            terminal.say(note)
        testbed = Testbed(config, extras, terminal, group)
        table = testbed.predictions(config, trained, checkpoint.origin.stem)
        if extras.out and group.leads:
            scored = Scored(extras.probes, extras.restrict_classes)
            origin = checkpoint.origin
            run = Run(
                trained.name, trained.variant, Conditions(file=origin), str(origin), best=None
            )
            scored.add(run, table, testbed.describe(config))
            scored.publish(extras.out, [])
        for line in score_lines(table, config):
            terminal.say(line)
    return Scores(table.loss.mean(), 100 * table.top1.mean(), 100 * table.top5.mean())


def score_lines(table: pd.DataFrame, config: TrainConfig) -> list[str]:
    """The last is the reference script's."""

    def accuracy(suffix: str) -> str:
        return " ".join(f"Acc@{k} {100 * table[f'top{k}{suffix}'].mean():.3f}" for k in (1, 5))

    titles = {
        "_restricted": f"Only the set's {table['class'].nunique():,} classes competing",
        "_no_border": "Probe no-border",
        "_fake_border": "Probe fake-border",
    }
    lines = [
        f"{title}: {accuracy(suffix)}"
        for suffix, title in titles.items()
        if f"top1{suffix}" in table
    ]
    if "survives_shift" in table:
        lines.append(
            f"Probe shift: {100 * table.survives_shift.mean():.3f}% of predictions survive"
        )
    if "top1_restricted" in table:
        lines.append(f"All {len(table['class'].cat.categories):,} outputs competing:")
    return [*lines, f"Test: {'EMA' if config.model_ema else ''} {accuracy('')}"]
