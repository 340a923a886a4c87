"""Hugging Face's Parquet shards. Their rows can only be read in order, so only `pack` reads them.

In the index, a sample's offset is its row, and its length the average of its shard.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from padchannel.data.index.classes import check_label
from padchannel.data.index.table import Entry
from padchannel.errors import InputError

PARQUET = "Hugging Face Parquet"

_COLUMNS = ("image.bytes", "image.path", "label")


def samples(shards: Sequence[Path]) -> Iterator[Entry]:
    for container, shard in enumerate(shards):
        with _opened(shard) as file:
            table = file.read(columns=["image.path", "label"]).flatten().to_pydict()
        length = shard.stat().st_size // max(1, len(table["label"]))
        for row, (name, label) in enumerate(zip(table["image.path"], table["label"], strict=True)):
            class_name = check_label(label, f"Row {row} of {shard}")
            yield Entry(str(name or f"{shard.stem}-{row:09d}"), class_name, container, row, length)


def read_images(shard: Path) -> Iterator[bytes]:
    """The bytes of each row's image."""
    with _opened(shard) as file:
        for batch in file.iter_batches(64, columns=["image.bytes"], use_threads=False):
            for image in batch.column("image").to_pylist():
                yield (image and image["bytes"]) or b""


def declared_classes(shard: Path) -> list[str]:
    with _opened(shard) as file, suppress(KeyError, TypeError, ValueError):
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return [str(name) for name in features["label"]["names"]]
    return []


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet  # Slow to import.

    try:
        with parquet.ParquetFile(shard) as file:
            found = [column.path for column in file.schema]
            if not set(_COLUMNS) <= set(found):
                raise InputError(
                    f"{shard} has the columns {', '.join(found)}. Expected {', '.join(_COLUMNS)}."
                )
            yield file
    except (ArrowException, OSError) as error:
        raise InputError(
            f"{shard} is not a whole Parquet file ({error}). Download it again."
        ) from error
