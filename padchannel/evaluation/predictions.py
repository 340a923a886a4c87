"""What a model answers for each image of a test set, as a table."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from padchannel.data.index.table import Index
from padchannel.data.loader import Batch
from padchannel.errors import InputError
from padchannel.evaluation import probes
from padchannel.evaluation.scoring import Predictor, top_five
from padchannel.files import replacing


def predict(
    predictor: Predictor,
    batches: Iterable[Batch],
    index: Index,
    asked: Sequence[str],
    restrict: bool,
) -> pd.DataFrame:
    """Numbers, with a row for each image. Only the probes follow `restrict`."""
    absent = torch.from_numpy(index.class_counts() == 0)
    is_subset, absent = bool(absent.any()), absent.to(predictor.device)

    def best(logits: Tensor, restricted: bool = restrict) -> Tensor:
        return top_five(logits.masked_fill(absent, -math.inf) if restricted else logits)

    columns = defaultdict(list)
    for images, labels in predictor.joined(batches):
        images, *moved = probes.crops(images, probes.SHIFT * ("shift" in asked))
        logits = predictor(images)
        ranked = {"": best(logits, False)}
        if is_subset:
            ranked["_restricted"] = best(logits, True)
        if "no-border" in asked:
            with probes.without_border(predictor.model) as has_mask:
                ranked["_no_border"] = best(predictor(images) if has_mask else logits)
        if "fake-border" in asked:
            crossed = probes.with_fake_border(predictor.normalise(images))
            ranked["_fake_border"] = best(predictor(crossed))
        for suffix, outputs in ranked.items():
            columns[f"prediction{suffix}"].append(outputs[:, 0])
            columns[f"top1{suffix}"].append(outputs[:, 0] == labels)
            columns[f"top5{suffix}"].append((outputs == labels[:, None]).any(1))
        columns["loss"].append(cross_entropy(logits, labels, reduction="none"))
        if moved:
            same = [best(predictor(crop))[:, 0] == best(logits)[:, 0] for crop in moved]
            columns["survives_shift"].append(torch.stack(same).float().mean(0))
    return pd.DataFrame({name: torch.cat(parts).cpu().numpy() for name, parts in columns.items()})


def named(numbers: pd.DataFrame, index: Index) -> pd.DataFrame:
    """The same with each image's name and class, and with classes for outputs."""
    classes = partial(pd.Categorical.from_codes, categories=pd.Index(index.classes))
    names = [index.name(sample).encode(errors="replace").decode() for sample in range(len(index))]
    table = pd.DataFrame({"image": names, "class": classes(index.labels)}).join(numbers)
    return table.assign(**{c: classes(table[c]) for c in table if c.startswith("prediction")})


def kept(path: Path, key: str, make: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """The predictions that an earlier command left there under this key, or else new ones."""
    if path.exists():
        try:
            if (table := pd.read_parquet(path)).attrs["padchannel"] == key:
                return table
        except (ValueError, KeyError):
            raise InputError(
                f"{path} exists and is not our predictions. Move it, or choose another --out."
            ) from None
    table = make()
    table.attrs["padchannel"] = key
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        table.to_parquet(file)
    return table


def score_lines(table: pd.DataFrame, averaged: bool) -> list[str]:
    """The last is the reference script's."""

    def accuracy(suffix: str) -> str:
        return " ".join(f"Acc@{k} {100 * table[f'top{k}{suffix}'].mean():.3f}" for k in (1, 5))

    titles = {
        "_restricted": f"Only the set's {table['class'].nunique():,} classes competing",
        "_no_border": "Probe no-border",
        "_fake_border": "Probe fake-border",
    }
    suffixes = [suffix for suffix in titles if f"top1{suffix}" in table]
    lines = [f"{titles[suffix]}: {accuracy(suffix)}" for suffix in suffixes]
    if "survives_shift" in table:
        survivors = 100 * table.survives_shift.mean()
        lines.append(f"Probe shift: {survivors:.3f}% of predictions survive")
    if "top1_restricted" in table:
        lines.append(f"All {len(table['class'].cat.categories):,} outputs competing:")
    return [*lines, f"Test: {'EMA' if averaged else ''} {accuracy('')}"]
