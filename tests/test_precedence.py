"""Defaults < checkpoint < file < flags, in every command that has those sources."""

import pytest
import torch

from tests.helpers import cli, load

# Each source gives the validation crop another size.
SIZES = {"checkpoint": 32, "file": 28, "flags": 24}


@pytest.fixture
def sources(train, tmp_path):
    train("--output-dir", "run", "--epochs", 1)
    (tmp_path / "mine.yaml").write_text("val_crop_size: 28")
    return {"file": ["--config", "mine.yaml"], "flags": ["--val-crop-size", 24]}


class Reached(BaseException):
    pass


def settings_reaching(monkeypatch, function, *command):
    def stop(config, *_):
        raise Reached(config)

    monkeypatch.setattr(function, stop)
    with pytest.raises(Reached) as reached:
        cli(*command)
    return reached.value.args[0]


@pytest.mark.parametrize(
    ("command", "function", "layers"),
    [
        ("train --resume", "training.run.train", ["file", "flags"]),
        ("tune --resume", "training.tuning.search.Tuner", ["file", "flags"]),
        ("train --test-only --resume", "evaluation.command.evaluate", ["file", "flags"]),
        ("train --test-only --weights", "evaluation.command.evaluate", ["file", "flags"]),
        ("evaluate --checkpoint", "evaluation.command.evaluate", ["flags"]),
    ],
)
def test_commands_that_take_a_checkpoint(
    sources, colours, tmp_path, monkeypatch, command, function, layers
):
    def size(*flags):
        where = ["--data-path", colours, "--device", "cpu"]
        arguments = [*command.split(), *flags, *where]
        return settings_reaching(monkeypatch, f"padchannel.{function}", *arguments).val_crop_size

    torch.save(load(tmp_path / "run") | {"settings": {"epochs": 1}}, "silent.pth")
    assert size("silent.pth") == 224
    assert size("run") == SIZES["checkpoint"]
    for layer in layers:
        assert size("run", *sources[layer]) == SIZES[layer]
    assert (
        size("run", *(flag for layer in layers[::-1] for flag in sources[layer])) == SIZES["flags"]
    )


def test_test_only_crops_as_the_flag_says(sources, train, capsys):
    assert train("--test-only", "--weights", "run/best.pth", *sources["flags"]) == 0
    assert "cropped to 24" in capsys.readouterr().out


@pytest.mark.parametrize(("command", "in_file"), [("study paper", 100), ("demo", 2)])
def test_studies(colours, monkeypatch, command, in_file):
    def first_run(*flags):
        arguments = [*command.split(), "--data-path", colours, *flags]
        return (
            settings_reaching(monkeypatch, "padchannel.cli.study._carry_out", *arguments)
            .runs[0]
            .config
        )

    assert (first_run().print_freq, first_run().epochs) == (10, in_file)
    assert first_run("--epochs", 7).epochs == 7


def test_inspect(sources, capsys):
    for flags, size in [(["tiny"], 224), (["run"], 32), (["run", "--image-size", 24], 24)]:
        assert cli("inspect", *flags) == 0
        assert f"tiny at {size}×{size}" in capsys.readouterr().out
