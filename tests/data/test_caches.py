import os
import shutil

import pytest

from padchannel.data.dataset import open_split
from tests.data import helpers
from tests.data.helpers import encode, epoch, picture, same, write


@pytest.fixture
def decodes(monkeypatch):
    """Grows by one for each validation image that is decoded in this process."""
    from padchannel.data import batches

    calls, real = [], batches.eval_pixels
    monkeypatch.setattr(batches, "eval_pixels", lambda *args: calls.append(1) or real(*args))
    return calls


def names(index):
    return [index.name(i) for i in range(len(index))]


@pytest.mark.parametrize("arrange", helpers.IN_PLACE)
def test_a_second_start_does_not_scan(arrange, tmp_path, photos, monkeypatch):
    arrange(tmp_path, *photos)
    first = epoch(tmp_path), epoch(tmp_path, "val")
    monkeypatch.delattr("padchannel.data.index.table.Index.build")
    assert same(epoch(tmp_path), first[0])
    assert same(epoch(tmp_path, "val"), first[1])


def test_added_renamed_and_removed_files_are_noticed(dataset):
    before = names(open_split(dataset, "train"))
    added = write(dataset / "train/z/deep/a.jpg")
    assert names(open_split(dataset, "train")) == [*before, "z/deep/a.jpg"]
    added.rename(added.with_name("b.jpg"))
    assert names(open_split(dataset, "train")) == [*before, "z/deep/b.jpg"]
    (dataset / "train" / before[0]).unlink()
    assert names(open_split(dataset, "train")) == [*before[1:], "z/deep/b.jpg"]


def test_a_new_shard_and_a_corrected_label_are_noticed(tmp_path, photos):
    helpers.webdataset(tmp_path / "shards", *photos)
    assert len(open_split(tmp_path / "shards", "train")) == 12
    shard = helpers.tar_bytes({"a.jpg": b"", "a.cls": b"2"})
    write(tmp_path / "shards/imagenet1k-train-0002.tar", shard)
    assert len(open_split(tmp_path / "shards", "train")) == 13

    helpers.tiny(tmp_path / "tiny", *photos)
    assert open_split(tmp_path / "tiny", "val").labels[0] == 0
    labels = tmp_path / "tiny/val/val_annotations.txt"
    write(labels, labels.read_text().replace(photos[0][0].class_name, photos[0][3].class_name))
    assert open_split(tmp_path / "tiny", "val").labels[0] == 1


def test_validation_is_decoded_once_for_each_preset(dataset, decodes):
    first = epoch(dataset, "val", workers=2, batch_size=2)
    assert same(epoch(dataset, "val"), first)
    assert not decodes
    epoch(dataset, "val", size=17)
    assert len(decodes) == 5


def test_only_a_changed_image_is_decoded_again(dataset, decodes):
    epoch(dataset, "val")
    write(min(dataset.glob("val/*/*")), encode(picture(30, 30)))
    changed = epoch(dataset, "val")
    assert len(decodes) == 6
    assert same(changed, epoch(shutil.copytree(dataset, dataset.with_name("copy")), "val"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:300] + bytes(50) + data[350:],
        lambda data: b"",
    ],
)
def test_a_half_written_cache_is_never_used(dataset, cache, damage):
    expected = epoch(dataset, "val")
    files = {file: file.read_bytes() for file in cache.glob("*/*")}
    assert len(files) == 2
    for file, data in files.items():
        write(file, damage(data))
    assert same(epoch(dataset, "val"), expected)
    assert {file: file.read_bytes() for file in files} == files


def test_a_cache_that_cannot_be_written_changes_nothing(dataset, cache, monkeypatch):
    expected = epoch(dataset, "val")
    for file in list(cache.glob("*/*")):
        file.unlink()
    with monkeypatch.context() as patch:

        def full(*_):
            raise OSError(28, "No space left on device")

        patch.setattr(os, "pwritev", full)
        patch.setattr(os, "fsync", full)
        assert same(epoch(dataset, "val"), expected)
    shutil.rmtree(cache)
    write(cache, "a file in the way")
    assert same(epoch(dataset, "val"), expected)


def test_a_user_without_a_home_needs_no_cache(dataset, monkeypatch):
    def homeless():
        raise RuntimeError("Could not determine home directory.")

    expected = epoch(dataset, "val")
    monkeypatch.setattr("padchannel.caches.cache_folder", homeless)
    assert same(epoch(dataset, "val"), expected)


def test_the_validation_cache_leaves_a_nearly_full_disk_alone(dataset, cache, monkeypatch):
    monkeypatch.setattr(os, "fstatvfs", lambda _: os.statvfs_result([4096, 4096] + [1] * 8))
    epoch(dataset, "val")
    assert [file.stat().st_size for file in cache.glob("validation/*")] == [0]


def test_caches_unused_for_a_month_are_removed(dataset, cache):
    epoch(dataset, "val")
    (old,) = cache.glob("validation/*")
    foreign = write(cache / "validation/notes.txt")
    for file in (old, foreign):
        os.utime(file, (0, 0))
    epoch(dataset, "val", size=17)
    assert foreign.exists()
    assert not old.exists()
