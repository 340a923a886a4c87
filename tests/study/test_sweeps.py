"""Sweeps, and studies that grow."""

import os
import signal
import threading
from itertools import product

import torch
from hypothesis import given
from hypothesis import strategies as st

from padchannel.study.plan import _spelt, read_plan
from padchannel.study.status import study_status
from tests.analysis.helpers import read_csv
from tests.helpers import assert_same_run, wait_until
from tests.study.helpers import NAMES, STUDY


def test_each_combination_has_its_folder_and_flags_narrow_it(tmp_path):
    sweep = "sweep:\n  LR: [1e-2, 0.5]\n  amp: [no, yes]\n  train_crop_scale: [[0.5, 1]]"
    (file := tmp_path / "s.yaml").write_text(STUDY + sweep)
    plan = read_plan(file, {}, {})
    assert [group.name.partition(",train")[0] for group in plan.groups()] == [
        f"amp={amp},lr={lr}" for lr in (0.01, 0.5) for amp in ("false", "true")
    ]
    assert [run.config.seed for run in plan.runs] == [0] * 8 + [1] * 8
    assert list(read_plan(file, {"lr": "0.50"}, {}).groups()) == list(plan.groups())[2:]


@given(st.lists(st.text(min_size=1, max_size=60), min_size=2, max_size=4, unique=True))
def test_any_values_get_folders_of_their_own(values):
    names = {_spelt(value) for value in values}
    assert len(names) == len(values) and not any("/" in name or "\0" in name for name in names)


def test_a_sweep_resumes_and_each_run_equals_the_same_alone(supervise, train, tmp_path, capsys):
    (file := tmp_path / "sweep.yaml").write_text(STUDY + "sweep: {lr: [0.01, 0.1]}")
    root = tmp_path / "study"

    def interrupt():
        wait_until((root / "lr=0.1" / NAMES[0] / "metrics.jsonl").exists)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    assert [supervise("--seeds", 0, "--epochs", 4, file=file) for _ in range(2)] == [130, 0]
    assert capsys.readouterr().out.count("Across the groups") == 1
    assert [run.state for run in study_status(root).runs] == ["finished"] * 4
    rows = read_csv(root / "report/groups.csv")
    assert [row["Group and architecture"] for row in rows] == [
        f"lr={lr}: tiny{suffix}" for lr in (0.01, 0.1) for suffix in ("", "-PC")
    ]
    assert (root / "report/figure-groups.png").exists()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)  # as the study's runs have
    for lr, variant in product([0.01, 0.1], ["baseline", "pad-channel"]):
        alone = tmp_path / f"{lr}{variant}"
        train("--lr", lr, "--variant", variant, "--seed", 0, "--epochs", 4, "--output-dir", alone)
        assert_same_run(alone, root / f"lr={lr}/tiny/{variant}/seed0")
    torch.set_num_threads(threads)


def test_a_study_grows(supervise, tmp_path):
    assert supervise("--seeds", 0, "--variants", "baseline") == 0
    assert supervise("--seeds", 5, "--variants", "baseline", "reflect") == 0
    rows = read_csv(tmp_path / "study/report/accuracy.csv")
    assert [(row["variant"], row["n"]) for row in rows] == [("baseline", "2"), ("reflect", "1")]
    assert study_status(tmp_path / "study").counts["finished"] == 3


def test_the_pilot_is_the_papers_recipe_at_both_rates():
    papers = [read_plan(name, {}, {}).runs[0].config for name in ("paper", "paper-lr0.0125")]
    assert [run.config.recipe() for run in read_plan("pilot", {}, {}).runs] == [
        c.recipe() for c in papers
    ]
