"""Where caches live. They only ever save time, so no failure here may stop a job."""

import os
import time
from contextlib import suppress
from pathlib import Path

import xxhash

_KEPT_FOR_SECONDS = 30 * 24 * 3600


def cache_file(kind: str, key: object) -> Path:
    """The file for a key, which may not exist yet. Any use of it may raise OSError."""
    try:
        folder = cache_folder() / kind
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # In a container, the user may have no home.
        return Path(os.devnull, kind)  # Below a device, so it can be neither read nor written.
    suffix = f".padchannel-{kind}"
    path = folder / (xxhash.xxh3_128_hexdigest(ascii(key).encode()) + suffix)
    try:
        os.utime(path)
    except FileNotFoundError:
        _remove_unused(folder, suffix)
    except OSError:
        pass  # Read-only, and still of use.
    return path


def cache_folder() -> Path:
    if chosen := os.environ.get("PADCHANNEL_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "padchannel"


def _remove_unused(folder: Path, suffix: str) -> None:
    for path in folder.glob(f"*{suffix}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_FOR_SECONDS:
                path.unlink()
