"""What a run tells the world as it goes: its terminal, its log and its folder."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from padchannel.config import TrainConfig
from padchannel.errors import Stopped, explain
from padchannel.runs.checkpoint import Checkpoint
from padchannel.runs.events import Point, append_events
from padchannel.runs.folder import EVENTS, LOG, Metrics, best_epoch
from padchannel.runs.record import Progress
from padchannel.runs.writer import RunWriter
from padchannel.terminal import Terminal, duration, speed
from padchannel.watchdog import doing, seconds_until_suspect

SAVING_SECONDS = 60
"""How long a stop waits for a checkpoint."""
_SECONDS_BETWEEN_REPORTS = 15
_POINTS_IN_AN_EPOCH = 200
_TOLERABLE_WAIT = 0.05


class Reporter:
    """Only the leading rank has a `folder`. Writes to it are made behind the training."""

    def __init__(
        self, config: TrainConfig, steps: int, terminal: Terminal, folder: RunWriter | None
    ) -> None:
        self.terminal, self._folder = terminal, folder
        self._config, self._steps = config, steps
        self._writer = ThreadPoolExecutor(1, "padchannel-writer")
        self._write: Future[None] | None = None
        self._validation_seconds, self._advised, self._context = 0.0, False, ""
        self._progress, self._points = Progress(), deque[Point]()

    @contextmanager
    def reporting(self, context: Callable[[], str] = str) -> Iterator[None]:
        """Keep `status` informed, also of an early end. `context` says how the study stands."""
        over = threading.Event()
        pulse = threading.Thread(target=self._pulse, args=(over, context), daemon=True)
        if self._folder:
            self.terminal.log_file = self._folder.path / LOG
            pulse.start()
        try:
            with self._writer:
                try:
                    yield
                finally:
                    doing("writing a checkpoint", slow=True, grace=SAVING_SECONDS)
                    over.set()
                    if pulse.is_alive():
                        pulse.join()
                    self._finish_write()
        except (Exception, Stopped) as error:
            record_end(error, self.terminal)
            raise

    def save(self, state: Callable[[], Checkpoint] | None, wait: bool) -> None:
        if self._folder and state:
            self._finish_write()  # so that there is only ever one copy in memory
            self._write = self._writer.submit(self._folder.commit, state())
        if wait:
            self._finish_write()

    def _finish_write(self) -> None:
        if self._write:
            self._write.result()

    def failed(self) -> bool:
        """Whether a write has left an error, which the next `save` raises."""
        return bool(self._write and self._write.done() and self._write.exception())

    def epoch_begins(self, epoch: int, step: int, rate: float, sums: dict[str, float]) -> None:
        self._epoch, self._first_step, self._began = epoch, step, time.monotonic()
        self._rate, self._plotted = rate, (step, self._began, sums)
        self._progress.epochs_done = epoch + step / self._steps

    def steps_done(self, step: int, sums: dict[str, float] | None) -> None:
        config, now = self._config, time.monotonic()
        step_seconds = (now - self._began) / (step - self._first_step)
        rate = config.batch_size * config.world_size / step_seconds
        epochs_done = self._epoch + step / self._steps
        epoch_seconds = self._steps * step_seconds + self._validation_seconds
        left = duration((config.epochs - epochs_done) * epoch_seconds)
        self._progress = Progress(epochs_done=epochs_done, images_per_second=rate)

        news = f"{speed(rate)} img/s  {left} left{self._context}"
        if sums and (images := sums["images"]):
            loss, top1 = sums["loss"] / images, 100 * sums["correct"] / images
            news = f"loss {loss:.4f}  top-1 {top1:.1f}  {news}"
            self._plot(step, now, sums)
        line = f"Epoch {self._epoch}  step {step}/{self._steps}  {news}"
        self.terminal.progress(f"Epoch {self._epoch}", step, self._steps, news, line)

    def _plot(self, step: int, now: float, sums: dict[str, float]) -> None:
        """A point for TensorBoard, of the steps since the last one."""
        earlier_step, then, earlier = self._plotted
        steps, images = step - earlier_step, sums["images"] - earlier["images"]
        if self._folder and images > 0 and steps >= self._steps / _POINTS_IN_AN_EPOCH:
            trained = steps * self._config.batch_size * self._config.world_size
            values = {
                "step/loss": (sums["loss"] - earlier["loss"]) / images,
                "step/lr": self._rate,
                "step/images_per_second": trained / (now - then),
            }
            self._points.append((self._epoch * self._steps + step, time.time(), values))
            self._plotted = step, now, sums

    def _pulse(self, over: threading.Event, context: Callable[[], str]) -> None:
        assert self._folder is not None
        # A file for each launch, since a kill may leave the last one cut short.
        events = self._folder.path / f"{EVENTS}.{time.time_ns()}"
        interval, last = min(_SECONDS_BETWEEN_REPORTS, 60 * self._config.stall_minutes / 8), False
        while not last:
            last = over.is_set()
            stalled_at = None if last else time.time() + seconds_until_suspect() + interval
            self._folder.report(self._progress.model_copy(update={"stalled_at": stalled_at}))
            if self._points:
                append_events(events, [self._points.popleft() for _ in range(len(self._points))])
            self._context = "" if last else context()
            over.wait(interval)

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


def record_end(error: BaseException, terminal: Terminal) -> None:
    """Leave the reason for an early end where a person, and `status`, will look for it."""
    error = explain(error) if isinstance(error, Exception) else error
    terminal.log(str(error))
    if terminal.log_file and not isinstance(error, Stopped):
        RunWriter(terminal.log_file.parent).report_failure(error)
