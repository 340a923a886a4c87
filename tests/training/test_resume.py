"""However a run is interrupted, it ends as an undisturbed one does."""

import errno
import itertools
import math
import os
import resource
import shlex
import shutil
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from padchannel.errors import DamagedError
from padchannel.runs.checkpoint import load_checkpoint
from padchannel.runs.folder import RunFolder
from padchannel.training import loop
from padchannel.training.step import Learner
from tests.helpers import (
    SMALL_IMAGES,
    assert_same_run,
    before_step,
    cli,
    finish,
    flip_a_bit,
    load,
    make_dataset,
    metrics,
    read_until,
    ruin_weights,
    spawn,
    stop_at,
)

EVERYTHING = shlex.split(
    "--seed 5 --epochs 3 --lr-step-size 1 --mixup-alpha 0.4 --cutmix-alpha 1 --random-erase 0.5 "
    "--auto-augment ta_wide --model-ema --model-ema-steps 3 --model-ema-decay 0.99"
)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("position", [(0, 0), (1, 1), (1, 3), (2, 3)])
@pytest.mark.parametrize("flags", ["--opt sgd", "--opt adamw --amp", "--opt rmsprop"])
def test_a_signal_saves_the_step_it_came_in(train, tmp_path, monkeypatch, position, flags):
    flags = [*EVERYTHING, *flags.split(), "--lr", 0.01]
    train(*flags, "--output-dir", "whole")
    stop_at(monkeypatch, position)
    assert train(*flags, "--output-dir", "run") == 143
    assert load(tmp_path / "run")["position"] == (position[0], position[1] + 1)
    assert train(*flags, "--output-dir", "run", "-j", 2) == 0
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["resnet18", "narrow_vgg"])
@pytest.mark.parametrize("precision", ["--no-amp", "--amp"])
def test_resume_is_bit_identical_on_a_gpu(
    colours, tiny_model, tmp_path, monkeypatch, model, precision
):
    command = ["train", "--model", model, "--data-path", colours, "--pad-channel", precision]
    command += ["--seed", 0, "--epochs", 1, "-b", 8, "--use-deterministic-algorithms", "-j", 0]
    command += ["--lr", 0.001, "--train-crop-size", 56, "--val-crop-size", 56]
    assert cli(*command, "--output-dir", tmp_path / "whole") == 0
    stop_at(monkeypatch, (0, 1))
    assert cli(*command, "--output-dir", tmp_path / "run") == 143
    assert cli(*command, "--output-dir", tmp_path / "run", "-j", 1) == 0
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_signal_during_validation_keeps_the_epochs_training(train, tmp_path, monkeypatch):
    train(*EVERYTHING, "--output-dir", "whole")
    with monkeypatch.context() as patch:
        score = loop.score
        patch.setattr(loop, "score", lambda *a: signal.raise_signal(2) or score(*a))
        assert train(*EVERYTHING, "--output-dir", "run") == 130
    assert load(tmp_path / "run")["position"] == (0, 4)
    train(*EVERYTHING, "--output-dir", "run")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_real_signals_and_a_second_process(tmp_path):
    """MobileNetV3 has dropout. Each launch has another number of workers."""
    data = make_dataset(tmp_path / "data", train=40)
    command = ["train.py", "--model", "mobilenet_v3_small", "--pad-channel", "--data-path", data]
    command += ["--device", "cpu", "--seed", 0, "--epochs", 2, "-b", 8, "--lr", 0.01]
    command += [*SMALL_IMAGES, "--print-freq", 1, "--output-dir"]
    run = tmp_path / "run"
    whole = spawn(*command, tmp_path / "whole", "-j", 0)

    first = spawn(*command, run, "-j", 1)
    read_until(first, "step 3/15")
    first.send_signal(signal.SIGSTOP)
    assert cli("train", *command[1:], run) == 2  # it is locked
    os.killpg(first.pid, signal.SIGTERM)
    first.send_signal(signal.SIGCONT)
    assert "Traceback" not in finish(first, 143)
    assert 3 <= load(run)["position"][1] < 15

    second = spawn(*command, run, "-j", 2, "--checkpoint-minutes", 0)
    read_until(second, "Epoch 1  step 3/15")
    second.kill()
    finish(second, -9)  # which would hang if a worker outlived it
    assert load(run)["position"] > (1, 0)

    finish(spawn(*command, run, "-j", 3))
    finish(whole)
    assert_same_run(run, tmp_path / "whole")


def test_a_kill_before_any_rename_loses_nothing(train, tmp_path, monkeypatch):
    flags = ["--seed", 2, "--epochs", 3, "--lr", 0.15]
    train(*flags, "--output-dir", "whole")
    rename = Path.replace
    for fatal in itertools.count():
        run, calls = tmp_path / f"run{fatal}", itertools.count()

        def replace(self, target, fatal=fatal, calls=calls):
            if target.name != "progress.json" and next(calls) == fatal:  # which is only news
                raise Killed
            return rename(self, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            try:
                train(*flags, "--output-dir", run)
                break
            except Killed:
                pass
        assert train(*flags, "--output-dir", run) == 0
        assert_same_run(run, tmp_path / "whole")
        points = EventAccumulator(str(run), purge_orphaned_data=False).Reload().Scalars("lr")
        assert [point.step for point in points] == [0, 1, 2]
    assert fatal >= 9


def test_a_full_disk_keeps_the_last_checkpoint(train, tmp_path, monkeypatch, capsys):
    train(*EVERYTHING, "--output-dir", "whole")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(_):
        while not (tmp_path / "run/metrics.jsonl").exists():  # the first epoch is being written
            time.sleep(0.01)
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))

    before_step(monkeypatch, (1, 0), fill_disk)
    try:
        assert train(*EVERYTHING, "--output-dir", "run") == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    message = capsys.readouterr().err
    assert "checkpoint.pth" in message and "free some disk space" in message
    assert load(tmp_path / "run")["position"] == (1, 0)
    assert not list(tmp_path.glob("run/*.partial"))
    train(*EVERYTHING, "--output-dir", "run")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("position", [(1, 0), (1, 3)])
@pytest.mark.parametrize("ruined", ["lr", "weights"])
def test_divergence_keeps_the_last_good_checkpoint(
    train, tmp_path, monkeypatch, capsys, device, position, ruined
):
    def ruin(learner):
        if ruined == "lr":  # this step's loss is still finite
            learner.optimizer.param_groups[0]["lr"] = float("inf")
        else:
            learner.model.fc.weight.data.fill_(float("nan"))

    before_step(monkeypatch, position, ruin)
    assert train("--output-dir", "run", "--device", device, "--checkpoint-minutes", 0) == 1
    assert f"diverged in epoch 1, at step {position[1]}:" in capsys.readouterr().err
    saved = load(tmp_path / "run")
    assert saved["position"] == position
    assert all(tensor.isfinite().all() for tensor in saved["model"].values())
    assert "diverged" in RunFolder(tmp_path / "run").progress().error


def test_training_goes_on_while_a_checkpoint_is_written(train, tmp_path, monkeypatch):
    """The first epoch's write is held back until the second epoch has changed the weights."""
    train(*EVERYTHING, "--output-dir", "whole")
    stepped, save, written = threading.Event(), torch.save, []

    def slow_save(entries, file):
        assert stepped.wait(30)
        written.append(entries["model"]["fc.weight"].clone())
        save(entries, file)

    at_epoch_end = []
    before_step(monkeypatch, (1, 0), lambda it: at_epoch_end.append(it.model.fc.weight.clone()))
    before_step(monkeypatch, (1, 2), lambda _: stepped.set())
    monkeypatch.setattr(torch, "save", slow_save)
    assert train(*EVERYTHING, "--output-dir", "run") == 0
    assert torch.equal(written[0], at_epoch_end[0])
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("failing", range(5))
def test_no_writes_error_is_lost(train, monkeypatch, capsys, failing):
    save, calls = torch.save, itertools.count()

    def save_or_fail(*arguments):
        if next(calls) == failing:
            raise OSError(errno.EIO, "Input/output error")
        save(*arguments)

    monkeypatch.setattr(torch, "save", save_or_fail)
    assert train("--epochs", 1, "--checkpoint-minutes", 0) == 1
    assert "checkpoint.pth: Input/output error" in capsys.readouterr().err


def test_resume_takes_its_settings_from_the_checkpoint(train, tmp_path, monkeypatch):
    train(*EVERYTHING, "--output-dir", "whole")
    stop_at(monkeypatch, (2, 1))
    train(*EVERYTHING, "--output-dir", "run")
    assert cli("train", "--resume", "run/checkpoint.pth", "--output-dir", "elsewhere") == 0
    assert cli("train", "--resume", "run") == 0
    assert_same_run(tmp_path / "elsewhere", tmp_path / "whole")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_resume_never_rewinds(train, tmp_path, monkeypatch, capsys):
    train("--output-dir", "run", "--epochs", 1)
    (tmp_path / "run/old.pth").write_bytes((tmp_path / "run/checkpoint.pth").read_bytes())
    stop_at(monkeypatch, (2, 1))
    train("--output-dir", "run", "--epochs", 4)
    assert cli("train", "--resume", "run/old.pth") == 0
    assert "Resuming at epoch 2, step 2" in capsys.readouterr().out
    assert len(metrics(tmp_path / "run")) == 4


def test_resume_does_not_replace_another_run(train, capsys):
    train("--output-dir", "a", "--seed", 1, "--epochs", 3)
    train("--output-dir", "b", "--seed", 2)
    assert cli("train", "--resume", "a", "--output-dir", "b") == 2
    assert "seed was 2 and is now 1" in capsys.readouterr().err


@pytest.mark.parametrize("by_resume", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        "cut checkpoint.pth",
        "flipped checkpoint.pth",
        "zeroed config.yaml",
        "zeroed run.json",
        "emptied config.yaml run.json",
        "zeroed checkpoint.pth config.yaml run.json metrics.jsonl progress.json",
    ],
)
def test_damaged_files_are_set_aside_and_rebuilt(train, tmp_path, monkeypatch, damage, by_resume):
    flags, (kind, *names) = ["--seed", 0, "--epochs", 3], damage.split()
    train("--output-dir", "whole", *flags)
    stop_at(monkeypatch, (2, 1))
    train("--output-dir", "run", *flags)
    for file in (tmp_path / "run" / name for name in names):
        content = file.read_bytes()
        if kind == "flipped":
            ruin_weights(file)
        else:
            file.write_bytes(
                {"cut": content[:-99], "zeroed": bytes(len(content)), "emptied": b""}[kind]
            )
    damaged = {name: (tmp_path / "run" / name).read_bytes() for name in names[:4]}
    assert (
        cli("train", "--resume", "run") if by_resume else train("--output-dir", "run", *flags)
    ) == 0
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    for name, content in damaged.items():
        assert (tmp_path / f"run/{name}.damaged").read_bytes() == content
        assert f"{name} was damaged" in (tmp_path / "run/train.log").read_text()
    assert len(RunFolder(tmp_path / "run").incidents()) == len(damaged)


def test_a_run_with_no_sound_checkpoint_begins_again(train, tmp_path):
    train("--output-dir", "whole", "--seed", 0, "--epochs", 3)
    train("--output-dir", "run", "--seed", 0)
    for file in tmp_path.glob("run/*.pth"):
        ruin_weights(file)
    assert train("--output-dir", "run", "--epochs", 3) == 0
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@given(st.floats(0, 0.9999))
def test_no_flipped_bit_changes_a_checkpoint_unnoticed(tmp_path_factory, at):
    original = Path(__file__).with_name("run-format-1") / "checkpoint.pth"
    file = Path(shutil.copy(original, tmp_path_factory.getbasetemp() / "flipped.pth"))
    flip_a_bit(file, at)
    with suppress(DamagedError):
        ours, theirs = load_checkpoint(file), load_checkpoint(original)
        torch.testing.assert_close(ours.model, theirs.model, rtol=0, atol=0)
        assert (ours.settings, ours.history) == (theirs.settings, theirs.history)


def overflow_in(monkeypatch, positions):
    """The first layer's output is infinite in those steps, ahead of its batch norm."""
    original = Learner.step

    def step(learner, images, labels, *now):
        images = images.float() * 1e9 if now in positions else images
        original(learner, images, labels, *now)

    monkeypatch.setattr(Learner, "step", step)


def test_mixed_precision_goes_on_after_a_loss_that_is_not_finite(
    train, tmp_path, monkeypatch, device
):
    flags = ["--model", "narrow_vgg", "--amp", "--seed", 0, "--lr", 0.01, "--device", device]
    flags += ["--print-freq", 1, "--use-deterministic-algorithms", "--train-crop-size", 56]
    overflow_in(monkeypatch, [(0, 1)])
    assert train(*flags, "--output-dir", "whole") == 0
    assert all(math.isfinite(value) for e in metrics(tmp_path / "whole") for value in e.values())
    stop_at(monkeypatch, (0, 1))
    assert [train(*flags, "--output-dir", "run") for _ in range(2)] == [143, 0]
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_mixed_precision_stops_when_no_loss_is_finite(train, monkeypatch, capsys):
    overflow_in(monkeypatch, [(0, step) for step in range(1, 30)])
    assert train("--model", "narrow_vgg", "--amp", "-b", 1) == 1
    assert "diverged in epoch 0, at step 1:" in capsys.readouterr().err


def test_damaged_metrics_are_rebuilt(train, tmp_path):
    train("--output-dir", "run")
    expected = metrics(tmp_path / "run")
    (tmp_path / "run/metrics.jsonl").write_text('{"epoch": 0, "val_a')
    assert train("--output-dir", "run") == 0
    assert metrics(tmp_path / "run") == expected
