"""The disk and the time that a study will take on this machine. No run folder is touched."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from padchannel.child import Child
from padchannel.config import TrainConfig
from padchannel.errors import InputError, PadChannelError, Stopped
from padchannel.runs.folder import BEST, CHECKPOINT, epochs_done
from padchannel.runs.record import DatasetRecord
from padchannel.study.plan import PlannedRun

IMAGENET = DatasetRecord(fingerprint="", classes=1000, train_images=1_281_167, val_images=50_000)
# The precision that was not asked for can be very slow, as mixed precision is on most CPUs.
_SECONDS_FOR_OTHER_PRECISION = 60


@dataclass(frozen=True)
class Pace:
    images_per_second: float
    seconds_per_epoch: float
    checkpoint_bytes: int
    tuning_ahead: bool
    """The run will tune before it starts, so this pace is the least to expect."""


@dataclass(frozen=True)
class Forecast:
    """What is left of some runs, at one precision."""

    epochs: list[int]
    paces: list[Pace]

    @property
    def images_per_second(self) -> float:
        return 1 / fmean(1 / pace.images_per_second for pace in self.paces)

    @property
    def tuning_ahead(self) -> bool:
        return any(pace.tuning_ahead for pace in self.paces)

    def seconds(self, devices: int = 1) -> float:
        """Each run goes to the device that is free first, as in the study itself."""
        busy_until = [0.0] * devices
        for epochs, pace in zip(self.epochs, self.paces, strict=True):
            busy_until[busy_until.index(min(busy_until))] += epochs * pace.seconds_per_epoch
        return max(busy_until)


class Forecaster:
    """Times each model and variant once for each precision, on the first device."""

    def __init__(self, devices: Sequence[str], dataset: DatasetRecord, tune: bool) -> None:
        self._devices, self._dataset, self._tune = devices, dataset, tune
        self._pace = cache(self._time)

    def forecast(self, runs: Sequence[PlannedRun], amp: bool) -> Forecast | None:
        """For unfinished runs. None if that is not their precision, and it could not be timed."""
        paces = [self.pace(run, amp) for run in runs]
        timed = [pace for pace in paces if pace]
        return Forecast([epochs_left(run) for run in runs], timed) if all(paces) else None

    def pace(self, run: PlannedRun, amp: bool) -> Pace | None:
        alike = {"seed": 0, "output_dir": None, "device": self._devices[0]}
        return self._pace(run.config.model_copy(update=alike), amp)

    def new_bytes(self, runs: Sequence[PlannedRun], devices: int = 0) -> int:
        """Two checkpoints stay with each run, and each device writes a third aside."""
        sizes = [
            ((pace := self.pace(run, run.config.amp)) and pace.checkpoint_bytes) or 0
            for run in runs
        ]
        missing = [
            sum(not (run.folder.path / f).exists() for f in (CHECKPOINT, BEST)) for run in runs
        ]
        return sum(n * size for n, size in zip(missing, sizes, strict=True)) + devices * max(sizes)

    def _time(self, config: TrainConfig, amp: bool) -> Pace | None:
        own = amp == config.amp
        config = TrainConfig.of(config.model_dump() | {"amp": amp})
        task = "padchannel.study.tasks:time_briefly"
        child = Child(task, config, self._dataset, len(self._devices), self._tune)
        try:
            return child.result(None if own or self._tune else _SECONDS_FOR_OTHER_PRECISION)
        except PadChannelError as error:
            if own or isinstance(error, Stopped):
                raise
            return None


def epochs_left(run: PlannedRun) -> int:
    with suppress(InputError):
        return max(0, run.config.epochs - epochs_done(run.folder.metrics()))
    return run.config.epochs
