"""What a run tells the world as it goes: its terminal, its log and its folder."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from padchannel.config import TrainConfig
from padchannel.errors import Stopped, explain
from padchannel.files import WriteQueue
from padchannel.runs.checkpoint import Checkpoint
from padchannel.runs.folder import LOG, Metrics, best_epoch
from padchannel.runs.record import Progress
from padchannel.runs.writer import RunWriter
from padchannel.terminal import Terminal, duration, speed

_SECONDS_BETWEEN_REPORTS = 15
_TOLERABLE_WAIT = 0.05


class Reporter:
    """Only the leading rank has a `folder`. Writes to it are made behind the training."""

    def __init__(
        self, config: TrainConfig, steps: int, terminal: Terminal, folder: RunWriter | None
    ) -> None:
        self.terminal, self._folder = terminal, folder
        self._config, self._steps, self._writes = config, steps, WriteQueue()
        self._validation_seconds = self._reported = 0.0
        self._advised = False
        self.failed = self._writes.failed
        self.epoch_begins(0, 0)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Leave the reason for an early end where a person, and `status`, will look for it."""
        self.terminal.log_file = self._folder.path / LOG if self._folder else None
        try:
            with self._writes:
                yield
        except Stopped as stopped:
            self.terminal.log(str(stopped))
            raise
        except Exception as error:
            self.terminal.log(reason := str(explain(error)))
            if self._folder:
                self._folder.report_failure(reason)
            raise

    def save(self, state: Callable[[], Checkpoint], wait: bool) -> None:
        assert self._folder is not None
        self._writes.wait()  # so that there is only ever one copy in memory
        self._writes.add(partial(self._folder.commit, state()))
        if wait:
            self._writes.wait()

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
        line = f"Epoch {self._epoch}  step {step}/{self._steps}  {news}"
        self.terminal.progress(f"Epoch {self._epoch}", step, self._steps, news, line)
        if self._folder and now - self._reported >= _SECONDS_BETWEEN_REPORTS:
            progress = Progress(epochs_done=epochs_done, images_per_second=rate)
            self._writes.add(partial(self._folder.report, progress))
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
        self.terminal.say("  ".join(parts))
        if last["data_wait_share"] > _TOLERABLE_WAIT and not self._advised:
            self._advised = True
            self.terminal.say(
                f"Training waited for data in {last['data_wait_share']:.0%} of that epoch. Convert "
                "the dataset with `padchannel pack`, keep it on a local SSD, or give the job more "
                "cores and --workers. The run continues across any of these."
            )
