"""What a dataset shows is part of its identity, beside its names."""

import shutil

import pytest
from PIL import Image

from padchannel.data.dataset import open_dataset
from padchannel.data.pack.writing import pack
from padchannel.errors import InputError
from padchannel.training.provenance import describe_dataset
from tests.helpers import cli, make_dataset


def identify(root):
    return describe_dataset(*open_dataset(root))


@pytest.fixture
def copy(colours, tmp_path):
    return shutil.copytree(colours, tmp_path / "copy")


def test_moving_and_packing_keep_it(colours, copy, tmp_path):
    pack(copy, tmp_path / "pack")
    assert identify(colours) == identify(copy) == identify(tmp_path / "pack")


@pytest.mark.parametrize("split", ["train", "val"])
def test_any_one_file_may_be_repaired(colours, copy, split):
    for file in copy.glob(f"{split}/*/*"):
        content = file.read_bytes()
        Image.new("RGB", (50, 50)).save(file)
        assert not identify(copy).changes_since(identify(colours))
        file.write_bytes(content)


@pytest.mark.parametrize("files", ["*/*/*", "train/*/*", "val/*/*"])
@pytest.mark.parametrize("change", ["resized", "recompressed"])
def test_copies_with_other_pixels_are_another_dataset(colours, copy, files, change):
    for file in copy.glob(files):
        image = Image.open(file)
        (image.resize((16, 16)) if change == "resized" else image.copy()).save(file, quality=50)
    ours, original = identify(copy), identify(colours)
    assert ours.fingerprint == original.fingerprint
    assert "other pixels" in ours.changes_since(original)[0]
    assert not ours.changes_since(original.model_copy(update={"content": None}))


@pytest.mark.parametrize("kind", ["whole", "renamed", "part"])
def test_validation_that_copies_training_is_refused(copy, kind):
    shutil.rmtree(copy / "val")
    for file in list(shutil.copytree(copy / "train", copy / "val").glob("*/*")):
        if kind == "renamed":
            file.rename(file.with_name(f"v{file.name}"))
        elif kind == "part" and file.stem[-1] in "13579":
            file.unlink()
    with pytest.raises(InputError, match="copies of training images"):
        identify(copy)


def test_the_same_names_in_both_splits_are_no_copy(tmp_path):
    for file in list(make_dataset(tmp_path, train=5).glob("*/*/*")):
        file.rename(file.with_name(file.name[-5:]))
    assert identify(tmp_path).val_images == 15


@pytest.mark.parametrize("manifest_lost", [False, True])
def test_pack_overwrites_only_its_own_files(colours, tmp_path, manifest_lost):
    if manifest_lost:
        pack(colours, tmp_path)
        (tmp_path / "padchannel-pack.json").unlink()
        assert cli("pack", colours, tmp_path) == 0
        (tmp_path / "padchannel-pack.json").unlink()
    for name in ("train.data", "train.index"):
        (tmp_path / name).write_text("somebody else's")
    assert cli("pack", colours, tmp_path) == 2
    assert (
        (tmp_path / "train.data").read_text()
        == (tmp_path / "train.index").read_text()
        == "somebody else's"
    )
