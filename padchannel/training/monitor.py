"""Turning a run's position into speed, time left and a line for each epoch."""

import time
from collections.abc import Callable

from padchannel.config import TrainConfig
from padchannel.runs.folder import Metrics, best_epoch
from padchannel.runs.record import Progress
from padchannel.training.console import Console
from padchannel.units import duration, speed

_SECONDS_BETWEEN_REPORTS = 15
_TOLERABLE_WAIT = 0.05


class Monitor:
    """Informs people through `console`, and `padchannel status` through `report`."""

    def __init__(
        self, config: TrainConfig, steps: int, console: Console, report: Callable[[Progress], None]
    ) -> None:
        self.console = console
        self._config, self._steps, self._report = config, steps, report
        self._validation_seconds = self._reported = 0.0
        self._advised = False
        self.epoch_begins(0, 0)

    def epoch_begins(self, epoch: int, step: int) -> None:
        self._epoch, self._first_step, self._began = epoch, step, time.monotonic()

    def steps_done(self, step: int, means: tuple[float, float] | None) -> None:
        config, now = self._config, time.monotonic()
        step_seconds = (now - self._began) / (step - self._first_step)
        rate = config.batch_size * config.world_size / step_seconds
        epochs_done = self._epoch + step / self._steps
        epoch_seconds = self._steps * step_seconds + self._validation_seconds
        left = duration((config.epochs - epochs_done) * epoch_seconds)

        news = f"loss {means[0]:.4f}  top-1 {means[1]:.1f}  " if means else ""
        news += f"{speed(rate)} img/s  {left} left"
        self.console.progress(f"Epoch {self._epoch}", step, self._steps, news)
        if now - self._reported >= _SECONDS_BETWEEN_REPORTS:
            self._report(Progress(epochs_done=epochs_done, images_per_second=rate))
            self._reported = now

    def epoch_done(self, history: list[Metrics]) -> None:
        last = history[-1]
        self._validation_seconds = last["val_seconds"]
        parts = [
            f"Epoch {last['epoch']} done ({last['epoch'] + 1}/{self._config.epochs})",
            f"lr {last['lr']:.3g}",
            f"loss {last['train_loss']:.4f}",
            f"val top-1 {last['val_acc1']:.3f}",
            f"top-5 {last['val_acc5']:.3f}",
            f"best {best_epoch(history)['val_acc1']:.3f}",
            f"{speed(last['images_per_second'])} img/s",
        ]
        if "ema_val_acc1" in last:
            parts.append(f"EMA top-1 {last['ema_val_acc1']:.3f}")
        self.console.say("  ".join(parts))
        if last["data_wait_share"] > _TOLERABLE_WAIT and not self._advised:
            self._advised = True
            self.console.say(
                f"Training waited for data in {last['data_wait_share']:.0%} of that epoch. Convert "
                "the dataset with `padchannel pack`, keep it on a local SSD, or give the job more "
                "cores and --workers. The run continues across any of these."
            )
