"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from torch import nn

from padchannel.data.loader import ImageLoader
from padchannel.errors import PadChannelError, Stopped
from padchannel.files import WriteQueue
from padchannel.runs.checkpoint import Checkpoint
from padchannel.runs.folder import Metrics
from padchannel.signals import StopRequest
from padchannel.training.feed import Feed
from padchannel.training.monitor import Monitor
from padchannel.training.schedule import learning_rate
from padchannel.training.step import Learner
from padchannel.training.validation import Predictor, Scores, validate


@dataclass
class Loop:
    learner: Learner
    train_loader: ImageLoader
    val_loader: ImageLoader
    monitor: Monitor
    stop: StopRequest
    commit: Callable[[Checkpoint], None]
    """Stores a checkpoint durably. Only the leading rank calls it, through `writes`."""
    writes: WriteQueue

    # Where the run stands. With the learner's state, this is all that resuming needs.
    epoch: int = 0
    step: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    history: list[Metrics] = field(default_factory=list)

    def steps(self) -> Iterator[int]:
        """Train to the end, yielding the size of each batch."""
        while self.epoch < self.learner.config.epochs:
            self.learner.group.stop_together(self.stop.signal_number)
            yield from self._train_epoch()
            try:
                self.history.append(self._measure())
            except Stopped:
                self._save(last=True)
                raise
            self.epoch, self.step, self.sums = self.epoch + 1, 0, {}
            self._save(last=self.epoch == self.learner.config.epochs)
            self.monitor.epoch_done(self.history)

    def _train_epoch(self) -> Iterator[int]:
        learner, config, group = self.learner, self.learner.config, self.learner.group
        earlier_seconds, waited = (self.sums.pop(name, 0.0) for name in ("seconds", "waited"))
        tally, feed = learner.tally, Feed(self.train_loader, learner.device)
        # Saved sums cover all ranks, so only one rank carries them on.
        tally.restart(**(self.sums if group.leads else {}))
        learner.begin_epoch(self.epoch)
        self.train_loader.set_epoch(self.epoch, start=self.step)
        began = saved = time.monotonic()
        self.monitor.epoch_begins(self.epoch, self.step)

        def add_up() -> None:
            self.sums = tally.totals(group)
            self.sums["seconds"] = earlier_seconds + time.monotonic() - began
            self.sums["waited"] = waited + group.sum([feed.waited])[0] / group.size
            self._require_finite(self.sums["loss"])

        for images, labels in feed:
            learner.step(images, labels, self.epoch, self.step)
            self.step += 1

            means = None
            if self.step % config.print_freq == 0:
                means = tally.glimpse()
                self.monitor.steps_done(self.step, means)
            diverged = means is not None and not math.isfinite(means[0])
            due = time.monotonic() - saved >= 60 * config.checkpoint_minutes
            # Every rank must pause at the same step, whichever of them has a reason to.
            reasons = [self.stop.signal_number, due or diverged or self.writes.failed()]
            stopping, pausing = group.sum(reasons)
            if stopping or pausing:
                add_up()
                self._save(last=bool(stopping))
                saved = time.monotonic()
            if stopping:
                group.stop_together(self.stop.signal_number)
            yield len(labels)
        add_up()
        learner.graph.release()  # validation can use its memory

    def _measure(self) -> Metrics:
        learner, began = self.learner, time.monotonic()
        scores = self._validate(learner.model)
        self._require_finite(scores.loss)
        metrics = {
            "epoch": self.epoch,
            "lr": learning_rate(learner.config, self.epoch),
            "train_loss": self.sums["loss"] / self.sums["images"],
            "train_acc1": 100 * self.sums["correct"] / self.sums["images"],
        } | {f"val_{name}": value for name, value in scores._asdict().items()}
        if learner.average is not None:
            averaged = self._validate(learner.average.module)
            metrics |= {f"ema_val_{name}": value for name, value in averaged._asdict().items()}
        return metrics | {
            "train_seconds": round(self.sums["seconds"], 3),
            "val_seconds": round(time.monotonic() - began, 3),
            "images_per_second": round(self.sums["images"] / self.sums["seconds"], 1),
            "data_wait_share": round(self.sums["waited"] / self.sums["seconds"], 4),
            "finished_at": round(time.time(), 3),
        }

    def _validate(self, model: nn.Module) -> Scores:
        learner = self.learner
        predictor = Predictor(model, learner.form, learner.config.batch_size)
        batches = self.monitor.console.tracked(self.val_loader, "Validating", len(self.val_loader))
        return validate(
            predictor, batches, learner.group, learner.config.label_smoothing, self.stop
        )

    def _save(self, last: bool) -> None:
        """Training waits only for the copy, unless this is the launch's `last` checkpoint."""

        def save() -> None:
            self.writes.wait()  # so that there is only ever one copy in memory
            # The last update can ruin the weights before any loss shows it.
            self._require_finite(0.0 if self.learner.is_finite() else math.nan)
            position = (self.epoch, self.step)
            sums, history = dict(self.sums), list(self.history)
            state = replace(self.learner.save(), position=position, tally=sums, history=history)
            self.writes.add(partial(self.commit, state))
            if last:
                self.writes.wait()

        self.learner.group.on_leader(save)

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise PadChannelError(
                f"Training diverged in epoch {self.epoch}: the loss or the weights are not finite. "
                "The last good checkpoint, if any, is kept. Start a new run with a lower --lr."
            )
