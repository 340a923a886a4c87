"""Batches of images from any dataset, in an order that depends only on the seed and the epoch."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np
import torch

from padchannel.data import sampling
from padchannel.data.batches import Filler, Job
from padchannel.data.dataset import check_split, open_split
from padchannel.data.index.table import Index
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.data.workers import Workers, usable_cores
from padchannel.errors import InputError

Batch = tuple[torch.Tensor, torch.Tensor]

# Enough for any one GPU. More would only hold memory.
MAX_DEFAULT_WORKERS = 32


class ImageLoader(AbstractContextManager["ImageLoader"]):
    """Yields uint8 images (N x 3 x H x W, channels-last) and int64 labels. Each pass is an epoch.

    The "train" split is shuffled, and every rank gets as many images as any other. The "val"
    split is in order, and each image goes to exactly one rank. `repeats` is repeated
    augmentation. `workers` processes do the decoding: by default one for each usable core, and
    with 0 the calling thread. No setting but `seed` and `preset` changes an image's pixels.
    """

    def __init__(
        self,
        source: str | Path | Index,
        split: str,
        *,
        batch_size: int = 32,
        seed: int = 0,
        workers: int | None = None,
        preset: TrainPreset | EvalPreset | None = None,
        rank: int = 0,
        world_size: int = 1,
        repeats: int = 1,
        pin_memory: bool = False,
    ) -> None:
        check_split(split)
        self.workers = min(usable_cores(), MAX_DEFAULT_WORKERS) if workers is None else workers
        _check_at_least(1, batch_size=batch_size, world_size=world_size, repeats=repeats)
        _check_at_least(0, workers=self.workers, rank=rank)
        if not isinstance(seed, int | np.integer):
            raise InputError(f"seed is {seed!r}; give a whole number.")
        if rank >= world_size:
            raise InputError(f"rank is {rank}; it must be less than world_size, {world_size}.")
        self.index = source if isinstance(source, Index) else open_split(source, split)
        self.classes = self.index.classes
        self.batch_size, self.seed = batch_size, int(seed)
        self._training = split == "train"
        self.preset = preset or (TrainPreset() if self._training else EvalPreset())
        self._fill = Filler(self.index, self.preset, cached=not self._training)
        self._repeats, self._pin_memory = repeats, pin_memory and torch.cuda.is_available()

        end = len(self.index)
        if self._training:
            end = world_size * sampling.training_share(end, world_size, repeats)
        self._positions = range(rank, end, world_size)
        self.samples = len(self._positions)
        self._epoch = self._start = 0
        self._pool: Workers | None = None

    def __len__(self) -> int:
        return math.ceil(self.samples / self.batch_size)

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Make the next pass this epoch, without its first `start` batches."""
        _check_at_least(0, epoch=epoch, start=start)
        self._epoch, self._start = int(epoch), int(start)

    def __iter__(self) -> Iterator[Batch]:
        jobs = self._jobs(self._epoch, self._start)
        self.set_epoch(self._epoch + 1)
        return self._from_workers(jobs) if self.workers else self._from_this_thread(jobs)

    def close(self) -> None:
        """Stop the workers. Another pass starts them again."""
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _jobs(self, epoch: int, start: int) -> Iterator[Job]:
        count = len(self.index)
        order = sampling.shuffled(count, self.seed, epoch) if self._training else None
        for first in range(start * self.batch_size, self.samples, self.batch_size):
            positions = self._positions[first : first + self.batch_size]
            samples = np.array(positions)
            if order is not None:
                samples = order[samples // self._repeats % count]
            yield Job(samples.tolist(), self.seed, epoch, positions)

    def _from_this_thread(self, jobs: Iterator[Job]) -> Iterator[Batch]:
        for job in jobs:
            batch, pixels = self._allocate(job)
            self._fill(job, pixels)
            yield batch

    def _from_workers(self, jobs: Iterator[Job]) -> Iterator[Batch]:
        if self._pool is None:
            size = self.preset.side
            self._pool = Workers(
                min(self.workers, max(1, len(self))),
                self._fill,
                shape=(min(self.batch_size, self.samples), size, size, 3),
                prepare=partial(torch.set_num_threads, 1),
            )
        batches: deque[Batch] = deque()

        def with_room(job: Job) -> tuple[Job, np.ndarray]:
            batch, pixels = self._allocate(job)
            batches.append(batch)
            return job, pixels

        for _ in self._pool.map(map(with_room, jobs)):
            yield batches.popleft()

    def _allocate(self, job: Job) -> tuple[Batch, np.ndarray]:
        """A new batch that lacks only its pixels, and the array through which to write them."""
        count, size = len(job.samples), self.preset.side
        shape = count, size, size, 3
        labels = torch.from_numpy(self.index.labels[job.samples].astype(np.int64))
        if self._pin_memory:
            images = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True)
            labels = labels.pin_memory()
        else:  # NumPy asks for huge pages, which saves most of the cost of fresh memory.
            images = torch.from_numpy(np.empty(shape, np.uint8))
        return (images.permute(0, 3, 1, 2), labels), images.numpy()


def _check_at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} is {value!r}; give a whole number, {least} or more.")
