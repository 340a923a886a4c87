"""What a report gives a reader who would repeat the runs."""

import os
import subprocess

import pytest

from padchannel.config import Recipe
from padchannel.runs.folder import find_runs
from tests.analysis.helpers import analyse, log_text, read_csv, write, write_run
from tests.helpers import assert_same_run, cli


def commands_given(lines, folder):
    """The arguments that a real shell passes to padchannel, for each call."""
    script = 'padchannel() { printf "%s\\0" "$@"; echo; }\n' + "\n".join(lines)
    shell = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, check=True)
    return [line.split("\0")[:-1] for line in os.fsdecode(shell.stdout).splitlines()]


def test_the_commands_train_the_same_runs(train, colours, tmp_path):
    write(tmp_path / "two.txt", "red\nblue")
    flags = ["--lr", 0.02, "--train-crop-scale", 0.5, 1, "--model-ema", "--classes", "two.txt"]
    for seed, variant in [(3, "baseline"), (7, "baseline"), (3, "pad-channel")]:
        train(*flags, "--seed", seed, "--variant", variant, "--output-dir", f"a/{variant}/{seed}")
    lines = analyse(tmp_path / "a").sections[0].commands
    *training, analysing = commands_given([f"DATA={colours}", *lines[1:]], tmp_path)
    assert [cli(*command, "--device", "cpu", "-j", 0) for command in training] == [0] * 3
    for ours, first in zip(find_runs(tmp_path / "runs"), find_runs(tmp_path / "a"), strict=True):
        assert not ours.config().changes_since(first.config())
        assert_same_run(ours.path, first.path)
    assert analysing[:2] == ["analyze", "runs/lr-0-02"]


@pytest.mark.parametrize("text", ["a b'; touch hit; '", "$(touch hit)", '"`touch hit`'])
def test_a_users_text_stays_one_word(tmp_path, text):
    write_run(tmp_path / "run", [50], weights=text)
    write(tmp_path / "run.log", log_text([50], model=text))
    ours, logged = (
        commands_given(each.commands, tmp_path)[0] for each in analyse(tmp_path).sections
    )
    assert ours[ours.index("--weights") + 1] == logged[logged.index("--model") + 1] == text
    assert not (tmp_path / "hit").exists()


def test_a_forks_own_arguments_get_no_commands(tmp_path):
    (section,) = analyse(write(tmp_path / "run.log", log_text([50], temperature=2))).sections
    assert not section.commands and "temperature=2" in section.facts["Recipe"]


def test_every_format_has_it_all(tmp_path, capsys):
    also = {"val_acc5": 91.5, "train_seconds": 3000, "val_seconds": 600, "train_loss": 1.5}
    for seed in range(2):
        gpu = f"cuda:{seed} (RTX 4090)"
        write_run(tmp_path / str(seed), [40, 50, 60], seed=seed, gpu=gpu, also=also, amp=True)
    out = tmp_path / "out"
    assert cli("analyze", tmp_path, "--out", out) == 0
    facts = {row["item"]: row["value"] for row in read_csv(out / "repeat.csv")}
    assert [pair.split("=")[0] for pair in facts["Recipe"].split(", ") if "=" in pair] == list(
        Recipe.model_fields
    )
    assert facts["GPU hours"].startswith("6.00,") and "--amp" in facts["Commands"]
    files = [(out / f"report.{kind}").read_text(encoding="utf-8") for kind in ("md", "tex", "html")]
    for text in [capsys.readouterr().out, *files]:
        text = " ".join(text.split())
        for words in (
            "RTX 4090 in 2 run",
            "torch 2.11",
            "GPU hours: 6.00",
            "momentum=0.9",
            "91.500",
        ):
            assert words in text
        assert "for s in 0 1; do train resnet18 baseline" in text
    assert all("Loss of ResNet18" in text for text in files)
    assert (out / "loss-resnet18.pdf").exists()
