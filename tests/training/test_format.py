"""run-format-1 is a run stopped in mid-epoch by the first release. Never write it anew."""

import shutil
from pathlib import Path

import pandas
import pytest

from tests.helpers import cli, metrics


def test_a_version_1_run_opens_and_continues(train, colours, tmp_path, capsys):
    run = shutil.copytree(Path(__file__).with_name("run-format-1"), tmp_path / "old")
    [first_epoch] = metrics(run)
    assert cli("status", run) == 0
    assert "stopped" in capsys.readouterr().out
    assert cli("evaluate", "--checkpoint", run, "--data-path", colours, "--device", "cpu") == 0

    assert cli("train", "--resume", run, "--data-path", colours) == 0
    assert "Resuming at epoch 1, step 2" in capsys.readouterr().out
    assert metrics(run)[0] == first_epoch
    assert list(pandas.read_json(run / "metrics.jsonl", lines=True)["epoch"]) == [0, 1]

    # A change in the order of samples, the crops or dropout would show here.
    train("--output-dir", "new", "--pad-channel", "--seed", 0, "--model-ema")
    for old, new in zip(metrics(run), metrics(tmp_path / "new"), strict=True):
        assert old["train_loss"] == pytest.approx(new["train_loss"], rel=1e-3)
