"""Naming a dataset's classes, and matching them to a model's outputs, without guessing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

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
    index: Index, outputs: int, classes: list[str] | None, class_order: str | None
) -> Index:
    """`classes` names the model's outputs, where its checkpoint says what they are."""
    if classes is not None:
        return index.with_classes(classes)
    names, imagenet = index.classes, imagenet_classes()
    if outputs == len(imagenet) and not set(names).isdisjoint(imagenet):
        return index.with_classes(imagenet)

    if all(name.isdecimal() for name in names):
        everyone = [str(number) for number in range(outputs)]
        numeric = everyone if set(names) <= set(everyone) else sorted(names, key=int)
        if class_order is None and not index.numbered and numeric != sorted(numeric):
            raise InputError(
                "The classes are numbers, and the checkpoint does not say how it ordered them. Add "
                "--class-order numeric (2 before 10), or --class-order text (10 before 2, as "
                "torchvision's ImageFolder sorts them)."
            )
        names = tuple(sorted(numeric) if class_order == "text" else numeric)
    if len(names) != outputs:
        raise InputError(
            f"The model has {outputs:,} outputs and does not name them, but {index.root} has "
            f"{len(names):,} classes ({some(names)}). Give a dataset with all of its classes, or "
            "name ImageNet's folders by their WordNet ids."
        )
    return index.with_classes(names)
