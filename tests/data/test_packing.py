import fcntl
import json
import os
import random
import shutil
from itertools import islice
from pathlib import Path

import pytest

from padchannel.cli.main import main
from padchannel.data.dataset import open_dataset, open_split
from padchannel.data.index.classes import imagenet_classes
from padchannel.data.pack import records
from padchannel.data.pack.writing import pack
from padchannel.errors import InputError, PadChannelError
from tests.data import helpers
from tests.data.fuzz import fuzz
from tests.data.helpers import encode, epoch, picture, same, write

pytestmark = pytest.mark.usefixtures("jpegtran")

MANIFEST = "padchannel-pack.json"


@pytest.fixture
def packed(dataset):
    pack(dataset, dataset.with_name("packed"))
    return dataset.with_name("packed")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("arrange", helpers.LAYOUTS)
def test_a_pack_of_any_layout_gives_bit_identical_batches(arrange, photos, dataset, tmp_path):
    arrange(tmp_path / "source", *photos)
    pack(tmp_path / "source", tmp_path / "packed")
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "packed").rename(tmp_path / "moved")
    for split, index in zip(("train", "val"), open_dataset(moved), strict=True):
        assert index.fingerprint == open_split(dataset, split).fingerprint
        assert same(epoch(index, split), epoch(dataset, split))


def test_real_photographs_are_tiled_and_give_bit_identical_batches(shared_data, tmp_path):
    source = shared_data / "imagenet-sample"
    pack(source, tmp_path / "packed")
    index = open_split(tmp_path / "packed", "train")
    tiled = [len(records.parse_record(index.read(i)).lengths) > 0 for i in range(len(index))]
    assert sum(tiled) > 240
    assert same(epoch(index, size=224), epoch(source, size=224))


def test_what_cannot_be_tiled_is_stored_as_it_is():
    photo = picture(150, 150)
    for data in (encode(photo, "PNG"), encode(photo.convert("CMYK")), encode(picture(32, 32))):
        assert records.parse_record(bytearray(records.make_record(bytearray(data)))).data == data


def test_a_pack_can_be_packed(packed, dataset, tmp_path):
    pack(packed, tmp_path / "again")
    assert same(epoch(tmp_path / "again"), epoch(dataset))


def test_a_packed_bare_folder_is_still_not_a_dataset(dataset, tmp_path):
    pack(dataset / "val", tmp_path / "packed")
    assert same(epoch(tmp_path / "packed", "val"), epoch(dataset / "val", "val"))
    with pytest.raises(InputError, match="no training split"):
        open_dataset(tmp_path / "packed")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["tench, Tinca tinca", *map(str, range(999))], imagenet_classes()[65]),
        ([f"thing {-number}" for number in range(1000)], "thing -65"),
        (None, "65"),
    ],
)
def test_parquet_classes_come_from_its_metadata(tmp_path, photos, names, expected):
    helpers.hugging_face(tmp_path / "source", [], photos[1], names, imagenet_classes().index)
    pack(tmp_path / "source", tmp_path / "packed")
    val = open_split(tmp_path / "packed", "val")
    assert (val.classes[val.labels[1]], val.numbered) == (expected, names is None)


def test_a_cut_or_missing_parquet_shard_is_named(tmp_path, photos):
    helpers.hugging_face(tmp_path / "source", *photos)
    shard = tmp_path / "source/data/train-00001-of-00002.parquet"
    write(shard, shard.read_bytes()[:-50])
    with pytest.raises(InputError, match=f"{shard} is not a whole Parquet file"):
        pack(tmp_path / "source", tmp_path / "packed")
    shard.unlink()
    with pytest.raises(InputError, match="1 of the 2 shards"):
        pack(tmp_path / "source", tmp_path / "packed")


def test_the_command_says_what_it_found_and_did(dataset, tmp_path, capsys):
    assert main(["pack", str(dataset), str(tmp_path / "packed")]) == 0
    output = capsys.readouterr().out
    assert "train: class folders, 4 classes, 12 images" in output
    assert "Packing val.data: 100%" in output


def test_all_bad_images_are_reported_together_and_the_rest_is_kept(dataset, tmp_path, capsys):
    command = ["pack", str(dataset), str(tmp_path / "packed")]
    empty, cut = min(dataset.glob("train/*/*")), max(dataset.glob("val/*/*"))
    original = cut.read_bytes()
    write(empty)
    write(cut, original[:-300])
    assert main(command) == 2
    errors = capsys.readouterr().err
    assert f"{empty}: it is empty" in errors
    assert f"{cut}: image file is truncated" in errors
    with pytest.raises(InputError, match="unfinished"):
        open_dataset(tmp_path / "packed")

    written = (tmp_path / "packed/train.data").read_bytes()
    empty.unlink()
    write(cut, original)
    assert main(command) == 0
    assert (tmp_path / "packed/train.data").read_bytes() == written
    assert same(epoch(tmp_path / "packed", "val"), epoch(dataset, "val"))


@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 1])
def test_packing_continues_from_wherever_it_was_killed(dataset, packed, tmp_path, share):
    data = (packed / "train.data").read_bytes()
    write(tmp_path / "killed" / MANIFEST, '{"version": 1, "splits": {}}')
    write(tmp_path / "killed/train.data", data[: int(len(data) * share)] + bytes(99))
    pack(dataset, tmp_path / "killed")
    assert contents(tmp_path / "killed") == contents(packed)


def test_images_already_packed_are_not_tiled_again(dataset, packed, monkeypatch):
    before = contents(packed)
    monkeypatch.delattr(records, "make_record")
    pack(dataset, packed)
    assert contents(packed) == before


@pytest.mark.parametrize("name", ["train.data", "train.index", MANIFEST])
@pytest.mark.parametrize("damage", ["cut", "flip", "remove"])
def test_a_damaged_pack_is_named_as_such_and_can_be_repaired(dataset, packed, name, damage):
    data = bytearray((packed / name).read_bytes())
    data[len(data) // 2] ^= 0x80
    write(packed / name, data if damage == "flip" else data[: len(data) // 3])
    if damage == "remove":
        (packed / name).unlink()
    with pytest.raises(InputError, match=r"pack.* is cut or damaged"):
        epoch(packed)
    pack(dataset, packed)
    assert same(epoch(packed), epoch(dataset))


def test_a_later_format_is_refused_and_left_alone(dataset, packed):
    write(packed / MANIFEST, json.dumps({"version": 2}))
    for action in (lambda: open_dataset(packed), lambda: pack(dataset, packed)):
        with pytest.raises(InputError, match=r"format 2.*Upgrade"):
            action()


def test_a_pack_of_format_1_still_opens():
    index = open_split(Path(__file__).with_name("pack-format-1"), "val")
    assert (index.classes, index.name(1)) == (("blue", "red"), "red/tiled.jpg")
    images, _ = epoch(index, "val", size=1)
    assert images.flatten(1).tolist() == [[0, 0, 255], [254, 0, 0]]


def test_packing_never_writes_where_it_should_not(dataset, packed, tmp_path):
    notes = write(tmp_path / "mine/notes.txt")
    for source, destination, message in [
        (dataset, dataset / "packed", "inside the dataset"),
        (dataset, notes.parent, "holds other files"),
        (dataset, notes, "is a file"),
        (dataset / "val", packed, "pack of other images"),
    ]:
        with pytest.raises(InputError, match=message):
            pack(source, destination)
    with (packed / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="Another process"):
            pack(dataset, packed)


def test_space_and_jpegtran_are_checked_first(dataset, tmp_path, monkeypatch, capsys):
    command = ["pack", str(dataset), str(tmp_path / "packed")]
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert main(command) == 2
    assert "Make room" in capsys.readouterr().err
    monkeypatch.setenv("PATH", "")
    assert main(command) == 1
    assert "apt-get install libjpeg-turbo-progs" in capsys.readouterr().err
    assert not (tmp_path / "packed").exists()


def test_a_full_disk_is_named_and_the_same_command_continues(dataset, packed, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = contents(packed)
    write(packed / "train.data")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(PadChannelError, match=f"Cannot write {packed}/train.data: No space"):
            pack(dataset, packed)
    pack(dataset, packed)
    assert contents(packed) == before


def test_mutated_files_give_a_result_or_an_input_error(tmp_path):
    outcomes = set(islice(fuzz(tmp_path, random.Random(0)), 1500))
    assert len(outcomes) == 10  # Each of the five targets was both read and refused.
