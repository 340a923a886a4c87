"""A subset is the same whatever the layout, and the same as a copy cut by hand."""

import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from padchannel import ImageLoader
from padchannel.config import TrainConfig
from padchannel.data.dataset import open_dataset
from padchannel.data.index.table import Entry, Index
from padchannel.data.pack.writing import pack
from padchannel.data.subsets import only_classes, open_data
from padchannel.runs.folder import RunFolder
from padchannel.training.provenance import describe_dataset
from tests.helpers import cli, make_dataset

CLASSES = [f"n{number:08}" for number in range(1440764, 1440770)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("six"), CLASSES, train=5, val=2)


def test_folders_tars_a_pack_and_a_cut_copy_agree(folders, tmp_path):
    tars = shutil.copytree(folders / "val", tmp_path / "tars/val").parent
    (tars / "train").mkdir()
    for name in CLASSES:
        shutil.make_archive(tars / "train" / name, "tar", folders / "train" / name)
    pack(folders, tmp_path / "pack")
    by_hand = shutil.copytree(folders, tmp_path / "cut")
    for name in sorted(CLASSES, key=lambda name: hashlib.sha256(name.encode()).hexdigest())[4:]:
        for folder in by_hand.glob(f"*/{name}"):
            shutil.rmtree(folder)
    for file in by_hand.glob("train/*/train[34].jpg"):
        file.unlink()

    def batches(splits):
        loaders = (
            ImageLoader(i, s, workers=0, seed=3)
            for i, s in zip(splits, ["train", "val"], strict=True)
        )
        return [list(loader) for loader in loaders]

    expected = open_dataset(by_hand)
    for root in (folders, tars, tmp_path / "pack"):
        splits = open_data(TrainConfig(data_path=root, classes=4, images_per_class=3))
        assert describe_dataset(*splits) == describe_dataset(*expected)
        torch.testing.assert_close(batches(splits), batches(expected), rtol=0, atol=0)


@given(
    st.lists(
        st.tuples(st.text("ab./é", min_size=1, max_size=6), st.sampled_from("xyz")), min_size=1
    )
)
def test_a_view_has_the_fingerprint_of_a_scan(entries):
    def scan(entries):
        return Index.build("", Path(), [Entry(*entry) for entry in entries])

    kept = [entry for entry in entries if entry[1] != "y"]
    assume(kept)
    view = only_classes(scan(entries), scan(kept).classes)
    assert view.fingerprint == scan(kept).fingerprint
    assert [view.name(n) for n in range(len(view))] == [
        scan(kept).name(n) for n in range(len(kept))
    ]


@pytest.mark.parametrize(
    "text",
    [
        "{0}\n{1}\n",
        "{1} {0}",
        "\ufeffImageNet-100\r\n\r\n{0} tench, Tinca tinca\r\n{1}\tgoldfish\r\n# n01440769\r\n",
        '{{"{0}": "tench", "{1}": "goldfish"}}',
        "id;name\n{0};tench\n{1};goldfish\n{0};again",
    ],
)
def test_lists_as_they_circulate(tmp_path, text):
    (tmp_path / "list").write_text(text.format(CLASSES[0], CLASSES[2].upper()))
    assert TrainConfig(classes=str(tmp_path / "list")).classes == (CLASSES[0], CLASSES[2])


def test_a_run_keeps_its_subset_and_evaluate_follows_it(train, colours, tmp_path, capsys):
    (tmp_path / "two.txt").write_text("red\nblue\n")
    assert train("--classes", "two.txt", "--images-per-class", 4, "--output-dir", "run") == 0
    (tmp_path / "two.txt").unlink()
    assert cli("train", "--resume", "run", "--epochs", 3) == 0
    assert train("--classes", 3, "--images-per-class", 4, "--output-dir", "run", "--epochs", 3) == 2
    assert "classes was 2 listed" in capsys.readouterr().err
    best = max(entry["val_acc1"] for entry in RunFolder(tmp_path / "run").metrics())
    cli("export", "run", "out.safetensors")
    for source in ("run", "out.safetensors"):
        assert (
            cli("evaluate", "--checkpoint", source, "--data-path", colours, "--device", "cpu") == 0
        )
        printed = capsys.readouterr().out
        assert "2 classes, 10 images" in printed and f"Acc@1 {best:.3f}" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--classes 4", "has only 3"),
        ("--classes 0", "greater than or equal to 1"),
        ("--classes list.txt", "lists gren, which"),
        ("--classes missing.txt", "a number, or a file"),
        ("--images-per-class 11", "has over 10"),
    ],
)
def test_a_bad_subset_is_refused_before_any_folder_is_made(train, tmp_path, capsys, flags, message):
    (tmp_path / "list.txt").write_text("red, gren")
    assert train(*flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()
