"""Parameters and multiply-accumulates of the models in a group. Counting them imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from padchannel.analysis.comparison import Sample, by_model
from padchannel.analysis.names import BASELINE, architecture_title
from padchannel.analysis.published import IMAGENET_CLASSES
from padchannel.analysis.run import Conditions
from padchannel.errors import PadChannelError

PAPER_IMAGE_SIZE = 224


@dataclass(frozen=True)
class Counts:
    """`nn.cost.Cost`, in a form that a process without torch can receive."""

    parameters: int
    macs: int


@dataclass(frozen=True)
class CostChange:
    model: str
    variant: str
    before: Counts
    #: None where a model has only baseline runs.
    after: Counts | None


@dataclass(frozen=True)
class Costs:
    changes: list[CostChange]
    #: What the models were built for.
    basis: str
    #: Architectures that could not be built.
    unknown: list[str]


def count_costs(samples: Sequence[Sample], conditions: Conditions) -> Costs:
    crop = conditions.settings.get("val_crop_size")
    size = crop if isinstance(crop, int) else PAPER_IMAGE_SIZE
    classes = conditions.classes or IMAGENET_CLASSES
    changes, unknown = [], []
    for model, of_model in by_model(samples).items():
        before = _count(model, BASELINE, classes, size)
        for variant in [each.variant for each in of_model if each.variant != BASELINE] or [
            BASELINE
        ]:
            after = None if variant == BASELINE else _count(model, variant, classes, size)
            if before and (after or variant == BASELINE):
                changes.append(CostChange(model, variant, before, after))
            else:
                unknown.append(architecture_title(model, variant))
    assumed = "" if conditions.classes else " (assumed)"
    return Costs(changes, f"{classes:,} classes{assumed} and {size}×{size} images", unknown)


@cache
def _count(model: str, variant: str, classes: int, size: int) -> Counts | None:
    from padchannel.nn.cost import count_cost

    try:
        cost = count_cost(model, variant, num_classes=classes, image_size=size)
    except PadChannelError:
        return None
    return Counts(cost.parameters, cost.macs)
