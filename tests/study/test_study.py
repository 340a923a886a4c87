"""Whole studies from the command line, and the signals that end them."""

import os
import random
import re
import signal
import time

import pytest

from padchannel.runs.folder import find_runs
from tests.helpers import assert_same_run, finish, metrics, read_until, spawn
from tests.study.helpers import MODEL, NAMES, RECIPE
from tests.study.soak import FAULTS, soak


@pytest.fixture(scope="module")
def study(study_file, colours):
    command = [
        "-m",
        "padchannel",
        "study",
        *("--plugin", "tests.study.tiny_plugin"),
        study_file,
        "--data-path",
        colours,
        "--device",
        "cpu",
    ]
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
    assert re.search(rf"Run 3 of 4: {NAMES[2]}, about \w+ left in the study", output)
    assert all(
        "not ImageNet-1K: it has 3" in " ".join(part.split()) for part in output.split("Runs: 4")
    )


def test_a_run_equals_train_py_alone(undisturbed, colours, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    flags = ["--model", MODEL, "--pad-channel", "--seed", 1, "--device", "cpu"]
    files = ["--config", tmp_path / "recipe.yaml", "--data-path", colours]
    finish(
        spawn("-m", "tests.planted", "train", *flags, *files, "--output-dir", tmp_path / "alone")
    )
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


def test_a_short_soak(tmp_path):
    soak(tmp_path, faults=len(FAULTS), seed=0)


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


@pytest.mark.cuda
def test_the_demo_learns(tmp_path):
    only = ["--seeds", 0, "--variants", "pad-channel"]
    flags = ["--output-dir", tmp_path, *only]
    assert "Device: cuda" in finish(spawn("-m", "padchannel", "demo", *flags))
    assert min(metrics(run.path)[-1]["val_acc1"] for run in find_runs(tmp_path)) > 65
