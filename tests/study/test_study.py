"""Whole studies, in real processes."""

import os
import random
import re
import resource
import signal
import time
from collections import Counter

import pytest

from padchannel.runs.folder import find_runs
from padchannel.study.status import study_status
from tests.helpers import assert_same_run, finish, metrics, read_until, spawn

RECIPE = """
epochs: 2
batch_size: 8
lr: 0.01
train_crop_size: 32
val_resize_size: 32
val_crop_size: 32
"""
MODEL = "shufflenet_v2_x0_5"
NAMES = [
    f"{MODEL}/{variant}/seed{seed}" for seed in (0, 1) for variant in ("baseline", "pad-channel")
]


@pytest.fixture(scope="module")
def study(tmp_path_factory, colours):
    file = tmp_path_factory.mktemp("files") / "small.yaml"
    file.write_text(f"models: [{MODEL}]\nvariants: [baseline, pad-channel]\nseeds: [0, 1]{RECIPE}")
    command = ["-m", "padchannel", "study", file, "--data-path", colours, "--device", "cpu"]
    return lambda out, *flags, **options: spawn(*command, "--output-dir", out, *flags, **options)


@pytest.fixture(scope="module")
def undisturbed(study, tmp_path_factory):
    root = tmp_path_factory.mktemp("undisturbed")
    return root, finish(study(root))


def assert_same_study(root, undisturbed):
    for name in NAMES:
        assert_same_run(root / name, undisturbed[0] / name)


def test_it_goes_seed_by_seed_and_ends_with_the_tables(undisturbed):
    root, output = undisturbed
    assert re.findall(rf"Finished: .* in {root}/(\S+)", output) == NAMES
    assert "Table 1" in output.rpartition("Finished")[2]
    assert (root / "report/accuracy.csv").exists()


def test_a_run_equals_train_py_alone(undisturbed, colours, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    flags = ["--model", MODEL, "--pad-channel", "--seed", 1, "--device", "cpu"]
    files = ["--config", tmp_path / "recipe.yaml", "--data-path", colours]
    finish(spawn("train.py", *flags, *files, "--output-dir", tmp_path / "alone"))
    assert_same_run(tmp_path / "alone", undisturbed[0] / NAMES[-1])


def test_kills_and_signals_change_nothing(study, undisturbed, tmp_path):
    moments = random.Random(0)
    for kill, number, status in [
        (os.killpg, signal.SIGKILL, -9),
        (os.kill, signal.SIGKILL, -9),  # its run must not go on as an orphan
        (os.kill, signal.SIGTERM, 143),
        (os.killpg, signal.SIGINT, 130),
    ]:
        process = study(tmp_path, "--checkpoint-minutes", 0)
        read_until(process, "workers")
        time.sleep(moments.uniform(0, 0.2))
        kill(process.pid, number)
        assert "Traceback" not in finish(process, status)
        assert not any(run.busy() for run in find_runs(tmp_path))
    finish(study(tmp_path))
    assert_same_study(tmp_path, undisturbed)


def test_copies_and_devices_share_the_runs(study, undisturbed, tmp_path):
    copies = [study(tmp_path), study(tmp_path, "--devices", "cpu", "cpu")]
    assert all("Table 1" in finish(copy) for copy in copies)
    assert [len(run.record().launches) for run in find_runs(tmp_path)] == [1] * 4
    assert_same_study(tmp_path, undisturbed)


def test_a_full_disk_is_named_and_the_study_goes_on_afterwards(study, undisturbed, tmp_path):
    limit = (resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
    output = finish(study(tmp_path, preexec_fn=lambda: resource.setrlimit(*limit)), 1)
    assert "4 of 4 runs failed" in output and "free some disk space" in output
    assert "Traceback" not in output
    finish(study(tmp_path))
    assert_same_study(tmp_path, undisturbed)


def test_one_failure_does_not_stop_the_rest(study, tmp_path):
    finish(study(tmp_path, "--run", 0, "--epochs", 1))
    assert Counter(run.state for run in study_status(tmp_path).runs) == {
        "finished": 1,
        "pending": 3,
    }
    (tmp_path / NAMES[0] / "checkpoint.pth").write_text("ruined")
    output = finish(study(tmp_path, "--seeds", 0), 1)
    assert re.search(rf"1 of 2 runs failed:\n  {NAMES[0]}: .*checkpoint.pth is damaged", output)
    assert len(metrics(tmp_path / NAMES[1])) == 2


def test_a_changed_recipe_stops_the_whole_study_at_once(study, undisturbed):
    assert "lr was 0.01 and is now 0.5" in finish(study(undisturbed[0], "--lr", 0.5), 2)


def test_a_dry_run_forecasts_and_writes_nothing(study, tmp_path):
    output = finish(
        study(tmp_path / "out", "--dry-run", "--variants", "baseline", "--epochs", 10**6)
    )
    assert [name in output for name in NAMES] == [True, False, True, False]
    assert float(re.search(r"about ([\d.]+) days", output)[1]) > 0
    assert "GB more" in output
    [row] = [line.split() for line in output.splitlines() if line.startswith(f"{MODEL} ")]
    assert row[1:3] == ["2", "2000000"] and float(row[4]) > 0 and float(row[6]) > 0
    assert not (tmp_path / "out").exists()


def test_what_the_fork_server_imports_leaves_cuda_alone():
    """Otherwise no run forked from it could use a GPU."""
    script = """
import torch
calls = []
torch._C._cuda_init = torch._C._cuda_getDeviceCount = lambda: calls.append(1) or 0
import padchannel.study.tasks
assert not calls
"""
    finish(spawn("-c", script))


def test_the_demo_learns(tmp_path, device):
    only = ["--seeds", 0, "--variants", "pad-channel"]
    flags = ["--output-dir", tmp_path, "--device", device, *only]
    assert f"Device: {device}" in finish(spawn("-m", "padchannel", "demo", *flags))
    assert min(metrics(run.path)[-1]["val_acc1"] for run in find_runs(tmp_path)) > 65
