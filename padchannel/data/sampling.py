"""Which image comes when, and its luck, as pure functions of seed, epoch and position.

Everything is made from Philox's raw bits, which NumPy keeps stable across releases, unlike its
distributions. A run therefore resumes on the same images after an upgrade.
"""

import math

import numpy as np

DRAWS_PER_IMAGE = 24
_DRAWS_PER_COUNT = 4  # Philox yields four numbers each time its counter advances.
_ORDER, _AUGMENTATION = range(2)


def training_share(count: int, world_size: int, repeats: int) -> int:
    """How many images each rank trains on in an epoch."""
    # With repeats, torchvision's RASampler cuts the epoch to a multiple of 256 images.
    cut = count // 256 * 256 // world_size if repeats > 1 else 0
    return cut or math.ceil(count / world_size)


def shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    """A permutation of `count` samples."""
    # Sorting random keys that end in the sample's number is several times faster than argsort.
    low_bits = np.uint64((1 << count.bit_length()) - 1)
    keys = _bits(seed, epoch, _ORDER).random_raw(count)
    keys &= ~low_bits
    keys |= np.arange(count, dtype=np.uint64)
    keys.sort()
    keys &= low_bits
    return keys.view(np.int64)


def draws(seed: int, epoch: int, positions: range) -> np.ndarray:
    """For each position in the epoch, a row of numbers uniform in [0, 1)."""
    bits = _bits(seed, epoch, _AUGMENTATION, positions[0] * DRAWS_PER_IMAGE // _DRAWS_PER_COUNT)
    span = positions[-1] - positions[0] + 1
    raw = bits.random_raw((span, DRAWS_PER_IMAGE))[:: positions.step]
    return (raw >> np.uint64(11)) * 2.0**-53


def _bits(seed: int, epoch: int, purpose: int, start: int = 0) -> np.random.Philox:
    return np.random.Philox(key=seed % 2**64 + (epoch << 64), counter=start + (purpose << 192))
