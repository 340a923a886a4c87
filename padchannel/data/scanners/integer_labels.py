"""Class names for the layouts that label with integers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from padchannel.data.imagenet import imagenet_classes
from padchannel.data.index import Index, Sample
from padchannel.data.scanners.source import WORDNET_ID
from padchannel.errors import InputError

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
    layout: str, shards: Sequence[Path], samples: Iterable[Sample], declared: Sequence[str] = ()
) -> Index:
    """Name the classes on the evidence of shard names, file names and `declared` names."""
    seen: dict[int, set[str]] = defaultdict(set)  # The WordNet ids in each label's file names.

    def noting() -> Iterator[Sample]:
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
