"""Scoring a whole study."""

import shutil
import signal
from itertools import product

import numpy as np
import pandas as pd
import pytest

from padchannel.analysis.statistics import seeds_and_images_test
from padchannel.data import batches
from padchannel.evaluation import testbed
from tests.analysis.helpers import read_csv
from tests.helpers import cli, metrics, stop_at


@pytest.fixture
def study(train, tmp_path):
    for seed, variant in product(range(2), ["baseline", "pad-channel"]):
        train(
            "--output-dir",
            f"study/{variant}/{seed}",
            "--seed",
            seed,
            "--variant",
            variant,
            "--epochs",
            3,
        )
    return tmp_path / "study"


@pytest.fixture
def score(study, colours):
    where = ["--checkpoint", study, "--data-path", colours, "--out", "out", "--device", "cpu"]
    return lambda *flags: cli("evaluate", *where, "-j", 0, *flags)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_its_own_validation_set_gives_its_own_table(study, score, tmp_path, capsys):
    before = contents(study)
    assert cli("analyze", study, "--out", "own") == score() == 0
    assert contents(study) == before
    assert read_csv(tmp_path / "out/table1.csv") == read_csv(tmp_path / "own/table1.csv")
    assert "The gain over seeds and images" in capsys.readouterr().out
    for run in study.glob("*/*"):
        table = pd.read_parquet(tmp_path / f"out/predictions/{run.relative_to(study)}.parquet")
        assert 100 * table.top1.mean() == pytest.approx(max(e["val_acc1"] for e in metrics(run)))
        assert list(table.top1) == list(table.prediction == table["class"])
    by_class = pd.read_csv(tmp_path / "out/classes.csv")
    assert (len(by_class), set(by_class.images)) == (6, {5})
    means = pd.read_csv(tmp_path / "out/accuracy.csv")["mean"]
    assert list(by_class.groupby("variant").top1.mean()) == pytest.approx(list(means))


def test_it_decodes_once_and_continues_only_what_is_the_same(score, colours, tmp_path, monkeypatch):
    data, decoded, predicted = shutil.copytree(colours, tmp_path / "data"), [], []
    decode, predict = batches.pixels_of, testbed.predict
    monkeypatch.setattr(batches, "pixels_of", lambda *a: decoded.append(1) or decode(*a))

    def counting(*arguments):
        predicted.append(1)
        if len(predicted) == 3:
            signal.raise_signal(signal.SIGTERM)
        return predict(*arguments)

    monkeypatch.setattr(testbed, "predict", counting)
    assert [score("--data-path", data) for _ in range(3)] == [143, 0, 0]
    assert (len(decoded), len(predicted)) == (15, 4 + 1)
    shutil.copy(data / "val/red/val0.jpg", data / "val/blue/val0.jpg")
    assert score("--data-path", data) == score("--data-path", data, "--val-crop-size", 24) == 0
    assert len(predicted) == 5 + 4 + 4


def test_probes_go_through_the_tables_beside_the_unprobed_score(score, tmp_path):
    assert score("--probe", "fake-border", "no-border", "--probe", "shift") == 0
    rows = pd.read_csv(tmp_path / "out/accuracy.csv").set_index(["group", "variant"])["mean"]
    assert len(rows) == 4 * 2
    assert rows["lr=0.1, probe=no-border", "baseline"] == rows["lr=0.1", "baseline"]
    changes = rows["lr=0.1, probe=fake-border"] - rows["lr=0.1"]
    _, padded = read_csv(tmp_path / "out/lr-0-1-probe-fake-border/probe.csv")
    assert padded["Unprobed"] == f"{rows['lr=0.1', 'pad-channel']:.3f}%"
    assert float(padded["Less baseline's"][:-1]) == pytest.approx(changes.diff().iloc[-1], abs=1e-3)
    assert "survive a shift" in (tmp_path / "out/lr-0-1-probe-shift/table1.md").read_text()


def test_runs_that_cannot_be_scored_are_named(study, score, train, tmp_path, monkeypatch):
    for file in study.glob("baseline/0/*.pth"):
        file.unlink()
    shutil.copytree(study / "baseline/1", study / "copy")
    stop_at(monkeypatch, (1, 0))
    train("--output-dir", "study/unfinished", "--seed", 5, "--epochs", 3)
    assert score() == 0
    assert [row["n"] for row in read_csv(tmp_path / "out/accuracy.csv")] == ["1", "2"]
    assert (tmp_path / "out/report.md").read_text().count("Left out") == 3


def test_a_strangers_file_is_not_replaced(score, tmp_path):
    (file := tmp_path / "out/predictions/baseline/0.parquet").parent.mkdir(parents=True)
    pd.DataFrame({"mine": [1]}).to_parquet(file)
    assert score() == 2
    assert list(pd.read_parquet(file)) == ["mine"]


@pytest.mark.parametrize(("by_seed", "by_image"), [(0, 0), (0.3, 0), (0, 2), (0.2, 1)])
def test_the_interval_over_seeds_and_images_covers_the_true_gain(by_seed, by_image):
    """Both variants are as good, but seeds differ, and so do the images that each finds hard."""
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        sides, hard = [], random.normal(size=300)
        for _ in range(2):
            ease = hard + by_image * random.normal(size=300) + by_seed * random.normal(size=(5, 1))
            scores = 100.0 * (ease + random.normal(size=(5, 300)) > 0)
            sides.append((list(scores.mean(1)), scores.sum(0), (scores**2).sum(0)))
        test = seeds_and_images_test(*sides)
        covered.append(test.low < 0 < test.high)
    assert 0.92 <= np.mean(covered) <= 0.985
