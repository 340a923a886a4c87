"""Fewer classes or images, as a view of the index. No seed or layout changes the choice."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_dataset
from padchannel.data.index.table import Index
from padchannel.errors import InputError, some, suggest


def open_data(config: TrainConfig) -> tuple[Index, Index]:
    """The training and validation images that the recipe asks for."""
    train, val = open_dataset(config.required_data_path())
    if config.classes:
        chosen = choose_classes(train, config.classes)
        train, val = only_classes(train, chosen), only_classes(val, chosen)
    if count := config.images_per_class:
        if count > (most := train.class_counts().max()):
            raise InputError(
                f"--images-per-class is {count:,}, but no class in {train.root} has over {most:,}."
            )
        # Classes are contiguous, so a sample's place in its own is its distance from the first.
        firsts = np.flatnonzero(np.diff(train.labels, prepend=-1))
        starts = np.repeat(firsts, np.diff(firsts, append=len(train)))
        train = _selected(train, np.arange(len(train)) - starts < count)
    return train, val


def choose_classes(index: Index, wanted: int | Sequence[str]) -> list[str]:
    """A number takes the classes whose names have the lowest SHA-256."""
    if isinstance(wanted, int):
        if wanted > len(index.classes):
            raise InputError(
                f"--classes is {wanted:,}, but {index.root} has only {len(index.classes):,}."
            )
        ranked = sorted(index.classes, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
        wanted = ranked[:wanted]
    if unknown := sorted(set(wanted).difference(index.classes)):
        raise InputError(
            f"--classes lists {some(unknown)}, which {index.root} lacks."
            f"{suggest(unknown[0], index.classes)} Its classes are {some(index.classes)}."
        )
    chosen = set(wanted)
    return [name for name in index.classes if name in chosen]


def only_classes(index: Index, names: Sequence[str]) -> Index:
    keep = np.isin(index.classes, names)[index.labels]
    if not keep.any():
        raise InputError(f"{index.root} has no image of the classes {some(names)}.")
    return _selected(index, keep).with_classes(names)


def _selected(index: Index, keep: np.ndarray) -> Index:
    """The index that a scan of those samples alone would give."""
    lengths = np.diff(index.places["name_end"], prepend=0)
    names, places = index.names[np.repeat(keep, lengths)], index.places[keep]
    places["name_end"] = np.cumsum(lengths[keep])
    digest = hashlib.sha256(_stems(names, places["name_end"]).data).hexdigest()
    return replace(
        index, labels=index.labels[keep], places=places, names=names, stems_digest=digest
    )


def _stems(names: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each name without its folder and suffix, and a zero after it. A loop would take seconds."""

    def last(character: str) -> np.ndarray:
        places = np.append(-1, np.flatnonzero(names == ord(character)))
        return places[np.searchsorted(places, ends) - 1]

    starts = np.maximum(np.append(0, ends[:-1]), last("/") + 1)
    stops = np.where((dots := last(".")) > starts, dots, ends)
    stretches = np.diff(np.column_stack([starts, stops]).ravel(), prepend=0)
    stems = names[: stops[-1]][np.repeat(np.tile([False, True], len(ends)), stretches)]
    return np.insert(stems, np.cumsum(stops - starts), 0)
