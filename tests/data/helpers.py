"""Small images, and the same images arranged in each layout."""

import io
import json
import tarfile
from typing import NamedTuple

import numpy as np
import pyarrow
import torch
from PIL import Image
from pyarrow import parquet
from scipy.io import savemat

from padchannel.data.index.classes import imagenet_classes
from padchannel.data.loader import ImageLoader
from padchannel.data.presets import EvalPreset, TrainPreset

DEVKIT = "ILSVRC2012_devkit_t12"


class Photo(NamedTuple):
    stem: str
    class_name: str
    data: bytes


def picture(width, height, seed=0):
    """Patches of colour with noise on top, so that a misplaced pixel shows."""
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(0, 200, (5, 5, 3), np.uint8)).resize((width, height))
    return Image.fromarray(patches + random.integers(0, 56, (height, width, 3), np.uint8))


def encode(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pillow_pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def write(path, data=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def tar_bytes(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def small_imagenet(per_class=3):
    """Training and validation photos of four classes. Validation lacks the second class."""
    classes = [imagenet_classes()[label] for label in (2, 10, 65, 970)]
    train = [
        Photo(
            f"{name}_{i + 8}",
            name,
            encode(picture(150 + i, 140 - c, 10 * c + i), subsampling=i % 3),
        )
        for c, name in enumerate(classes)
        for i in range(per_class)
    ]
    val = [
        Photo(f"ILSVRC2012_val_{i:08d}", classes[c], encode(picture(130, 160, 100 + i)))
        for i, c in enumerate([2, 3, 0, 3, 2], 1)
    ]
    return train, val


def epoch(source, split="train", size=16, **options):
    """All images and labels of one pass."""
    preset = TrainPreset(size) if split == "train" else EvalPreset(size + 2, size)
    with ImageLoader(source, split, **{"preset": preset, "workers": 0, **options}) as loader:
        return joined(loader)


def joined(batches):
    images, labels = zip(*batches, strict=True)
    return torch.cat(images), torch.cat(labels)


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def write_classes(folder, photos, inner=""):
    for photo in photos:
        write(folder / photo.class_name / inner / f"{photo.stem}.JPEG", photo.data)
    return folder


def write_flat(folder, photos):
    for name, data in _files(photos).items():
        write(folder / name, data)


def class_folders(root, train, val):
    write_classes(root / "train", train)
    write_classes(root / "val", val)


def official(root, train, val):
    write(root / "ILSVRC2012_img_train.tar", tar_bytes(_class_tars(train)))
    write(root / "ILSVRC2012_img_val.tar", tar_bytes(_files(val)))
    write(root / f"{DEVKIT}.tar.gz", tar_bytes(_devkit(val), "w:gz"))


def unpacked(root, train, val):
    write_classes(root / "train", train)
    write_flat(root / "val", val)
    write(root / f"{DEVKIT}.tar.gz", tar_bytes(_devkit(val), "w:gz"))


def half_unpacked(root, train, val):
    for name, data in _class_tars(train).items():
        write(root / "ILSVRC2012_img_train" / name, data)
    write_flat(root / "ILSVRC2012_img_val", val)
    for name, data in _devkit(val).items():
        write(root / name, data)


def kaggle(root, train, val):
    write_classes(root / "ILSVRC/Data/CLS-LOC/train", train)
    write_flat(root / "ILSVRC/Data/CLS-LOC/val", val)
    write_flat(root / "ILSVRC/Data/CLS-LOC/test", val)
    rows = [f"{p.stem},{p.class_name} 1 2 3 4 {p.class_name} 5 6 7 8 \n" for p in reversed(val)]
    write(root / "LOC_val_solution.csv", "ImageId,PredictionString\n" + "".join(rows))


def tiny(root, train, val):
    write_classes(root / "train", train, "images")
    write(root / "train" / train[0].class_name / "boxes.txt")
    write(root / "wnids.txt")
    write_flat(root / "val/images", val)
    rows = [f"{p.stem}.JPEG\t{p.class_name}\t0\t1\t2\t3\n" for p in val]
    write(root / "val/val_annotations.txt", "".join(rows))


def webdataset(root, train, val, prefix="imagenet1k", label_of=None):
    label_of = label_of or imagenet_classes().index
    for split, photos in (("train", train), ("validation", val)):
        for shard in range(2 if photos else 0):
            members = {}
            for photo in reversed(photos[shard::2]):
                members[f"{photo.stem}.cls"] = str(label_of(photo.class_name)).encode()
                members[f"{photo.stem}.jpg"] = photo.data
                members[f"{photo.stem}.json"] = b"{}"
            write(root / f"{prefix}-{split}-{shard:04d}.tar", tar_bytes(members))


def hugging_face(root, train, val, names=None, label_of=None):
    """With `label_of`, the file names do not tell the class either."""
    for split, photos in (("train", train), ("validation", val), ("test", val)):
        for shard in range(2 if photos else 0):
            rows = [
                {
                    "image": {
                        "bytes": p.data,
                        "path": f"{p.stem}.JPEG" if label_of else f"{p.stem}_{p.class_name}.JPEG",
                    },
                    "label": -1
                    if split == "test"
                    else (label_of or imagenet_classes().index)(p.class_name),
                }
                for p in reversed(photos[shard::2])
            ]
            features = {"info": {"features": {"label": {"names": names}}}}
            metadata = {"huggingface": json.dumps(features)} if names else None
            table = pyarrow.Table.from_pylist(rows, metadata=metadata)
            path = write(root / f"data/{split}-{shard:05d}-of-00002.parquet")
            parquet.write_table(table, path, row_group_size=2)


IN_PLACE = [class_folders, official, unpacked, half_unpacked, kaggle, tiny, webdataset]
LAYOUTS = [*IN_PLACE, hugging_face]


def _files(photos):
    return {f"{photo.stem}.JPEG": photo.data for photo in reversed(photos)}


def _class_tars(photos):
    return {
        f"{name}.tar": tar_bytes(_files([photo for photo in photos if photo.class_name == name]))
        for name in sorted({photo.class_name for photo in photos}, reverse=True)
    }


def _devkit(val):
    """As in the real one, the challenge's ids are in another order than the labels."""
    by_id = np.random.default_rng(0).permutation(imagenet_classes()).tolist()
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("words", "O"), ("num_children", "O")]
    synsets = np.array([[(i, name, "words", 0)] for i, name in enumerate(by_id, 1)], fields)
    meta = io.BytesIO()
    savemat(meta, {"synsets": synsets})
    truth = "".join(f"{by_id.index(photo.class_name) + 1}\n" for photo in sorted(val))
    return {
        f"{DEVKIT}/data/meta.mat": meta.getvalue(),
        f"{DEVKIT}/data/ILSVRC2012_validation_ground_truth.txt": truth.encode(),
    }
