"""The variants and pretrained weights, through the command line."""

import csv
import json
import re
from pathlib import Path

import onnxruntime
import pytest
import torch
import torchvision
import yaml
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from padchannel import convert
from padchannel.cli.main import main
from padchannel.registry import variant_names
from tests.data.helpers import picture

STUDY = Path(__file__).parents[2] / "configs" / "padding-methods.yaml"
MODEL = "shufflenet_v2_x0_5"
SMALL = "--device cpu -j 0 -b 4 --train-crop-size 40 --val-resize-size 40 --val-crop-size 40"


def run(*words):
    assert main([str(word) for word in words]) == 0


def top1(capsys):
    return float(re.findall(r"Acc@1 ([\d.]+)", capsys.readouterr().out)[-1])


def weights_of(folder):
    return torch.load(folder / "checkpoint.pth", weights_only=True)["model"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for split in "train", "val":
        for number in range(8):
            folder = root / split / "ab"[number % 2]
            folder.mkdir(parents=True, exist_ok=True)
            picture(48, 48, number + 8 * (split == "val")).save(folder / f"{number}.jpg")
    return root


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    """Two uninterrupted epochs of every variant."""
    root = tmp_path_factory.mktemp("study")
    plan = {"models": [MODEL], "variants": list(variant_names()), "seeds": [0], "epochs": 2}
    (root / "plan.yaml").write_text(yaml.safe_dump(plan))
    run(
        "study",
        root / "plan.yaml",
        "--data-path",
        data,
        "--output-dir",
        root / "out",
        *SMALL.split(),
    )
    return root / "out"


def test_shipped_comparison_names_real_variants():
    variants = yaml.safe_load(STUDY.read_text())["variants"]
    assert len(set(variants) & set(variant_names())) == len(variants) >= 7


def test_every_variant_is_in_the_report(study):
    with (study / "report" / "accuracy.csv").open() as file:
        assert sorted(row["variant"] for row in csv.DictReader(file)) == sorted(variant_names())
    outcomes = {
        weights_of(study / MODEL / v / "seed0")["fc.weight"].sum().item() for v in variant_names()
    }
    assert len(outcomes) == len(variant_names())


@pytest.mark.parametrize("variant", variant_names())
def test_variant_resumes_and_evaluates(variant, study, data, tmp_path, capsys):
    flags = ["--model", MODEL, "--variant", variant, "--seed", 0, *SMALL.split()]
    for epochs in 1, 2:
        run("train", "--data-path", data, "--output-dir", tmp_path, "--epochs", epochs, *flags)
    assert_close(weights_of(tmp_path), weights_of(study / MODEL / variant / "seed0"))

    capsys.readouterr()
    checkpoint = tmp_path / "checkpoint.pth"
    run("evaluate", "--checkpoint", checkpoint, "--data-path", data, "--device", "cpu", "-j", 0)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert top1(capsys) == last["val_acc1"]


def test_too_small_for_reflection_is_said_before_training(data, tmp_path, capsys):
    flags = [*SMALL.replace("40", "32").split(), "--variant", "reflect", "--model", "resnet18"]
    assert main(["train", "--data-path", str(data), "--output-dir", str(tmp_path), *flags]) == 2
    assert "smallest size that it can take is 33" in capsys.readouterr().err


@pytest.fixture(scope="module")
def published_resnet18(shared_data):
    try:
        return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download timm/resnet18.a1_in1k: {error}")


def test_pretrained_accuracy_survives_conversion(published_resnet18, shared_data, capsys):
    flags = ["--weights", published_resnet18, "--pad-channel", "--test-only", "--device", "cpu"]
    run("train", "--model", "resnet18", "--data-path", shared_data / "imagenet-sample", *flags)
    assert top1(capsys) == 100 * 207 / 250


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_pretrained_model_agrees_under_onnxruntime(published_resnet18, shared_data):
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(published_resnet18))
    preset = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    files = sorted(shared_data.glob("imagenet-sample/*/*.JPEG"))[:4]
    images = torch.stack([preset(Image.open(file).convert("RGB")) for file in files])
    expected = model(images)

    exported = torch.onnx.export(convert(model, zero_init=True), (images,), verbose=False)
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString())
    (output,) = session.run(None, {"x": images.numpy()})
    assert_close(torch.from_numpy(output), expected, atol=1e-4, rtol=1e-4)
