"""The paper's Tables 2 and 3: parameters and multiply-accumulates."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from padchannel.analysis.comparison import Arm, by_model
from padchannel.analysis.names import BASELINE, PAD_CHANNEL, architecture_title
from padchannel.analysis.run import Conditions
from padchannel.analysis.table import DASH, Table, change, number
from padchannel.caches import cache_file
from padchannel.errors import PadChannelError
from padchannel.registry import plugins
from padchannel.runs.record import IMAGENET_SIZE, CostRecord

PAPER_IMAGE_SIZE = 224
_COUNTING = ("ptflops", "torchvision", "timm")


class CostChange(NamedTuple):
    model: str
    variant: str
    before: CostRecord
    #: None where a model has only baseline runs.
    after: CostRecord | None


def cost_changes(arms: Sequence[Arm], conditions: Conditions) -> tuple[list[CostChange], list[str]]:
    """What each variant adds, and the architectures that could not be built."""
    changes, unknown = [], []
    for model, of_model in by_model(arms).items():
        recorded = {
            v: cost for arm in of_model for run in arm.runs for v, cost in run.costs.items()
        }
        variants = [arm.variant for arm in of_model if arm.variant != BASELINE]
        costs = {
            v: recorded.get(v) or _count(model, v, *_shape(conditions))
            for v in [BASELINE, *variants]
        }
        for variant in variants or [BASELINE]:
            before, after = costs[BASELINE], costs[variant]
            if before and after:
                changes.append(CostChange(model, variant, before, after if variants else None))
            else:
                unknown.append(architecture_title(model, variant))
    return changes, unknown


def _shape(conditions: Conditions) -> tuple[int, int]:
    crop = conditions.settings.get("val_crop_size")
    size = crop if isinstance(crop, int) else PAPER_IMAGE_SIZE
    return conditions.classes or IMAGENET_SIZE[0], size


def _count(model: str, variant: str, classes: int, size: int) -> CostRecord | None:
    """For sources that do not record it. This imports torch, so the answer is kept."""
    code = max(file.stat().st_mtime_ns for file in (Path(__file__).parents[2] / "nn").rglob("*.py"))
    libraries = [each.version for name in _COUNTING for each in distributions(name=name)], plugins
    kept = cache_file("costs", (model, variant, classes, size, code, libraries))
    with suppress(OSError, ValueError):
        return CostRecord.model_validate_json(kept.read_bytes())
    from padchannel.nn.cost import count_cost

    try:
        cost = CostRecord(**vars(count_cost(model, variant, num_classes=classes, image_size=size)))
    except PadChannelError:
        return None
    with suppress(OSError):
        kept.write_text(cost.model_dump_json())
    return cost


def cost_tables(changes: Sequence[CostChange], conditions: Conditions) -> list[Table]:
    # The paper has one variant, and names it in the header. With others, each row names its own.
    as_in_paper = all(each.variant in (BASELINE, PAD_CHANNEL) for each in changes)
    sides = ["w/o PC", "w/ PC"] if as_in_paper else ["Baseline", "Variant"]
    header = ["Architecture", *sides, "Diff", "% Diff"]
    (classes, size), assumed = _shape(conditions), "" if conditions.classes else " (assumed)"
    notes = [f"For {classes:,} classes{assumed} and {size}×{size} images."]
    parameters = Table("table2", "Table 2. Parameters", header, [], notes)
    macs = Table("table3", "Table 3. GMACs for one image", header, [], notes)
    header = ["Architecture", *(f"{kind} {side}" for kind in ("Params", "MACs") for side in sides)]
    exact = Table("exact-costs", "Exact counts of parameters and MACs", header, [], divide_at=3)

    for model, variant, before, after in changes:
        title = architecture_title(model, BASELINE if as_in_paper else variant)
        counts = before.parameters, after.parameters if after else None
        products = before.macs, after.macs if after else None
        # The paper's decimals would show nothing of a small model.
        parameters.rows.append([title, *_cells(*counts, "M", 1 if counts[0] >= 1e6 else 4)])
        digits = 2 if before.macs >= 1e9 else 4 if before.macs >= 1e7 else 6
        macs.rows.append([title, *_cells(*products, "G", digits)])
        exact.rows.append([title, *(number(count, ",") for count in (*counts, *products))])
    return [parameters, macs, exact]


def _cells(before: int, after: int | None, unit: str, digits: int) -> list[str]:
    def amount(count: int) -> str:
        return f"{count / 1e6:.{digits}f}M" if unit == "M" else f"{count / 1e9:.{digits}f}"

    if after is None:
        return [amount(before), DASH, DASH, DASH]
    growth = 100 * (after - before) / before
    relative = f"{growth:+.4f}%" if 0 < abs(growth) < 0.001 else change(growth)
    added = f"{after - before:+,}" if unit == "M" else f"{(after - before) / 1e9:+.{digits}f}"
    return [amount(before), amount(after), added, relative]
