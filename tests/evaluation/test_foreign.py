"""Other people's weights, each with the inputs that it was made for, and ours taken away."""

import argparse
import inspect
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torchvision import models

from padchannel import load_model
from padchannel.data.index.classes import imagenet_classes
from padchannel.evaluation import testbed
from padchannel.nn.models import build_model
from tests.helpers import TinyNet, cli, load, make_dataset, metrics


@pytest.fixture
def wordnet(tmp_path):
    return make_dataset(tmp_path / "wordnet", imagenet_classes()[:2], train=1, val=1)


@pytest.fixture
def inputs(monkeypatch):
    """What the scored networks are given."""
    seen, place = [], testbed.place

    def watched(model, *rest):
        model.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        return place(model, *rest)

    monkeypatch.setattr(testbed, "place", watched)
    return seen


def small(monkeypatch, name, build):
    """A small network under a large one's name."""
    build.__annotations__ = models.get_model_builder(name).__annotations__
    build.__signature__ = inspect.signature(models.get_model_builder(name))
    build.__module__ = "torchvision.models.small"
    monkeypatch.setitem(models._api.BUILTIN_MODELS, name, build)


@pytest.mark.parametrize("given", ["by name", "as a file", "as a renamed file"])
@pytest.mark.parametrize("name", ["efficientnet_v2_l", "vit_b_16"])
def test_published_weights_get_their_whole_preset(
    wordnet, tmp_path, monkeypatch, inputs, name, given
):
    published = models.get_model_weights(name)[
        "IMAGENET1K_SWAG_E2E_V1" if "vit" in name else "DEFAULT"
    ]

    def vit(image_size=224, **more):
        return models.VisionTransformer(image_size, 16, 1, 1, 8, 8, **more)

    small(monkeypatch, name, vit if "vit" in name else lambda **more: TinyNet(**more))
    state = models.get_model(name, **{"image_size": 384} if "vit" in name else {}).state_dict()
    monkeypatch.setattr(type(published), "get_state_dict", lambda *_, **__: state)
    torch.save(
        state, file := tmp_path / ("mine.pth" if "renamed" in given else Path(published.url).name)
    )
    if "renamed" in given:
        digest = Path(published.url).stem.rpartition("-")[2]
        monkeypatch.setattr(
            "padchannel.evaluation.weights.file_digest", lambda _: digest + "0" * 56
        )

    flags = ["--model", name, "--weights", published] if given == "by name" else ["--weights", file]
    assert cli("train", "--test-only", *flags, "--data-path", wordnet, "--device", "cpu") == 0
    expected = [published.transforms()(Image.open(f)) for f in sorted(wordnet.glob("val/*/*"))]
    torch.testing.assert_close(inputs[-1], torch.stack(expected))


def test_what_is_assumed_is_said(tiny_model, colours, tmp_path, capsys):
    torch.save(build_model("tiny", 3).state_dict(), tmp_path / "bare.pth")
    command = ["evaluate", "--checkpoint", tmp_path / "bare.pth", "--data-path", colours]
    assert cli(*command, "--device", "cpu", "--model", "tiny") == 0
    assert re.findall("The (.*) is assumed", capsys.readouterr().out) == ["variant", "preset"]


@pytest.mark.parametrize("own_inputs", [False, True])
def test_a_file_from_timms_saver(tiny_model, colours, tmp_path, inputs, capsys, own_inputs):
    timm_utils = pytest.importorskip("timm.utils")
    model, averaged = build_model("tiny", 3), build_model("tiny", 3)
    averaged.fc.bias.data[0] = 1e6
    arguments = argparse.Namespace(
        model="tiny", interpolation="", opt="lamb", lr=None, mean=None, crop_pct=None
    )
    if own_inputs:
        vars(arguments).update(
            mean=[0.0], std=[1.0], img_size=20, crop_pct=0.8, interpolation="bicubic"
        )
    optimizer = torch.optim.SGD(model.parameters())
    timm_utils.CheckpointSaver(
        model, optimizer, arguments, averaged, checkpoint_dir=tmp_path
    ).save_checkpoint(0, 1.0)

    command = ["evaluate", "--checkpoint", tmp_path / "last.pth.tar", "--data-path", colours]
    assert cli(*command, "--device", "cpu", "--model-ema") == 0
    printed = capsys.readouterr().out
    assert "Test: EMA Acc@1 33.333" in printed
    assert (
        ("resized to 25 (bicubic) and cropped to 20" in printed)
        == own_inputs
        == (inputs[-1].min() >= 0)
    )


@pytest.mark.parametrize("form", ["headless", "backbone", "projection"])
def test_fine_tuning_takes_a_backbone_and_says_what_is_new(train, tmp_path, capsys, form):
    body = {k: w for k, w in build_model("tiny", 3).state_dict().items() if not k.startswith("fc.")}
    state = {
        "headless": body,
        "backbone": {f"backbone.{k}": w for k, w in body.items()}
        | {"head.weight": torch.ones(2, 2)},
        "projection": body | {"fc.0.weight": torch.ones(2, 2)},
    }[form]
    torch.save({"state_dict": state}, "theirs.pth")
    assert train("--weights", "theirs.pth", "--lr", 0, "--output-dir", "run") == 0
    printed = capsys.readouterr().out
    assert (
        f"Loaded {len(body)} of the {len(state)} tensors" in printed
        and "The head is new" in printed
    )
    assert torch.equal(load(tmp_path / "run")["model"]["conv2.weight"], body["conv2.weight"])
    assert train("--weights", "theirs.pth", "--test-only") == 2
    assert "lack its last layer" in capsys.readouterr().err


def test_two_networks_in_one_file_are_refused(train, capsys):
    state = build_model("tiny", 3).state_dict()
    torch.save(
        {f"{side}.{k}": w for side in ("student", "teacher") for k, w in state.items()}, "two.pth"
    )
    assert train("--weights", "two.pth") == 2
    assert "several networks, under student., teacher." in capsys.readouterr().err


def test_the_old_tar_format_is_named(train, tmp_path, capsys):
    with tarfile.open("old.pth", "w", format=tarfile.PAX_FORMAT) as archive:
        for name in ("sys_info", "pickle", "tensors", "storages"):
            archive.addfile(tarfile.TarInfo(name))
    assert train("--weights", "old.pth") == 2
    assert "old tar format" in capsys.readouterr().err


@pytest.mark.parametrize("averaged", [False, True])
def test_a_model_taken_away_answers_as_it_did(train, colours, tmp_path, capsys, averaged):
    train("--output-dir", "run", "--variant", "reflect", "--model-ema", "--seed", 1, "--epochs", 3)
    assert [
        cli("export", "run", "out.safetensors", *["--model-ema"] * averaged) for _ in range(2)
    ] == [0, 0]
    best = max(e["ema_val_acc1" if averaged else "val_acc1"] for e in metrics(tmp_path / "run"))
    for model in load_model("run", averaged=averaged), load_model("out.safetensors"):
        files = sorted(colours.glob("val/*/*"))
        logits = model(torch.stack([model.preprocess(Image.open(file)) for file in files]))
        right = [
            model.classes[n] == f.parent.name for n, f in zip(logits.argmax(1), files, strict=True)
        ]
        assert 100 * np.mean(right) == pytest.approx(best)
        assert model.conv1.padding_mode == "reflect" and not model.training
    assert (
        cli(
            "evaluate", "--checkpoint", "out.safetensors", "--data-path", colours, "--device", "cpu"
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert f"Test:  Acc@1 {best:.3f}" in printed and "assumed" not in printed


def test_export_replaces_only_an_export(train, tmp_path):
    train("--output-dir", "run")
    safetensors.torch.save_file({"mine": torch.ones(1)}, "mine.safetensors")
    assert cli("export", "run", "mine.safetensors") == cli("export", "run", "out.pth") == 2
    assert list(safetensors.torch.load_file("mine.safetensors")) == ["mine"]


@pytest.mark.parametrize("rate", [0, 0.1])
def test_inspect_shows_what_was_learned_against_the_start(train, capsys, rate):
    train("--output-dir", "run", "--pad-channel", "--lr", rate)
    assert cli("inspect", "run", "--out", "figures") == 0
    moved = float(re.search(r"have moved by (\S+)\.\n", capsys.readouterr().out)[1])
    assert (moved > 0) == (rate > 0)
