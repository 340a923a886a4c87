"""Users' own models and variants, and timm's."""

import sys

import pytest
import torch

from padchannel import registry
from padchannel.evaluation.weights import load_weights, preset_of, rebuild
from padchannel.runs.checkpoint import load_checkpoint
from tests.analysis.helpers import read_csv
from tests.helpers import ROOT, cli, finish, spawn

EXAMPLE = (ROOT / "docs/plugins.md").read_text().split("```python\n")[1].split("```")[0]


@pytest.fixture(autouse=True)
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(EXAMPLE)
    yield tmp_path / "mine.py"
    forget_plugins()


def forget_plugins():
    registry.plugins.clear()
    registry.models.clear()
    registry._variants.pop("circular", None)


def test_from_a_wheel_a_study_of_them_runs_to_its_tables(colours, tmp_path):
    assert len(EXAMPLE.splitlines()) < 30
    pip = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    finish(spawn("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path))
    finish(spawn(*pip, "--target", tmp_path / "site", *tmp_path.glob("*.whl")))
    study = [
        "study",
        "demo",
        "--models",
        "small_net",
        "timm/test_resnet",
        "--variants",
        "baseline",
        "circular",
    ]
    study += ["--seeds", 0, "--epochs", 1, "-b", 10, "--train-crop-size", 64, "--val-crop-size", 64]
    evaluate = ["evaluate", "--checkpoint", "runs/demo", "--out", "scores"]
    shared = ["--plugin", "mine.py", "--data-path", colours, "--device", "cpu"]
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in finish(spawn("-c", "import padchannel; print(padchannel)", **outside))
    for command in (study, evaluate):
        assert "Table 1" in finish(spawn("-m", "padchannel", *command, *shared, **outside))
    trained = read_csv(tmp_path / "runs/demo/report/table1.csv")
    assert len(trained) == 4 and trained == read_csv(tmp_path / "scores/table1.csv")
    assert len(read_csv(tmp_path / "runs/demo/report/table2.csv")) == 2


def test_only_the_flag_runs_it_and_a_change_is_noted(train, plugin, colours, tmp_path, capsys):
    flags = ["--model", "small_net", "--variant", "circular", "--output-dir", "run"]
    assert train(*flags, "--plugin", "mine.py") == 0
    forget_plugins()
    plugin.write_text(EXAMPLE + "open('it ran', 'w').close()")
    where = ["--data-path", colours, "--device", "cpu"]
    for command in (
        ["train", "--resume", "run"],
        ["train", "--config", "run/config.yaml"],
        ["tune", "--config", "run/config.yaml"],
        ["evaluate", "--checkpoint", "run", *where],
        ["export", "run", "out.safetensors"],
        ["inspect", "run"],
    ):
        assert cli(*command) == 2
        assert f"add --plugin {plugin}" in capsys.readouterr().err
    assert cli("status", "run") == cli("analyze", "run") == 0
    assert "small_net-circular" in capsys.readouterr().out
    assert not (tmp_path / "it ran").exists()

    assert cli("train", "--resume", "run", "--epochs", 3, "--plugin", plugin) == 0
    assert cli("inspect", "run", "--plugin", plugin) == cli("analyze", "run") == 0
    printed = capsys.readouterr().out
    assert "The plugin has changed" in printed and "differ in software: plugin" in printed


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("import nothing_at_all", "", "mine.py line 1: ModuleNotFoundError"),
        ("def (", "", "SyntaxError"),
        ("raise SystemExit", "", "cannot be loaded"),
        (EXAMPLE.replace('("small_net")', ""), "", "Give a name"),
        (EXAMPLE.replace('variant("circular', 'variant("reflect'), "", "'reflect' is taken"),
        (EXAMPLE.replace('"small_net"', '"resnet18"'), "--model resnet18", "Rename it"),
        (
            EXAMPLE.replace("net(num_classes)", "net()"),
            "--model small_net",
            "must take num_classes",
        ),
        (
            EXAMPLE.replace("(survey, zero_init)", "(model)"),
            "--variant circular",
            "must take a survey",
        ),
        (EXAMPLE, "--variant circle", "Did you mean 'circular'"),
        (EXAMPLE, "--plugin missing.py", "No such file"),
        (EXAMPLE, "--model timm/resnet_18", "Did you mean 'resnet18'"),
        (EXAMPLE, "--model timm/resnet18 --weights a9_in1k", "or one of resnet18."),
    ],
    ids=lambda value: value[-20:],
)
def test_faults_are_named_before_any_folder_is_made(
    train, plugin, tmp_path, capsys, text, flags, message
):
    plugin.write_text(text)
    assert train("--plugin", "mine.py", *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert "--weights" in flags or not (tmp_path / "runs").exists()


def test_without_timm(train, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert train("--model", "timm/resnet18") == 2
    assert "pip install timm" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_timms_pretrained_weights_come_with_their_preset(published_resnet18):
    checkpoint = load_weights("a1_in1k", "timm/resnet18")
    assert preset_of(checkpoint) == {
        "interpolation": "bicubic",
        "val_crop_size": 224,
        "val_resize_size": 235,
    }
    expected = load_checkpoint(published_resnet18).model["fc.weight"]
    assert torch.equal(rebuild(checkpoint).model.fc.weight, expected)
