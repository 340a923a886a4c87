"""One training run, as the analysis sees it, whatever it was read from."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from padchannel.config import TrainConfig
from padchannel.errors import InputError
from padchannel.runs.record import CostRecord


@dataclass(frozen=True)
class Options:
    """What the user asks of a report, and tells us that the logs do not."""

    include_unfinished: bool = False
    include_partial: bool = False
    #: The accuracy that Figure 4 marks. By default, one just under each model's lowest peak.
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
    full_imagenet: bool = False
    #: Where runs were scored anew: on what, and what the score is.
    test_set: str = ""
    measure: str = "Best single-crop top-1 validation accuracy"

    @property
    def key(self) -> Hashable:
        settings = sorted((name, _comparable(value)) for name, value in self.settings.items())
        return self.file, self.dataset, self.test_set, tuple(settings)


@dataclass(frozen=True)
class Run:
    model: str
    variant: str
    conditions: Conditions
    source: str
    #: Top-1 accuracy in percent: the best over all epochs, or None while there is none.
    best: float | None
    #: Top-1 accuracy by epoch, in order. Empty for a result typed by hand.
    curve: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    #: Equal for two copies of a run that has no recorded seed.
    identity: Hashable = None
    finished: bool = True
    #: The first epochs are missing, so the best one may be too.
    partial: bool = False
    provenance: str = ""
    divergence: str | None = None
    #: The commit and the libraries of its launches, as pairs of name and version.
    software: frozenset[tuple[str, str]] = frozenset()
    #: Earlier numbers of epochs that it finished before it was extended.
    lengths: tuple[int, ...] = ()
    costs: Mapping[str, CostRecord] = field(default_factory=dict)

    def cut_to(self, epochs: int) -> "Run":
        """The run that it was at that length."""
        curve = {epoch: top1 for epoch, top1 in self.curve.items() if epoch < epochs}
        conditions = replace(
            self.conditions, settings={**self.conditions.settings, "epochs": epochs}
        )
        shorter = replace(
            self, conditions=conditions, curve=curve, best=max(curve.values(), default=None)
        )
        return replace(shorter, finished=True, divergence=None)

    @property
    def last(self) -> float | None:
        return self.curve[max(self.curve)] if self.curve else None

    @property
    def best_epoch(self) -> int | None:
        return max(self.curve, key=self.curve.__getitem__, default=None)

    @property
    def complete(self) -> bool:
        return self.finished and not self.partial


def _comparable(value: object) -> str:
    """Settings as text, since some are lists, with 0 and 0.0 alike."""
    return repr(value).removesuffix(".0")
