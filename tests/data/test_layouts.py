import hashlib
import os
import shutil
import tarfile

import pytest
from torchvision.datasets import ImageFolder

from padchannel.data.dataset import open_dataset, open_split
from padchannel.data.index.classes import imagenet_classes
from padchannel.errors import InputError
from tests.data import helpers
from tests.data.helpers import Photo, epoch, same, tar_bytes, write


def refused(path, message):
    with pytest.raises(InputError, match=message):
        open_dataset(path)


def test_the_imagenet_classes_are_the_published_list():
    digest = hashlib.sha256("\n".join(imagenet_classes()).encode()).hexdigest()
    assert digest == "385e0240499426c022b773be1ae4da780f057b89c9694c7f47199f62746b6edd"


def test_class_folders_have_image_folders_samples(dataset):
    index = open_split(dataset, "train")
    samples = [(index.path(i), label) for i, label in enumerate(index.labels)]
    assert samples == ImageFolder(dataset / "train").samples
    assert index.describe() == "class folders, 4 classes, 12 images"


@pytest.mark.parametrize("arrange", helpers.IN_PLACE)
def test_every_layout_gives_the_same_dataset_and_is_left_untouched(arrange, photos, dataset):
    root = dataset.with_name("other")
    arrange(root, *photos)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    assert open_split(root, "val").labels.tolist() == [0, 2, 2, 3, 3]
    for split, index in zip(("train", "val"), open_dataset(root), strict=True):
        assert index.fingerprint == open_split(dataset, split).fingerprint
        assert same(epoch(index, split), epoch(dataset, split))
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


@pytest.mark.parametrize("inner", ["ILSVRC", "ILSVRC/Data/CLS-LOC", "ILSVRC/Data/CLS-LOC/val"])
def test_kaggles_download_opens_from_within(tmp_path, photos, inner):
    helpers.kaggle(tmp_path, *photos)
    index = open_split(tmp_path / inner, "val")
    assert index.layout == "Kaggle"
    assert index.with_classes(imagenet_classes()).labels.tolist() == [2, 65, 65, 970, 970]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Labels\n\n" + text.replace(",", ";").upper(),
        lambda text: "".join(f'{i},"{line}"\n' for i, line in enumerate(text.splitlines())),
    ],
)
def test_a_label_list_survives_a_spreadsheet(tmp_path, photos, save):
    helpers.kaggle(tmp_path, *photos)
    solution = tmp_path / "LOC_val_solution.csv"
    write(solution, save(solution.read_text()))
    assert open_split(tmp_path, "val").labels.tolist() == [0, 2, 2, 3, 3]


def test_an_image_needs_exactly_one_label(tmp_path, photos):
    helpers.kaggle(tmp_path, *photos)
    solution = tmp_path / "LOC_val_solution.csv"
    lines = solution.read_text().splitlines(keepends=True)
    write(solution, "".join(lines[:-1]))
    refused(tmp_path, "no class for the image ILSVRC2012_val_00000001.JPEG")
    write(solution, "".join(lines) + "ILSVRC2012_val_00000001,n01440764\n")
    refused(tmp_path, "Line 7 .* a second class")


@pytest.mark.parametrize("name", ["validation", "valid", "Val"])
def test_validation_has_other_names(dataset, name):
    (dataset / "val").rename(dataset / name)
    assert len(open_dataset(dataset)[1]) == 5


def test_clutter_is_neither_image_nor_class(dataset):
    expected = [index.fingerprint for index in open_dataset(dataset)]
    clutter = "._a.jpg .DS_Store Thumbs.db .ipynb_checkpoints/a.jpg __MACOSX/a.jpg n0.tar a.txt"
    for folder in (dataset, dataset / "train", dataset / "val", min(dataset.glob("train/*"))):
        for name in clutter.split():
            write(folder / name, b"clutter")
    assert [index.fingerprint for index in open_dataset(dataset)] == expected


def test_any_classes_and_names_work(tmp_path, photos):
    root, data = tmp_path / "my data", photos[0][0].data
    names = ["10/a.PNG", "2/b c.jpeg", "train/x.jpg", "valid/y.jpg", "été/deeper/ü.JPG"]
    for name in [*names, os.fsdecode(b"2/latin\xe9.jpg")]:
        write(root / name, data)
    (root / "linked").symlink_to(write(tmp_path / "elsewhere/a.jpg", data).parent)
    (root / "2/link.jpg").symlink_to(root / names[0])
    assert open_split(root, "train").classes == ("10", "2", "linked", "train", "valid", "été")
    assert epoch(root, "val")[1].tolist() == [0, 1, 1, 1, 2, 3, 4, 5]


def test_training_never_validates_on_its_own_images(dataset):
    refused(dataset / "train", "Found no training split")
    shutil.rmtree(dataset / "val")
    refused(dataset, "Found no validation split")
    with pytest.raises(InputError, match="Found no validation split"):
        open_split(dataset, "val")
    (dataset / "val").symlink_to("train")
    refused(dataset, "link to the training images")


def test_validation_alone_has_its_own_classes(dataset):
    shutil.rmtree(dataset / "train")
    assert open_split(dataset, "val").labels.tolist() == [0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: write(root / "val/zebra/a.jpg"), "never saw: zebra"),
        (lambda root: (root / "train/zebra").mkdir(), "no images: zebra"),
        (lambda root: write(root / "val/stray.jpg"), "outside them: stray.jpg"),
        (lambda root: (root / "train/gone").symlink_to("/nowhere"), "lead nowhere: gone"),
        (lambda root: (min(root.glob("train/*")) / "up").symlink_to(".."), "links back"),
        (lambda root: write(root / "train" / ("a/" * 40) / "a.jpg"), "limit of 32"),
        (lambda root: write(root / "valid/a/a.jpg"), "several val splits"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_fault_in_the_folders_is_named(dataset, damage, message):
    damage(dataset)
    refused(dataset, message)


def test_when_nothing_fits_the_error_says_what_was_seen_and_expected(tmp_path, dataset, photos):
    with pytest.raises(InputError, match=r"It holds dataset/ \(2 folders\)"):
        open_split(tmp_path, "val")
    for split in ("train", "val"):
        helpers.write_flat(tmp_path / "flat" / split, photos[1])
    with pytest.raises(
        InputError, match=r"(?s)val/ \(5 images without a class\).*Expected.*devkit"
    ):
        open_split(tmp_path / "flat", "val")


def test_the_fingerprint_follows_the_samples_and_not_their_place(dataset):
    def fingerprint():
        return open_split(moved, "train").fingerprint

    seen = [open_split(dataset, "train").fingerprint]
    moved = dataset.rename(dataset.with_name("moved"))
    assert fingerprint() == seen[0] == "855901eb1ac419a8"  # Runs and packs store it.
    first, second = sorted(moved.glob("train/*"))[:2]
    last_file = max(first.iterdir())
    last_file = last_file.rename(first / "n01484850_99.JPEG")
    seen.append(fingerprint())
    last_file.rename(second / last_file.name)
    seen.append(fingerprint())
    first.rename(first.with_name("n0"))
    assert len({*seen, fingerprint()}) == 4


@pytest.mark.parametrize("name", ["ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"])
def test_a_cut_tar_is_an_error_wherever_the_cut_is(tmp_path, photos, name):
    helpers.official(tmp_path, *photos)
    data = (tmp_path / name).read_bytes()
    with tarfile.open(tmp_path / name) as archive:
        boundary = archive.getmembers()[2].offset
    garbled = data[:boundary] + b"garbage" + data[boundary + 7 :]
    for damaged in (b"", data[:boundary], data[: boundary + 100], data[: boundary + 900], garbled):
        write(tmp_path / name, damaged)
        refused(tmp_path, f"{name} is not a whole")


def test_a_damaged_devkit_is_named(tmp_path, photos):
    helpers.official(tmp_path, *photos)
    devkit = tmp_path / f"{helpers.DEVKIT}.tar.gz"
    write(devkit, devkit.read_bytes()[:999])
    refused(tmp_path, "devkit .* is incomplete or damaged")


def test_many_tars_are_scanned_in_parallel(tmp_path, photos, monkeypatch):
    monkeypatch.setattr("padchannel.data.index.tars.usable_cores", lambda: 2)
    train = [Photo("a", name, name.encode()) for name in imagenet_classes()[:9]]
    helpers.official(tmp_path, train, photos[1])
    index = open_split(tmp_path, "train")
    assert [index.read(i) for i in range(9)] == [photo.data for photo in train]


def test_hard_links_within_a_tar_are_read(tmp_path, photos):
    image = write(tmp_path / "files/a.jpg", photos[0][0].data)
    (tmp_path / "files/b.jpg").hardlink_to(image)
    for key in "ab":
        write(tmp_path / f"files/{key}.cls", "0\n")
    with tarfile.open(write(tmp_path / "shards/train-0.tar"), "w") as archive:
        archive.add(tmp_path / "files", ".")
        again = tarfile.TarInfo("./a.jpg")  # as GNU tar stores a file that is named twice
        again.type, again.linkname = tarfile.LNKTYPE, again.name
        archive.addfile(again)
    index = open_split(tmp_path / "shards", "train")
    assert [index.read(sample) for sample in range(len(index))] == [photos[0][0].data] * 2


def test_integer_labels_are_named_by_the_training_files(tmp_path, photos):
    classes = sorted({photo.class_name for photo in photos[0]})
    helpers.webdataset(tmp_path, *photos, prefix="subset", label_of=classes.index)
    val = open_split(tmp_path, "val")
    assert (val.classes, val.numbered) == (tuple(classes), False)
    assert val.labels.tolist() == [0, 2, 2, 3, 3]


def test_integer_labels_without_evidence_are_not_taken_for_imagenet(tmp_path, photos):
    helpers.webdataset(tmp_path, [], photos[1], prefix="mine")
    val = open_split(tmp_path, "val")
    assert val.describe() == "WebDataset, 971 numbered classes, 5 images"
    assert val.labels.tolist() == [2, 65, 65, 970, 970]
    assert val.classes[65] == "65"


def test_a_missing_shard_or_label_is_named(tmp_path, photos):
    helpers.webdataset(tmp_path, *photos)
    names = ", ".join(f'"imagenet1k-train-{i:04d}.tar"' for i in range(3))
    write(tmp_path / "_info.json", f'{{"splits": {{"train": {{"filenames": [{names}]}}}}}}')
    refused(tmp_path, "2 of the 3 shards .* Missing numbers: 2")
    last = write(tmp_path / "imagenet1k-train-0002.tar", tar_bytes({"a.jpg": b""}))
    refused(tmp_path, "a.jpg in .* has no label")
    write(last, tar_bytes({"a.jpg": b"", "a.cls": b"-1"}))
    refused(tmp_path, "has the label '-1'")
    write(last, tar_bytes({"a.jpg": b"", "a.cls": b"1000"}))
    refused(tmp_path, "only 1,000 classes")
    (tmp_path / "imagenet1k-train-0000.tar").unlink()
    refused(tmp_path, "Missing numbers: 0")


def test_parquet_gives_the_command_that_packs_it(tmp_path, photos):
    root = tmp_path / "hugging face"
    helpers.hugging_face(root, *photos)
    refused(root, f"padchannel pack '{root}' '{root}-pack'")
