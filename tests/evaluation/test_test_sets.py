"""Test sets as they are published."""

import io
import shutil
import tarfile
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from padchannel.data.dataset import open_split
from padchannel.data.decode.pictures import open_picture, whole
from padchannel.data.index.classes import imagenet_classes
from padchannel.nn.models import build_model
from padchannel.runs.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from tests.helpers import cli, make_dataset

IMAGENET = list(imagenet_classes())


def save_ours(state, file, classes, **settings):
    save_checkpoint(Checkpoint(state, settings=settings, classes=classes), file)
    return file


@pytest.fixture
def always_12(tiny_model, tmp_path):
    """An ImageNet model of ours whose ranking is 500, 12, 2 for any image."""
    model = build_model("tiny")
    model.fc.weight.data.zero_()
    model.fc.bias.data[[500, 12, 2]] = torch.tensor([30.0, 20, 10])
    sizes = {"val_resize_size": 32, "val_crop_size": 32, "interpolation": "bilinear"}
    return save_ours(
        model.state_dict(),
        tmp_path / "ours.pth",
        IMAGENET,
        model="tiny",
        variant="baseline",
        **sizes,
    )


@pytest.fixture
def evaluate(capsys):
    def evaluate(checkpoint, data, *flags, status=0):
        assert (
            cli(
                "evaluate",
                "--checkpoint",
                checkpoint,
                "--data-path",
                data,
                "--device",
                "cpu",
                *flags,
            )
            == status
        )
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return evaluate


@pytest.mark.parametrize("names", [["2", "500"], ["002", "500"], [IMAGENET[2], IMAGENET[500]]])
def test_imagenet_weights_know_imagenets_numbers(always_12, evaluate, tmp_path, names):
    data = make_dataset(tmp_path / "data", names, train=1, val=2) / "val"
    printed = evaluate(always_12, data)
    assert printed.endswith("Test:  Acc@1 50.000 Acc@5 100.000\n")
    assert ("2 numbered classes are taken for some of the model's 1,000" in printed) == names[
        0
    ].isdecimal()


def test_numbered_shards(always_12, evaluate, colours, tmp_path):
    with tarfile.open(tmp_path / "set-validation-00.tar", "w") as archive:
        for key, label in enumerate([500, 500, 500, 2]):
            (tmp_path / "label").write_text(str(label))
            archive.add(colours / "val/red/val0.jpg", f"{key}.jpg")
            archive.add(tmp_path / "label", f"{key}.cls")
    assert "Test:  Acc@1 75.000" in evaluate(always_12, tmp_path)


def test_other_named_classes_need_the_users_word(train, evaluate, colours, tmp_path):
    train("--output-dir", "run")
    for number, folder in enumerate(sorted((colours / "val").iterdir())):
        shutil.copytree(folder, tmp_path / "numbers" / str(number))
    assert "--class-order numeric" in evaluate("run", "numbers", status=2)
    numbered = evaluate("run", "numbers", "--class-order", "numeric")
    assert numbered.splitlines()[-1] == evaluate("run", colours).splitlines()[-1]


@pytest.mark.parametrize("restrict", [False, True])
def test_a_subset_of_the_classes_is_scored_both_ways(always_12, evaluate, tmp_path, restrict):
    data = make_dataset(tmp_path / "data", [IMAGENET[2], IMAGENET[12]], train=1, val=2) / "val"
    printed = evaluate(
        always_12, data, "--out", tmp_path / "out", *["--restrict-classes"] * restrict
    )
    assert printed.splitlines()[-3:] == [
        "Only the set's 2 classes competing: Acc@1 50.000 Acc@5 100.000",
        "All 1,000 outputs competing:",
        "Test:  Acc@1 0.000 Acc@5 100.000",
    ]
    assert list(pd.read_csv(tmp_path / "out/accuracy.csv")["mean"]) == [50 * restrict]


@pytest.mark.parametrize("names", [IMAGENET[:2], ["cat", "dog"]])
@pytest.mark.parametrize("given", ["", "fog"])
def test_folders_of_class_folders_are_no_classes(
    always_12, evaluate, tmp_path, capsys, names, given
):
    source, root = make_dataset(tmp_path / "source", names, train=1, val=1) / "val", tmp_path / "c"
    for corruption, severity in product(["fog", "snow"], "12345"):
        shutil.copytree(source, root / corruption / severity)
    assert "are datasets and not classes" in evaluate(always_12, root / given, status=2)
    assert cli("pack", root / given, tmp_path / "pack") == 2


def test_classes_may_still_have_subfolders(colours, tmp_path):
    for name, place in product(["cat", "dog"], ["indoors", "outdoors"]):
        (folder := tmp_path / name / place).mkdir(parents=True)
        shutil.copy(colours / "val/red/val0.jpg", folder / f"{name}.jpg")
    assert open_split(tmp_path, "val").classes == ("cat", "dog")


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_to_eight(kind):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(grey * 257).save(file := io.BytesIO(), kind)
    assert np.array_equal(whole(open_picture(bytearray(file.getvalue()))), np.dstack([grey] * 3))


def test_training_says_what_is_odd_about_the_labels(train, tmp_path, capsys):
    data = make_dataset(tmp_path / "data", ["0", "2", "10"], train=4, val=1)
    shutil.rmtree(data / "val/2")
    assert train("--data-path", data) == 0
    printed = capsys.readouterr().out
    assert "their own numbers as labels: 10 has label 1" in printed
    assert "Validation has no images of 1 classes: 2" in printed


def test_a_published_resnet18_on_imagenet_v2s_folders(
    shared_data, published_resnet18, evaluate, tmp_path
):
    for folder in (shared_data / "imagenet-sample").glob("n*"):
        (tmp_path / "v2").mkdir(exist_ok=True)
        (tmp_path / "v2" / str(IMAGENET.index(folder.name))).symlink_to(folder)
    ours = save_ours(
        load_checkpoint(published_resnet18).model, tmp_path / "ours.pth", IMAGENET, model="resnet18"
    )
    assert evaluate(ours, tmp_path / "v2").endswith("Acc@1 82.800 Acc@5 94.800\n")
