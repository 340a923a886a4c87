"""What the paper published, and whether a run may be set beside it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from padchannel.analysis.run import Conditions, Run
from padchannel.analysis.sources.spreadsheets import read_spreadsheet
from padchannel.config import TrainConfig
from padchannel.config_files import SHIPPED, read_config
from padchannel.runs.record import IMAGENET_SIZE

CREDIT = (
    "Accuracies published by Juho Kim in “PadChannel: Improving CNN Performance through Explicit "
    "Padding Encoding” (ImageNet-1K). This project did not measure them."
)
IMAGENET_CLASSES, IMAGENET_TRAIN_IMAGES, _ = IMAGENET_SIZE
#: The paper's text and its author's commands disagree, so both count as the paper's recipe.
LEARNING_RATES = {0.00125: "as the paper states", 0.0125: "as in the author's commands"}


@cache
def published_runs() -> list[Run]:
    # A wheel carries the file beside this module; a checkout keeps it in results/.
    here = Path(__file__).resolve()
    packaged = here.with_name("published-top1.csv")
    checkout = here.parents[2] / "results" / "paper" / packaged.name
    return read_spreadsheet(packaged if packaged.exists() else checkout)


def are_published(runs: Sequence[Run]) -> bool:
    """Whether these are the paper's own numbers, under whatever file name."""

    def values(runs: Sequence[Run]) -> list[tuple[str, str, float]]:
        return sorted((run.model, run.variant, run.best or 0) for run in runs)

    return values(runs) == values(published_runs())


def paper_learning_rate(conditions: Conditions) -> float | None:
    """The learning rate, if the conditions are the paper's recipe on full ImageNet."""
    if conditions.full_imagenet:
        recipe = TrainConfig(**read_config(SHIPPED / "paper-recipe.yaml")).recipe()
        for rate in LEARNING_RATES:
            if conditions.settings == recipe | {"lr": rate}:
                return rate
    return None
