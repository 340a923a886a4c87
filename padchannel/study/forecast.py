"""The disk and the time that a study will take, from a short timing on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from padchannel.errors import InputError
from padchannel.runs.folder import BEST, CHECKPOINT, epochs_done
from padchannel.study.child import Child
from padchannel.study.plan import PlannedRun

if TYPE_CHECKING:
    from padchannel.training.timing import Timing


@dataclass(frozen=True)
class Forecast:
    name: str
    epochs_left: int
    images_per_second: float | None = None
    seconds: float = 0
    checkpoint_bytes: int = 0
    new_bytes: int = 0


def forecast(runs: Sequence[PlannedRun], devices: Sequence[str]) -> Iterator[Forecast]:
    """Each model and variant is timed once, on the first device. No run folder is touched."""
    timings: dict[tuple[str, str], Timing] = {}
    for run in runs:
        if run.finished():
            yield Forecast(run.name, epochs_left=0)
            continue
        kind = run.config.model, run.config.variant
        if kind not in timings:
            config = run.config.model_copy(update={"device": devices[0]})
            timings[kind] = Child("time_briefly", config, len(devices)).result()
        timing, epochs_left = timings[kind], run.config.epochs
        with suppress(InputError):
            epochs_left -= epochs_done(run.folder.metrics())
        missing = sum(not (run.folder.path / name).exists() for name in (CHECKPOINT, BEST))
        yield Forecast(
            run.name,
            epochs_left,
            timing.images_per_second,
            epochs_left * timing.seconds_per_epoch,
            timing.checkpoint_bytes,
            missing * timing.checkpoint_bytes,
        )


def total_seconds(forecasts: Sequence[Forecast], devices: int) -> float:
    """Each run goes to the device that is free first, as in the study itself."""
    busy_until = [0.0] * devices
    for run in forecasts:
        busy_until[busy_until.index(min(busy_until))] += run.seconds
    return max(busy_until)


def total_bytes(forecasts: Sequence[Forecast], devices: int) -> int:
    """Two checkpoints stay with each run, and each device writes a third aside."""
    largest = max(run.checkpoint_bytes for run in forecasts)
    return sum(run.new_bytes for run in forecasts) + devices * largest
