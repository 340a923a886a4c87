"""What a study does about each fault, and what it refuses to mix."""

import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from padchannel.runs.folder import RunFolder
from padchannel.study import supervisor
from padchannel.study.status import study_status
from tests.analysis.helpers import analyse, counted, read_csv
from tests.helpers import ROOT, children, cli, is_alive, metrics, read_until, spawn, wait_until
from tests.study.helpers import NAMES, trainer

ONE = ["--run", 0]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def data(colours, tmp_path):
    return shutil.copytree(colours, tmp_path / "data")


def meanwhile(action, command):
    with ThreadPoolExecutor(1) as thread:
        acting = thread.submit(action)
        status = command()
        acting.result()
    return status


def on_launch(monkeypatch, number, action):
    """Do something just before the supervisor's Nth launch, from 0."""
    launches = itertools.count()
    child = supervisor.Child
    monkeypatch.setattr(
        supervisor, "Child", lambda *a: (next(launches) == number and action(), child(*a))[1]
    )


def states(root):
    return [run.state for run in study_status(root).runs]


@pytest.mark.parametrize("victim", ["worker", "trainer"])
def test_a_stall_is_shown_ended_and_resumed(supervise, root, victim):
    def freeze():
        wait_until((root / NAMES[0] / "metrics.jsonl").exists)
        pid, _ = trainer(root)
        os.kill(frozen := children(pid)[0] if victim == "worker" else pid, signal.SIGSTOP)
        wait_until(lambda: states(root)[0] == "stalled" and is_alive(frozen))
        assert study_status(root).images_per_second == 0
        wait_until(lambda: not is_alive(frozen))

    flags = [*ONE, "-j", 1, "--epochs", 25, "--stall-minutes", 0.05]
    assert meanwhile(freeze, lambda: supervise(*flags)) == 0
    [incident] = study_status(root).runs[0].incidents
    assert "Retrying in 1s: Stalled for" in incident
    log = (root / NAMES[0] / "train.log").read_text()
    assert incident.partition("  ")[2] in log and "Resuming at epoch" in log


@pytest.mark.parametrize("what", ["dataset", "study's folder"])
def test_it_waits_for_a_disk_that_has_dropped(
    supervise, data, root, tmp_path, monkeypatch, capsys, what
):
    folder = data if what == "dataset" else root

    def drop():
        folder.rename(tmp_path / "away")
        folder.mkdir()

    def announce_and_return(self, news, announce=supervisor.Supervisor._announce):
        announce(self, news)
        if news.startswith("Waiting for the"):
            (tmp_path / "away").rename(folder)  # which fails unless the mount point is still bare

    monkeypatch.setattr(supervisor.Supervisor, "_announce", announce_and_return)

    on_launch(monkeypatch, 1, drop)
    assert supervise("--data-path", data, "--seeds", 0) == 0
    assert f"Waiting for the {what}, {folder}" in capsys.readouterr().out
    assert [len(run.incidents) for run in study_status(root).runs] == [0, 1]


def test_patience_ends(supervise, data, monkeypatch, capsys):
    on_launch(monkeypatch, 0, lambda: shutil.rmtree(data))
    assert supervise("--data-path", data, "--patience-minutes", 0.02) == 1
    assert "Gave up waiting for the dataset" in capsys.readouterr().err


def test_a_full_disk_is_named_and_retried_with_growing_pauses(supervise, root, monkeypatch, capsys):
    (root / NAMES[0]).mkdir(parents=True)
    full = lambda: (root / NAMES[0] / ".checkpoint.pth.partial").symlink_to("/dev/full")  # noqa: E731
    for launch in range(3):
        on_launch(monkeypatch, launch, full)
    assert supervise(*ONE, "--patience-minutes", 0) == 1
    assert "free some disk space" in capsys.readouterr().err
    assert supervise(*ONE) == 0
    assert cli("status", root) == 0
    assert capsys.readouterr().out.count("No space left on device") == 2 + 3


def test_a_corrupt_image_is_one_stop_and_replacing_it_works(supervise, data, root, capsys):
    bad = data / "train/red/train3.jpg"
    bad.write_bytes(bad.read_bytes()[:300])
    assert supervise("--data-path", data, "--seeds", 0) == 2
    printed = capsys.readouterr()
    assert printed.err.count(str(bad)) == 1 and "Run 2 of" not in printed.out
    shutil.copy(data / "train/red/train4.jpg", bad)
    assert supervise("--data-path", data, "--seeds", 0) == 0
    assert states(root) == ["finished"] * 2


def test_divergence_is_not_retried_and_never_enters_a_mean(supervise, root, capsys):
    flags = ["--seeds", 0, "--lr", 1e30, "--lr-warmup-epochs", 1, "--lr-warmup-decay", 1e-32]
    assert [supervise(*flags), supervise(*flags)] == [1, 1]
    for run in study_status(root).runs:
        assert (run.state, run.epochs_done >= 1) == ("diverged", True)
        assert "diverged in epoch 1, at step" in run.error
        assert len(RunFolder(root / run.name).record().launches) == 1
    report = analyse(root, include_unfinished=True)
    assert not counted(report) and "diverged in epoch 1, at step" in report.notes[1]


def test_a_device_that_keeps_failing_stops_taking_runs(supervise, root, monkeypatch, capsys):
    child, broken = supervisor.Child, []
    monkeypatch.setattr(supervisor, "_FIRST_PAUSE", 0)

    def on_devices(task, config, *rest):
        if config.device == "cpu":
            return child(task, config, *rest)
        broken.append(config.output_dir)
        return child("os:_exit", 1)

    monkeypatch.setattr(supervisor, "Child", on_devices)
    start = supervisor.Supervisor.__init__
    monkeypatch.setattr(
        supervisor.Supervisor, "__init__", lambda *a: start(*a[:3], ["cuda:1", "cpu"])
    )
    assert supervise("--epochs", 8) == 0
    assert len(broken) == 3 and states(root) == ["finished"] * 4
    assert "cuda:1 keeps failing" in capsys.readouterr().out


def test_one_failure_does_not_stop_the_rest(supervise, root, capsys):
    supervise(*ONE, "--epochs", 1)
    assert Counter(states(root)) == {"finished": 1, "pending": 3}
    for file in (root / NAMES[0]).glob("*.pth"):
        file.unlink()
    assert supervise("--seeds", 0) == 1
    assert re.search(rf"1 of 2 runs failed:\n  {NAMES[0]}: .*has lost", capsys.readouterr().err)
    assert len(metrics(root / NAMES[1])) == 2


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "../../../padchannel-study.json"])
def test_a_finished_run_with_a_zeroed_file_returns_to_the_table(supervise, root, name):
    supervise("--seeds", 0)
    table = (root / "report/table1.csv").read_text()
    for file in (root / NAMES[0]).glob("*.pth"):
        file.unlink()
    (root / NAMES[0] / name).write_bytes(bytes(500))
    assert supervise("--seeds", 0) == 0
    assert (root / "report/table1.csv").read_text() == table
    assert (root / NAMES[0] / f"{name}.damaged").read_bytes() == bytes(500)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_part_with_another_recipe_is_refused_before_training(supervise, root, capsys, recorded):
    supervise("--variants", "baseline", "--seeds", 0)
    if not recorded:
        (root / "padchannel-study.json").unlink()
    assert supervise("--variants", "pad-channel", "--lr", 0.02) == 2
    assert "lr was 0.01 and is now 0.02. Restore those" in capsys.readouterr().err
    assert not (root / NAMES[1]).exists()
    assert supervise("--seeds", 0) == 0


def test_each_run_checks_the_study_as_it_starts(supervise, train, data, root, monkeypatch, capsys):
    added = data / "train/red/added.jpg"
    on_launch(monkeypatch, 1, lambda: shutil.copy(data / "train/red/train0.jpg", added))
    assert supervise("--data-path", data) == 2
    assert "and now has 3 classes, 31 + 15" in capsys.readouterr().err
    assert train("--output-dir", root / NAMES[2], "--seed", 1) == 2
    assert "lr was 0.01 and is now 0.1" in capsys.readouterr().err
    assert [(root / name / "checkpoint.pth").exists() for name in NAMES] == [True, *[False] * 3]
    added.unlink()
    assert supervise("--data-path", data, "--seeds", 0) == 0


def test_the_table_holds_its_own_runs_and_is_printed_whatever_else(supervise, root, capsys):
    supervise("--seeds", 0)
    shutil.copytree(root / NAMES[0], root / "tiny/baseline/seed7")
    config = root / "tiny/baseline/seed7/config.yaml"
    config.write_text(config.read_text().replace("seed: 0", "seed: 7"))
    (root / "mine.csv").write_text("model,variant,top1\nresnet18,baseline,70\n")
    assert supervise("--seeds", 0) == 0
    assert [row["n"] for row in read_csv(root / "report/accuracy.csv")] == ["1", "1"]
    assert "seed7" in capsys.readouterr().out and len(states(root)) == 2

    shutil.rmtree(root / "report")
    (root / "report").write_text("occupied")
    assert supervise("--seeds", 0) == 2
    assert "Table 1" in capsys.readouterr().out


def test_an_interrupted_extension_loses_nothing(supervise, root):
    supervise("--seeds", 0)
    table = (root / "report/table1.csv").read_text()

    def interrupt():
        wait_until(lambda: len(metrics(root / NAMES[0])) > 4)
        os.kill(os.getpid(), signal.SIGINT)

    assert meanwhile(interrupt, lambda: supervise("--seeds", 0, "--epochs", 2000)) == 130
    status = study_status(root)
    assert [(run.state, run.epochs) for run in status.runs] == [("stopped", 2000)] * 2
    assert status.seconds_left == sum(run.seconds_left for run in status.runs)
    assert [len(run.curve) for run in counted(analyse(root))] == [2, 2]
    assert supervise("--seeds", 0) == 0
    assert states(root) == ["finished"] * 2
    assert (root / "report/table1.csv").read_text() == table
    assert len(metrics(root / NAMES[0])) > 4


def test_runs_on_one_cpu_divide_its_threads(supervise, root):
    assert supervise("--seeds", 0, "--devices", "cpu", "cpu") == 0
    assert supervise("--run", 2) == 0
    devices = [RunFolder(root / name).record().launches[0].device for name in NAMES[:3]]
    assert [device.split(", ")[1] for device in devices] == ["1 threads)"] * 2 + ["2 threads)"]


def test_a_version_1_run_resumes_in_a_study_and_is_analysed(supervise, root):
    old = root / "tiny/pad-channel/seed0"
    shutil.copytree(ROOT / "tests/training/run-format-1", old)
    [first] = metrics(old)
    assert supervise("--seeds", 0, "--lr", 0.1, "--model-ema") == 0
    assert metrics(old)[0] == first
    assert [row["n"] for row in read_csv(root / "report/accuracy.csv")] == ["1", "1"]
    assert len({row["group"] for row in read_csv(root / "report/accuracy.csv")}) == 1


def test_waiting_for_another_process_names_it(supervise, root, monkeypatch):
    script = "import sys, pathlib; from padchannel.runs.writer import writing\n"
    script += "with writing(pathlib.Path(sys.argv[1])): print('held', flush=True); input()"
    holder, said = spawn("-c", script, root / NAMES[0], stdin=subprocess.PIPE), []
    read_until(holder, "held")
    monkeypatch.setattr(
        supervisor.Supervisor,
        "_announce",
        lambda _, news: said or (said.append(news), holder.communicate("\n")),
    )
    assert supervise(*ONE) == 0
    assert f"{NAMES[0]} (PID {holder.pid} on {socket.gethostname()})" in said[0]
