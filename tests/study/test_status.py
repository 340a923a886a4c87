import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padchannel.config import TrainConfig
from padchannel.runs.record import DatasetRecord, LaunchRecord, Progress, RunRecord
from padchannel.runs.writer import writing
from padchannel.terminal import duration
from tests.helpers import cli

DATASET = DatasetRecord(fingerprint="f", classes=2, train_images=900, val_images=10)
LAUNCH = LaunchRecord(time="", epoch=0, step=0, device="cpu", commit=None, versions={})
TIMINGS = {"train_seconds": 90, "val_seconds": 10, "images_per_second": 10, "finished_at": 0}


def write_run(path, done=None, model="resnet18", **progress):
    record = RunRecord() if done is None else RunRecord(dataset=DATASET, launches=[LAUNCH])
    with writing(path) as folder:
        folder.describe(TrainConfig(model=model, epochs=4), record)
        scores = enumerate([50, 70, 60, 65][: done or 0])
        folder.publish([{"epoch": n, "val_acc1": top1, **TIMINGS} for n, top1 in scores], step=1)
        folder.report(Progress(**progress))


@pytest.fixture
def study(tmp_path):
    write_run(tmp_path / "a", done=4)
    write_run(tmp_path / "b", done=1, epochs_done=1.5, images_per_second=12)
    write_run(tmp_path / "c", done=3)
    write_run(tmp_path / "d", done=2, error="It diverged.")
    write_run(tmp_path / "e")
    write_run(tmp_path / "f", model="vgg11")
    (tmp_path / "loop").symlink_to(tmp_path)
    with writing(tmp_path / "b"):
        yield tmp_path


def test_json(study, capsys):
    assert cli("status", study, "--json") == 0
    status = json.loads(capsys.readouterr().out)
    keys = ("state", "epochs_done", "best_top1", "images_per_second", "seconds_left")
    assert [tuple(run[key] for key in keys) for run in status["runs"]] == [
        ("finished", 4, 70, 10, 0),
        ("running", 1.5, 50, 12, 250),
        ("stopped", 3, 70, 10, 100),
        ("failed", 2, 70, 10, 200),
        ("pending", 0, None, None, 400),
        ("pending", 0, None, None, None),
    ]
    assert (status["seconds_left"], status["untimed_runs"]) == (950, 1)


def test_table(study, capsys):
    (study / "c/run.json").write_text("{")
    assert cli("status", study) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].split() == ["b", "running", "1.5/4", "50.000", "12.0", "4m", "10s"]
    assert "run.json is damaged" in lines[-3]
    assert lines[-2] == "d failed: It diverged."
    assert lines[-1].startswith("Runs: 1 finished, 1 running, 2 failed, 2 pending.")


def test_a_folder_without_runs(tmp_path, capsys):
    assert cli("status", tmp_path) == 2
    assert "no runs" in capsys.readouterr().err


@given(st.integers(0, 10**8))
def test_durations_lose_less_than_their_last_unit(seconds):
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    parts = duration(seconds).split()
    shown = sum(int(part[:-1]) * units[part[-1]] for part in parts)
    assert 0 <= seconds - shown < units[parts[-1][-1]]
