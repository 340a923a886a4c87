"""Naming a dataset's classes, and matching them to a model's outputs, without guessing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from padchannel.data.index.table import WORDNET_ID, Entry, Index
from padchannel.errors import InputError, some

_LABEL_DIGITS = 6
_IMAGENET_SHARD = re.compile(r"imagenet[-_]?1k", re.IGNORECASE)
# Hugging Face appends the class to each file name. Without it, the stems are those of the download.
_APPENDED_CLASS = re.compile(r"(?<=\d)_n\d{8}(?=\.\w+$)")


def check_label(label: object, where: str) -> str:
    """A label as the class name that `index_integer_labels` expects, which sorts as a number."""
    text = str(label)
    if not (text.isascii() and text.isdigit() and len(text) <= _LABEL_DIGITS):
        raise InputError(
            f"{where} has the label {label!r}. Expected a whole number from 0 to "
            f"{10**_LABEL_DIGITS - 1:,}; a test split without labels cannot be used."
        )
    return text.zfill(_LABEL_DIGITS)


def index_integer_labels(
    layout: str, shards: Sequence[Path], samples: Iterable[Entry], declared: Sequence[str] = ()
) -> Index:
    """Name the classes on the evidence of shard names, file names and `declared` names."""
    seen: dict[int, set[str]] = defaultdict(set)  # The WordNet ids in each label's file names.

    def noting() -> Iterator[Entry]:
        for sample in samples:
            seen[int(sample.class_name)].update(WORDNET_ID.findall(sample.name)[-1:])
            yield sample._replace(name=_APPENDED_CLASS.sub("", sample.name))

    index = Index.build(layout, shards[0].parent, noting(), [shard.name for shard in shards])
    numbers = tuple(map(int, index.classes))
    if not numbers:
        return index
    ids = [min(seen[number]) for number in numbers if len(seen[number]) == 1]
    if len(set(ids)) == len(numbers):
        return replace(index, classes=tuple(ids), numbers=numbers)

    is_imagenet = all(_IMAGENET_SHARD.match(shard.name) for shard in shards) or (
        len(declared) == len(imagenet_classes()) and declared[0].startswith("tench")
    )
    names = imagenet_classes() if is_imagenet else declared
    if names and numbers[-1] >= len(names):
        raise InputError(
            f"The shards in {index.root} have the label {numbers[-1]}, but only {len(names):,} "
            "classes. Labels must count from 0."
        )
    if is_imagenet:
        return replace(index, classes=tuple(names[n] for n in numbers), numbers=numbers)

    # Other datasets keep their own numbering, gaps included, as models trained elsewhere expect.
    numbered = not names or len(set(names)) < len(names)
    if numbered:
        names = [str(number) for number in range(numbers[-1] + 1)]
    index = replace(index, classes=tuple(names[n] for n in numbers)).with_classes(names)
    return replace(index, numbers=tuple(range(len(names))), numbered=numbered)


@cache
def imagenet_classes() -> tuple[str, ...]:
    """The 1,000 WordNet ids, sorted. A class's label is its place here."""
    return tuple(files(__package__).joinpath("imagenet_classes.txt").read_text().split())


def label_for_model(
    index: Index, outputs: int, classes: Sequence[str] | None, class_order: str | None
) -> tuple[Index, list[str]]:
    """The samples labelled by the model's outputs, and what the user should know of that.

    `classes` names the outputs, where the checkpoint says what they are.
    """
    names, imagenet = index.classes, imagenet_classes()
    numbered = all(name.isdecimal() for name in names)
    if classes is None and outputs == len(imagenet) and not set(names).isdisjoint(imagenet):
        classes = imagenet
    if classes is None:
        names = _by_number(index, outputs, class_order) if numbered else names
        if len(names) != outputs:
            raise InputError(
                f"The model has {outputs:,} outputs and does not name them, but {index.root} has "
                f"{len(names):,} classes ({some(names)}). Give a dataset with all of its classes, "
                "or name ImageNet's folders by their WordNet ids."
            )
        labelled = index.with_classes(names)
    elif numbered and not any(name.isdecimal() for name in classes):
        # ImageNet's numbers are known, as ImageNetV2 uses them. Any others need the user's word.
        known = "numeric" if tuple(classes) == imagenet or index.numbered else None
        if not (class_order := class_order or known):
            raise InputError(
                f"The classes in {index.root} are numbers, and the model's are {some(classes)}. "
                "If class N is the model's output N, add --class-order numeric."
            )
        labelled = index.with_classes(_numbers(index, outputs, class_order))
        labelled = replace(labelled, classes=tuple(classes))
    else:
        return index.with_classes(classes), []

    notes = _misnumbered(index, labelled)
    if numbered and len(index.classes) < outputs:
        notes.append(
            f"The {len(index.classes):,} numbered classes are taken for some of the model's "
            f"{outputs:,} outputs. If they are another dataset's numbers, the score means nothing"
        )
    return labelled, notes


def training_label_notes(train: Index, val: Index) -> list[str]:
    notes = _misnumbered(train, train)
    if lacking := val.empty_classes():
        notes.append(f"Validation has no images of {len(lacking):,} classes: {some(lacking)}")
    return notes


def _by_number(index: Index, outputs: int, class_order: str | None) -> tuple[str, ...]:
    """For a model that does not name its outputs."""
    within = max(map(int, index.classes)) < outputs
    numeric = _numbers(index, outputs, "numeric") if within else sorted(index.classes, key=int)
    if class_order is None and not index.numbered and numeric != sorted(numeric):
        raise InputError(
            "The classes are numbers, and the checkpoint does not say how it ordered them. Add "
            "--class-order numeric (2 before 10), or --class-order text (10 before 2, as "
            "torchvision's ImageFolder sorts them)."
        )
    return tuple(sorted(numeric) if class_order == "text" else numeric)


def _numbers(index: Index, outputs: int, class_order: str) -> list[str]:
    """Each output's number, spelt as the dataset spells it, such as 007."""
    spelt, width = {int(name): name for name in index.classes}, min(map(len, index.classes))
    padded = any(len(name) > 1 and name.startswith("0") for name in index.classes)
    numbers = [spelt.get(n, str(n).zfill(width * padded)) for n in range(outputs)]
    return sorted(numbers) if class_order == "text" else numbers


def _misnumbered(index: Index, labelled: Index) -> list[str]:
    if not all(name.isdecimal() for name in index.classes):
        return []
    own, first = np.unique(index.labels, return_index=True)
    pairs = zip((index.classes[label] for label in own), labelled.labels[first], strict=True)
    if wrong := [f"{name} has label {label}" for name, label in pairs if int(name) != label]:
        return [f"Numbered classes do not have their own numbers as labels: {some(wrong, 3)}"]
    return []
