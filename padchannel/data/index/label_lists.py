"""The files that give the classes of a flat validation set."""

import io
import re
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from padchannel.data.index.table import WORDNET_ID, Watch
from padchannel.errors import InputError

DEVKIT = "ILSVRC2012_devkit_t12"
KAGGLE_SOLUTION = "LOC_val_solution.csv"
TINY_ANNOTATIONS = "val_annotations.txt"
MAX_LIST_BYTES = 256 << 20

_DEVKIT_PARTS = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")
_FIELD = re.compile(r"""[^\s,;|"']+""")


def find_label_list(*folders: Path) -> Path | None:
    names = KAGGLE_SOLUTION, f"{DEVKIT}.tar.gz", f"{DEVKIT}.tar", DEVKIT
    paths = (folder / name for folder in folders for name in names)
    return next((path for path in paths if path.exists()), None)


def read_labels(path: Path, watch: Watch) -> Callable[[str], str]:
    """A function from an image's file name to its class."""
    read = _read_devkit if path.name.startswith(DEVKIT) else _read_table
    classes = read(path, watch)

    def class_of(name: str) -> str:
        if (key := _key(name)) not in classes:
            raise InputError(
                f"{path} gives no class for the image {name}. Restore that list as it "
                "was downloaded, or remove the image if it does not belong."
            )
        return classes[key]

    return class_of


def _key(name: str) -> str:
    return PurePosixPath(name).stem.lower()


def _read_table(path: Path, watch: Watch) -> dict[str, str]:
    """Kaggle's and Tiny-ImageNet's lists: each line has an image, its WordNet id, then boxes."""
    classes: dict[str, str] = {}
    text = _read_file(path, watch).decode("utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        fields = _FIELD.findall(line.lower())
        # Other lines are headings. An image that such a line should have covered is an error.
        at = next((i for i, field in enumerate(fields) if WORDNET_ID.fullmatch(field)), 0)
        if at and classes.setdefault(_key(fields[at - 1]), fields[at]) != fields[at]:
            raise InputError(
                f"Line {number} of {path} gives {fields[at - 1]} a second class. "
                "Restore that list as it was downloaded."
            )
    return classes


def _read_devkit(path: Path, watch: Watch) -> dict[str, str]:
    from scipy.io import loadmat  # Slow to import.

    try:
        if path.is_dir():
            meta, truth = (_read_file(path / part, watch) for part in _DEVKIT_PARTS)
        else:
            meta, truth = _extract_devkit(_read_file(path, watch))
        # The list holds the challenge's own ids, which are not labels: meta.mat translates them.
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"].reshape(-1)
        wordnet_id = {int(synset[0]): str(synset[1]) for synset in synsets}
        return {
            f"ilsvrc2012_val_{number:08d}": wordnet_id[int(line)]
            for number, line in enumerate(truth.decode("utf-8-sig").split(), 1)
        }
    except InputError:
        raise
    except Exception as error:  # gzip, tarfile and SciPy each have their own ways to fail.
        raise InputError(
            f"The devkit {path} is incomplete or damaged ({type(error).__name__}: {error}). "
            f"It must hold {' and '.join(_DEVKIT_PARTS)}. Download it again."
        ) from error


def _extract_devkit(data: bytes) -> list[bytes]:
    found = {}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            part = "/".join(member.name.split("/")[-2:])
            if part in _DEVKIT_PARTS and (file := archive.extractfile(member)):
                found[part] = file.read(MAX_LIST_BYTES)
    return [found[part] for part in _DEVKIT_PARTS]


def _read_file(path: Path, watch: Watch) -> bytes:
    watch(path)
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_LIST_BYTES >> 20} MiB for labels.")
    return path.read_bytes()
