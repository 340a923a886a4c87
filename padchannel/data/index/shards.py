"""Numbered files that make up a split, and whether they are all there."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from padchannel.data.index import parquet, tars
from padchannel.data.index.classes import index_integer_labels
from padchannel.data.index.table import WORDNET_ID, Index, Source, Watch
from padchannel.errors import InputError, some

_SHARD = re.compile(
    r"(?P<prefix>.*?)(?P<number>\d{1,6})(-of-(?P<total>\d{1,6})(-\w+)?)?\.(?P<kind>tar|parquet)"
)


def find_shards(folder: Path, names: Sequence[str], words: Sequence[str] = ()) -> Source | None:
    """The shards among a folder's files; with `words`, only those that have one in their name."""
    matches = [
        match
        for name in names
        if (match := _SHARD.fullmatch(name))
        and not WORDNET_ID.fullmatch(Path(name).stem)
        and (not words or set(words) & set(re.findall("[a-z]+", match["prefix"].lower())))
    ]
    if not matches:
        return None
    matches.sort(key=lambda match: int(match["number"]))
    shards = [folder / match.string for match in matches]
    layout = tars.WEBDATASET if matches[0]["kind"] == "tar" else parquet.PARQUET

    def scan(_: Watch) -> Index:
        _check_complete(folder, matches)
        if layout == tars.WEBDATASET:
            return index_integer_labels(layout, shards, tars.webdataset_samples(shards))
        declared = parquet.declared_classes(shards[0])
        return index_integer_labels(layout, shards, parquet.samples(shards), declared)

    return Source(layout, folder, scan, tuple(shards))


def _check_complete(folder: Path, matches: Sequence[re.Match[str]]) -> None:
    """An unfinished download would otherwise train quietly on part of the data."""
    series = {(match["prefix"], match["total"], match["kind"]): match.string for match in matches}
    if len(series) > 1:
        raise InputError(
            f"{folder} mixes several series of shards: {some(sorted(series.values()))}. "
            "Keep one series for each split."
        )
    numbers = {int(match["number"]) for match in matches}
    total = int(matches[0]["total"] or _listed_total(folder, matches[0].string))
    first = 1 if total and total == max(numbers) and 0 not in numbers else 0
    expected = range(first, max(first + total, max(numbers) + 1))
    if missing := [number for number in expected if number not in numbers]:
        raise InputError(
            f"{folder} has {len(numbers):,} of the {len(expected):,} shards like "
            f"{matches[0].string}. Missing numbers: {some(missing)}. Finish the download, or to "
            "use only these, put them in a folder of their own and number them from 0."
        )


def _listed_total(folder: Path, shard: str) -> int:
    """How many shards timm's `_info.json` lists for the split. 0 if it does not say."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        for split in json.loads((folder / "_info.json").read_bytes())["splits"].values():
            if shard in split["filenames"]:
                return len(split["filenames"])
    return 0
