"""The training loop, its learning rate and its checkpoint."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from padchannel.config import Recipe
from padchannel.data.loader import Batch, ImageLoader
from padchannel.errors import DivergedError, PadChannelError, Stopped
from padchannel.evaluation.scoring import Predictor, score
from padchannel.hardware.distributed import Group
from padchannel.hardware.feed import Feed
from padchannel.runs.checkpoint import Checkpoint, snapshot
from padchannel.runs.folder import Metrics, is_finished
from padchannel.runs.record import DIVERGED, DatasetRecord
from padchannel.signals import StopRequest
from padchannel.training.optimizer import restore_optimizer
from padchannel.training.reporter import SAVING_SECONDS, Reporter
from padchannel.training.step import Learner
from padchannel.watchdog import GRACE_SECONDS, doing

_FIRST_BATCHES = 8


def learning_rate(recipe: Recipe, epoch: int) -> float:
    warmup = recipe.lr_warmup_epochs
    if epoch < warmup:
        ramp = epoch / warmup if recipe.lr_warmup_method == "linear" else 0.0
        return recipe.lr * (recipe.lr_warmup_decay + (1 - recipe.lr_warmup_decay) * ramp)

    elapsed = epoch - warmup
    match recipe.lr_scheduler:
        case "steplr":
            return recipe.lr * recipe.lr_gamma ** (elapsed // recipe.lr_step_size)
        case "exponentiallr":
            return recipe.lr * recipe.lr_gamma**elapsed
        case "cosineannealinglr":
            height = (1 + math.cos(math.pi * elapsed / (recipe.epochs - warmup))) / 2
            return recipe.lr_min + (recipe.lr - recipe.lr_min) * height


class Loop:
    def __init__(
        self,
        learner: Learner,
        train_loader: ImageLoader,
        val_loader: ImageLoader,
        dataset: DatasetRecord,
        reporter: Reporter,
    ) -> None:
        self.learner, self.config, self.group = learner, learner.config, learner.group
        self.train_loader, self.val_loader = train_loader, val_loader
        self.dataset, self.reporter = dataset, reporter
        # Where the run stands. With the learner's state, this is all that resuming needs.
        self.epoch, self.step = self.config.start_epoch, 0
        self.totals: dict[str, float] = {}
        self.history: list[Metrics] = []
        self._saved, self._grace = (self.epoch, self.step), GRACE_SECONDS

    def steps(self, stop: StopRequest) -> Iterator[int]:
        """Train to the end, yielding the size of each batch."""
        while not is_finished(self.history, self.config):
            self.group.stop_together(stop.signal_number)
            rate = learning_rate(self.config, self.epoch)
            self.learner.begin_epoch(rate)
            for images, labels in self._batches(rate, stop):
                self.learner.step(images, labels, self.epoch, self.step)
                self.step += 1
                yield len(labels)

            try:
                self.history.append({"epoch": self.epoch, "lr": rate} | self._measure(stop))
            except Stopped as stopped:
                if self.group.size == 1 or not stopped.forced:
                    self._save(wait=True)
                raise
            self.epoch, self.step, self.totals = self.epoch + 1, 0, {}
            self._save(wait=is_finished(self.history, self.config))
            self.reporter.epoch_done(self.history)

    def state_dict(self) -> Checkpoint:
        learner = self.learner
        return Checkpoint(
            model=snapshot(learner.model.state_dict()),
            optimizer=snapshot(learner.optimizer.state_dict()),
            scaler=learner.scaler.state_dict() or None,
            model_ema=snapshot(learner.average and learner.average.state_dict()),
            settings=self.config.recorded(),
            classes=list(self.train_loader.classes),
            dataset=self.dataset.model_dump(),
            position=(self.epoch, self.step),
            tally=dict(self.totals),
            history=list(self.history),
        )

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        learner = self.learner
        learner.graph.release(cool=True)  # the optimiser gets new tensors
        learner.model.load_state_dict(checkpoint.model)
        restore_optimizer(learner.optimizer, checkpoint.optimizer or {})
        if checkpoint.scaler:
            learner.scaler.load_state_dict(checkpoint.scaler)
        if learner.average is not None:
            learner.average.load_state_dict(checkpoint.model_ema or {})
        self.epoch, self.step = self._saved = checkpoint.position
        self.totals, self.history = dict(checkpoint.tally), list(checkpoint.history)

    def _batches(self, rate: float, stop: StopRequest) -> Iterator[Batch]:
        """The rest of the epoch. Between its batches, this reports, saves and stops."""
        group, sums, earlier = self.group, self.learner.sums, defaultdict(float, self.totals)
        sums.restart(earlier if group.leads else {})  # the saved ones cover all ranks
        self.train_loader.set_epoch(self.epoch, start=self.step)
        feed = Feed(self.train_loader, self.learner.device)
        began = saved = time.monotonic()
        self.reporter.epoch_begins(self.epoch, self.step, rate, sums.totals(Group()))

        def add_up() -> None:
            self.totals = sums.totals(group)
            self.totals["seconds"] = earlier["seconds"] + time.monotonic() - began
            self.totals["waited"] = earlier["waited"] + group.sum([feed.waited])[0] / group.size
            self._require(self.learner.is_sound(self.totals["unsound_steps"]))

        unsound = earlier["unsound_steps"]
        for batch in self._watched(feed, "taking a step", before_saving=add_up):
            yield batch
            due = time.monotonic() - saved >= 60 * self.config.checkpoint_minutes
            if self.step % self.config.print_freq == 0:
                seen = sums.glimpse()
                self.reporter.steps_done(self.step, seen)
                if seen and seen["unsound_steps"] > unsound:
                    due, unsound = True, seen["unsound_steps"]
            # Every rank must pause at the same step, whichever of them has a reason to.
            stopping, pausing = group.sum([stop.signal_number, due or self.reporter.failed()])
            if stopping or pausing:
                add_up()
                self._save(wait=bool(stopping))
                saved = time.monotonic()
            if stopping:
                group.stop_together(stop.signal_number)
        add_up()

    def _watched(
        self, batches: Iterable[Batch], work: str, before_saving: Callable[[], None] = lambda: None
    ) -> Iterator[Batch]:
        """Tells the watchdog what we wait for. If a batch never comes, the work so far is saved."""
        try:
            doing("reading images")
            for number, batch in enumerate(batches):
                # The first ones may choose and compile kernels.
                doing(work, slow=number < _FIRST_BATCHES, grace=self._grace)
                began = time.monotonic()
                yield batch
                self._grace = GRACE_SECONDS + 2 * min(time.monotonic() - began, 30)
                doing("reading images")
        except (Stopped, PadChannelError):
            if self.group.size == 1:  # other ranks would not join in
                before_saving()
                self._save(wait=True)
            raise

    def _measure(self, stop: StopRequest) -> Metrics:
        learner, totals, began = self.learner, self.totals, time.monotonic()
        learner.graph.release()  # validation can use its memory
        self._require(totals["images"] > 0)
        metrics = {
            "train_loss": totals["loss"] / totals["images"],
            "train_acc1": 100 * totals["correct"] / totals["images"],
        }
        averaged = {"ema_val": learner.average.module} if learner.average else {}
        for prefix, model in ({"val": learner.model} | averaged).items():
            predictor = Predictor(model, learner.form, self.config.batch_size)
            batches = self._watched(
                self.reporter.terminal.tracked(self.val_loader, "Validating"), "validating"
            )
            scores = score(predictor, batches, self.group, self.config.label_smoothing, stop)
            metrics |= {f"{prefix}_{name}": value for name, value in scores._asdict().items()}
        self._require(math.isfinite(metrics["val_loss"]))
        return metrics | {
            "train_seconds": round(totals["seconds"], 3),
            "val_seconds": round(time.monotonic() - began, 3),
            "images_per_second": round(totals["images"] / totals["seconds"], 1),
            "data_wait_share": round(totals["waited"] / totals["seconds"], 4),
            "finished_at": round(time.time(), 3),
        }

    def _save(self, wait: bool) -> None:
        """The checkpoint is written behind the training, unless we `wait` for it."""
        doing("writing a checkpoint", slow=True, grace=SAVING_SECONDS)
        state = self.state_dict if self._saved != (self.epoch, self.step) else None
        self.group.on_leader(self.reporter.save, state, wait)
        self._saved = self.epoch, self.step

    def _require(self, sound: bool) -> None:
        if not sound:
            # Every step after the first bad one is bad too.
            step = max(0, self.step - max(1, int(self.totals["unsound_steps"] / self.group.size)))
            raise DivergedError(
                f"{DIVERGED} in epoch {self.epoch}, at step {step}: the loss or the weights are "
                "not finite. The last good checkpoint, if any, is kept. Try a lower --lr."
            )
