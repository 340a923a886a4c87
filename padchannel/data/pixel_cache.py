"""Validation crops, decoded once and shared by every run on the machine.

Each sample has a fixed slot: its pixels, then their checksum seeded with the name, size and times
of its file. A slot that is unwritten, half written or stale fails that check and is decoded
again. So runs need no locks, and may be killed at any moment.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import numpy as np
import PIL
import xxhash

from padchannel.caches import cache_file
from padchannel.data.index.table import Index
from padchannel.data.presets import EvalPreset

_CHECKSUM_BYTES = 8


class PixelCache:
    def __init__(self, index: Index, preset: EvalPreset) -> None:
        self._index = index
        self._slot_bytes = 3 * preset.side**2 + _CHECKSUM_BYTES
        key = index.root.resolve(), index.containers, index.stems_digest, preset, PIL.__version__
        self.path = cache_file("validation", key)

    def fill(
        self, samples: Sequence[int], out: np.ndarray, decode: Callable[[int], np.ndarray]
    ) -> None:
        with ExitStack() as stack:
            file = self._open(stack)
            has_room = file is not None and self._has_room(file)
            for sample, pixels in zip(samples, out, strict=False):
                stamp = self._stamp(sample)
                if file is None or stamp is None:
                    pixels[...] = decode(sample)
                    continue
                offset, stored = sample * self._slot_bytes, bytearray(_CHECKSUM_BYTES)
                with suppress(OSError):
                    os.preadv(file, [pixels.data, stored], offset)
                if stored != xxhash.xxh3_64_digest(pixels.data, stamp):
                    pixels[...] = decode(sample)
                    if has_room:
                        checksum = xxhash.xxh3_64_digest(pixels.data, stamp)
                        with suppress(OSError):
                            os.pwritev(file, [pixels.data, checksum], offset)

    def _open(self, stack: ExitStack) -> int | None:
        for flags in (os.O_RDWR | os.O_CREAT, os.O_RDONLY):
            with suppress(OSError):
                file = os.open(self.path, flags, 0o666)
                stack.callback(os.close, file)
                return file
        return None

    def _has_room(self, file: int) -> bool:
        """Never take more than half of the free space, which checkpoints need more."""
        with suppress(OSError):
            missing = len(self._index) * self._slot_bytes - 512 * os.fstat(file).st_blocks
            disk = os.fstatvfs(file)
            return 2 * missing <= disk.f_bavail * disk.f_frsize
        return False

    def _stamp(self, sample: int) -> int | None:
        try:
            return self._index.stamp(sample)
        except OSError:
            return None  # Decoding will say what is wrong with the file.
