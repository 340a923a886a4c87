"""From a dataset to batches on the device."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache

import torch

from padchannel.config import TrainConfig
from padchannel.data.index.table import Index
from padchannel.data.loader import Batch, ImageLoader
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.hardware.distributed import Group

# Work queued on a GPU beyond this gains nothing, and a request to stop would have to wait for it.
_MAX_SECONDS_AHEAD = 0.5


def build_loader(
    index: Index,
    split: str,
    config: TrainConfig,
    device: torch.device,
    group: Group,
    margin: int = 0,
) -> ImageLoader:
    preset: TrainPreset | EvalPreset
    if split == "train":
        preset = TrainPreset(
            crop_size=config.train_crop_size,
            crop_scale=config.train_crop_scale,
            interpolation=config.interpolation,
            auto_augment=config.auto_augment,
            ra_magnitude=config.ra_magnitude,
            augmix_severity=config.augmix_severity,
        )
    else:
        preset = EvalPreset(
            config.val_resize_size, config.val_crop_size, config.interpolation, margin
        )
    repeated = split == "train" and config.ra_sampler and group.size > 1
    return ImageLoader(
        index,
        split,
        batch_size=config.batch_size,
        seed=config.seed or 0,
        workers=config.workers,
        preset=preset,
        rank=group.rank,
        world_size=group.size,
        repeats=config.ra_reps if repeated else 1,
        pin_memory=device.type == "cuda",
    )


class Feed:
    """One pass of batches, moved to the device as uint8, which is a quarter of the bytes."""

    def __init__(self, batches: Iterable[Batch], device: torch.device) -> None:
        self._batches, self._device = batches, device
        self.waited = 0.0
        """Seconds in which the device had nothing to do for want of a batch."""

    def __iter__(self) -> Iterator[Batch]:
        return self._to_gpu() if self._device.type == "cuda" else self._on_cpu()

    def _on_cpu(self) -> Iterator[Batch]:
        asked = time.monotonic()
        for batch in self._batches:
            self.waited += time.monotonic() - asked
            yield batch
            asked = time.monotonic()

    def _to_gpu(self) -> Iterator[Batch]:
        """Python runs ahead of the GPU, so copies overlap steps, and only the GPU can time a wait.

        Two marks surround each batch's arrival. Unless it is late, the GPU passes both at once.
        """
        copying, computing = _copy_stream(self._device), torch.cuda.current_stream(self._device)
        marks: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()
        asked, step_seconds = _mark(computing), 0.0
        for batch in self._batches:
            with torch.cuda.stream(copying):
                images, labels = (tensor.to(self._device, non_blocking=True) for tensor in batch)
            computing.wait_stream(copying)
            images.record_stream(computing)
            labels.record_stream(computing)
            marks.append((asked, _mark(computing)))
            yield images, labels

            asked = _mark(computing)
            if len(marks) > 2 and len(marks) * step_seconds > _MAX_SECONDS_AHEAD:
                marks[1][0].synchronize()
            while len(marks) > 1 and marks[1][0].query():
                wanted, arrived = marks.popleft()
                self.waited += wanted.elapsed_time(arrived) / 1000
                step_seconds = arrived.elapsed_time(marks[0][0]) / 1000
        asked.synchronize()
        self.waited += sum(wanted.elapsed_time(arrived) for wanted, arrived in marks) / 1000


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """Only one, since each stream keeps freed memory to itself."""
    return torch.cuda.Stream(device)


def _mark(stream: torch.cuda.Stream) -> torch.cuda.Event:
    return stream.record_event(torch.cuda.Event(enable_timing=True, blocking=True))
