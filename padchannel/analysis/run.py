"""One training run, as the analysis sees it, whatever it was read from."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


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

    @property
    def key(self) -> Hashable:
        settings = sorted((name, _comparable(value)) for name, value in self.settings.items())
        return self.file, self.dataset, tuple(settings)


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
