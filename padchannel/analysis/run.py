"""One training run, as the analysis sees it, whatever it was read from."""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from padchannel.config import TrainConfig
from padchannel.errors import InputError
from padchannel.runs.folder import Metrics
from padchannel.runs.record import CostRecord


@dataclass(frozen=True)
class Options:
    """What the user asks of a report, and tells us that the logs do not."""

    include_unfinished: bool = False
    include_partial: bool = False
    #: The number of epochs over which runs are compared, finished or not.
    at_epoch: int | None = None
    #: The accuracy at which convergence is compared. By default, one near each model's peak.
    level: float | None = None
    model: str | None = None
    variant: str | None = None
    #: Arguments whose differences do not matter, such as the path to one dataset's two copies.
    ignore: Collection[str] = ()

    def __post_init__(self) -> None:
        if (self.model is None) != (self.variant is None):
            raise InputError("Give --model and --variant together.")
        if self.level is not None and not 0 < self.level <= 100:
            raise InputError("--level is a top-1 accuracy in percent, such as 75.75.")
        if self.at_epoch is not None and self.at_epoch < 1:
            raise InputError("--at-epoch is a number of finished epochs, so it is 1 or more.")
        for name in self.ignore:
            if name in TrainConfig().recipe():
                raise InputError(f"--ignore {name}: runs with different recipes are never pooled.")


@dataclass(frozen=True)
class Conditions:
    """What runs must share before their accuracies may be pooled.

    A source that does not record its recipe names its own `file`, and so matches no other.
    """

    settings: Mapping[str, object] = field(default_factory=dict)
    #: What identifies the dataset; the next two are for people.
    dataset: Hashable = None
    dataset_name: str = ""
    dataset_description: str = ""
    file: Path | None = None
    classes: int | None = None
    #: None where the source does not tell.
    full_imagenet: bool | None = None
    #: Its settings are timm's, whose names and defaults are not the reference script's.
    by_timm: bool = False
    #: Only so many epochs of each run count.
    first_epochs: int | None = None
    #: Where runs were scored anew: on what, and what the score is.
    test_set: str = ""
    measure: str = "Best single-crop top-1 validation accuracy"

    @property
    def key(self) -> Hashable:
        # As text, since some settings are lists, and with 0 and 0.0 alike.
        settings = sorted((name, repr(v).removesuffix(".0")) for name, v in self.settings.items())
        return self.file, self.dataset, self.test_set, tuple(settings)


@dataclass
class Run:
    model: str
    variant: str
    conditions: Conditions
    source: str
    #: Top-1 and top-5 accuracy in percent. Where there is a history, those of its best epoch.
    best: float | None = None
    top5: float | None = None
    #: By epoch, in order, under the names of metrics.jsonl. Empty for a result typed by hand.
    history: Mapping[int, Metrics] = field(default_factory=dict)
    seed: int | None = None
    #: Equal for two copies of a run that has no recorded seed.
    identity: Hashable = None
    #: None where the source tells neither its length nor that it ended.
    finished: bool | None = True
    #: The first epochs are missing, so the best one may be too.
    partial: bool = False
    provenance: str = ""
    divergence: str | None = None
    hardware: frozenset[str] = frozenset()
    #: The commit and the libraries of its launches, as pairs of name and version.
    software: frozenset[tuple[str, str]] = frozenset()
    plugin: str | None = None
    #: Earlier numbers of epochs that it finished before it was extended.
    lengths: tuple[int, ...] = ()
    costs: Mapping[str, CostRecord] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.curve = self.series("val_acc1")
        self.epochs = max(self.curve, default=-1) + 1
        self.last = self.curve.get(self.epochs - 1)
        self.best_epoch = max(self.curve, key=self.curve.__getitem__, default=None)
        self.complete = bool(self.finished) and not self.partial
        if self.best_epoch is not None:
            self.best = self.curve[self.best_epoch]
            self.top5 = self.series("val_acc5").get(self.best_epoch)

    def series(self, metric: str) -> dict[int, float]:
        """A metric by epoch, where it was recorded."""
        return {
            epoch: float(value)
            for epoch, metrics in self.history.items()
            if isinstance(value := metrics.get(metric), int | float) and math.isfinite(value)
        }

    @property
    def epoch_seconds(self) -> float | None:
        """The median time of training, which a start or a passing disturbance does not move."""
        return median(self.series("train_seconds").values() or [0]) or None

    @property
    def hours(self) -> float | None:
        """Of training and validation, on all its devices together."""
        seconds = [*self.series("train_seconds").values(), *self.series("val_seconds").values()]
        devices = self.conditions.settings.get("world_size")
        return sum(seconds) / 3600 * (devices if isinstance(devices, int) else 1) or None

    def until(self, epochs: int) -> "Run":
        """Without its later epochs."""
        history = {epoch: each for epoch, each in self.history.items() if epoch < epochs}
        whole = epochs == self.conditions.settings.get("epochs")
        conditions = replace(self.conditions, first_epochs=None if whole else epochs)
        return replace(self, history=history, conditions=conditions)

    def before_extension(self, epochs: int) -> "Run":
        """The finished run that it was at that length."""
        settings = {**self.conditions.settings, "epochs": epochs}
        conditions = replace(self.conditions, settings=settings)
        return replace(self, conditions=conditions, finished=True, divergence=None).until(epochs)
