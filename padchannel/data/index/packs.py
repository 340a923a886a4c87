"""A pack's manifest, and the splits that it names. docs/pack-format.md gives the layout."""

import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

from padchannel.data.index.storage import load_index
from padchannel.data.index.table import LOOSE, Index, Source
from padchannel.errors import InputError, reason
from padchannel.files import replace_text

PACK = "pack"
MANIFEST = "padchannel-pack.json"
VERSION = 1
REPAIR = "Copy it again, or repair it by running the same `padchannel pack` command."
PACK_SPLITS = ("train", "val", "all")


class PackedSplit(NamedTuple):
    fingerprint: str
    data_bytes: int


def write_manifest(root: Path, splits: dict[str, PackedSplit]) -> None:
    """With no splits, this marks a pack as begun and not finished."""
    entries = {name: split._asdict() for name, split in splits.items()}
    replace_text(root / MANIFEST, json.dumps({"version": VERSION, "splits": entries}, indent=2))


def read_manifest(root: Path) -> dict[str, PackedSplit]:
    try:
        manifest = json.loads((root / MANIFEST).read_bytes())
        version = manifest["version"]
        if version == VERSION:
            entries = manifest["splits"]
            if not set(entries) <= set(PACK_SPLITS):
                raise ValueError("unknown split")
            return {
                name: PackedSplit(str(entry["fingerprint"]), int(entry["data_bytes"]))
                for name, entry in entries.items()
            }
    except FileNotFoundError as error:
        raise DamagedPackError(root, f"{MANIFEST} is missing") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise DamagedPackError(root, f"{MANIFEST} is malformed") from None
    raise InputError(
        f"{root} is a pack of format {version!r}, and this release reads format {VERSION}. "
        "Upgrade padchannel."
    )


class DamagedPackError(InputError):
    def __init__(self, root: Path, fault: str) -> None:
        super().__init__(f"The pack {root} is cut or damaged: {fault}. {REPAIR}")


def is_pack(names: list[str]) -> bool:
    return MANIFEST in names or any(
        {f"{split}.data", f"{split}.index"} <= set(names) for split in PACK_SPLITS
    )


def pack_sources(root: Path) -> dict[str, Source]:
    splits = read_manifest(root)
    if not splits:
        raise InputError(
            f"The pack {root} is unfinished. Run the same `padchannel pack` command to continue."
        )
    return {name: Source(PACK, root, partial(_load, root, name, splits[name])) for name in splits}


def _load(root: Path, name: str, split: PackedSplit, _watch: object) -> Index:
    file = f"{name}.index"
    try:
        index, _ = load_index(root / file, root)
        if (
            (index.layout, index.containers) != (PACK, (f"{name}.data",))
            or index.fingerprint != split.fingerprint
            or (index.places["container"] == LOOSE).any()
        ):
            raise ValueError("it belongs to another pack")
        file = f"{name}.data"
        if (size := (root / file).stat().st_size) < split.data_bytes:
            raise ValueError(f"it has {size:,} of its {split.data_bytes:,} bytes")
    except (ValueError, FileNotFoundError) as error:
        raise DamagedPackError(root, f"{file}: {reason(error)}") from error
    return index
