"""What the paper published, and how far a group of runs may be set beside it."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from padchannel.analysis.names import squash
from padchannel.analysis.run import Run
from padchannel.analysis.sources.spreadsheets import read_spreadsheet
from padchannel.config import TrainConfig
from padchannel.config_files import SHIPPED, read_config

CREDIT = (
    "Accuracies published by Juho Kim in “PadChannel: Improving CNN Performance through Explicit "
    "Padding Encoding” (ImageNet-1K). This project did not measure them."
)
#: Table 3 in percent, with a digit more so that their mean rounds rightly.
ADDED_MACS = {"vgg11_bn": 0.3774, "vgg16_bn": 0.1859, "resnet18": 2.1551, "resnet50": 0.9519}
#: Figure 4: ResNet50's mean curve reaches 75.75% at epoch 73 with PadChannel, and 76 without.
RACE_MODEL, RACE_LEVEL, EPOCHS_SAVED = "resnet50", 75.75, 3
_AUTHORS_RATE = 0.0125
_IMAGENET = r"(torch|hfds|wds|timm)*(imagenet(1k|2012)?(wds)?|ilsvrc(2012)?|(image)?folder)"
_ANOTHER_TASK_POINTS = 10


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


def obstacle(runs: Sequence[Run]) -> str | None:
    """Why the size of these runs' figures cannot be compared with the paper's."""
    conditions = runs[0].conditions
    named = squash(str(conditions.settings.get("dataset") or "imagenet"))
    if conditions.full_imagenet is False or not re.fullmatch(_IMAGENET, named):
        return "the data is not ImageNet-1K"
    if conditions.first_epochs:
        return f"only the first {conditions.first_epochs} epochs count"
    theirs = {run.model: run.best or 0 for run in published_runs()}
    gaps = [abs((run.best or 0) - theirs[run.model]) for run in runs if run.model in theirs]
    if not gaps:
        return "the paper has none of these models"
    if conditions.full_imagenet is None and min(gaps) > _ANOTHER_TASK_POINTS:
        return "the data is not recorded, and the accuracies suggest another task"
    return None


def differences(runs: Sequence[Run]) -> str:
    """From the paper's recipe, in sentences."""
    paper = TrainConfig(**read_config(SHIPPED / "paper-recipe.yaml")).recipe()
    ours = runs[0].conditions
    assumed = ours.full_imagenet is None and not obstacle(runs)
    listed = ", ".join(
        f"{name}={value} (paper: {paper.get(name, 'no such setting')})"
        for name, value in ours.settings.items()
        if value != paper.get(name) and (name in paper or not ours.by_timm)
    )
    sentences = {
        f"Differences from the paper's recipe: {listed}.": listed,
        "The recipe is the paper's.": not (listed or ours.file or ours.by_timm),
        "That rate is the one in the author's commands.": ours.settings.get("lr") == _AUTHORS_RATE,
        "timm's script has its own schedule and augmentation.": ours.by_timm,
        "The source does not record its whole recipe, which may differ.": ours.file,
        "The data is taken to be ImageNet-1K, which the source does not prove.": assumed,
    }
    return " ".join(sentence for sentence, holds in sentences.items() if holds)
