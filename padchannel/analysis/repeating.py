"""What a reader needs in order to repeat a group's runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from shlex import join, quote

from padchannel.analysis.comparison import Arm
from padchannel.analysis.names import slug
from padchannel.analysis.run import Run
from padchannel.config import Recipe, TrainConfig
from padchannel.errors import InputError


def facts(runs: Sequence[Run]) -> dict[str, str]:
    conditions = runs[0].conditions
    recipe = ", ".join(f"{name}={value}" for name, value in conditions.settings.items())
    devices = Counter(device for run in runs for device in sorted(run.hardware))
    kind = "CPU" if devices and all(device.startswith("cpu") for device in devices) else "GPU"
    timed = [run.hours for run in runs if run.hours]
    hours = f"{sum(timed):,.2f}, for the counted epochs of {len(timed)} of {len(runs)} runs"
    software = (f"{name} {' or '.join(counts)}" for name, counts in versions(runs).items())
    known = {
        "Dataset": conditions.dataset_description,
        "Recipe": recipe,
        "Hardware": "; ".join(f"{name} in {count} run(s)" for name, count in devices.items()),
        "Versions": ", ".join(software),
        f"{kind} hours": hours if timed else "",
    }
    return {item: fact or "not recorded" for item, fact in known.items()}


def versions(runs: Iterable[Run]) -> dict[str, Counter[str]]:
    """For the commit and each library, the number of runs that each version took part in."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for name, version in sorted(each for run in runs for each in run.software):
        found[name][version] += 1
    return found


def commands(arms: Sequence[Arm], group: str) -> list[str]:
    """Lines for a shell. There are none for runs that padchannel could not train."""
    runs = [run for arm in arms for run in arm.runs]
    conditions, folder = runs[0].conditions, slug(group)
    if conditions.file or conditions.by_timm or conditions.settings.keys() - Recipe.model_fields:
        return []
    try:
        recipe = TrainConfig.of(conditions.settings).recipe()
    except InputError:
        return []
    lines, flags = ["DATA=/path/to/the/dataset"], []
    if isinstance(recipe["classes"], tuple):
        lines.append(f"printf '%s\\n' {join(recipe['classes'])} > {folder}-classes.txt")
        recipe["classes"] = f"{folder}-classes.txt"
    processes = recipe.pop("world_size")
    recipe["plugin"] = next((PurePath(run.plugin).name for run in runs if run.plugin), None)
    for name, value in recipe.items():
        if value != TrainConfig.model_fields[name].default:
            flags.append(_flag(name, value))

    launcher = f"torchrun --nproc-per-node {processes} -m " if processes > 1 else ""
    lines += [
        "train() {",
        f'  {launcher}padchannel train --model "$1" --variant "$2" --seed "$3" \\',
    ]
    lines += [f"    {' '.join(flags[at : at + 4])} \\" for at in range(0, len(flags), 4)]
    lines += [f'    --data-path "$DATA" --output-dir "runs/{folder}/$1/$2/seed$3"', "}"]
    for arm in arms:
        seeds = " ".join(map(str, arm.by_seed if len(arm.by_seed) == arm.n else range(arm.n)))
        lines.append(f"for s in {seeds}; do train {quote(arm.model)} {quote(arm.variant)} $s; done")
    cut = f" --at-epoch {conditions.first_epochs}" if conditions.first_epochs else ""
    return [*lines, f"padchannel analyze runs/{folder}{cut} --out runs/{folder}/report"]


def _flag(name: str, value: object) -> str:
    flag = "--" + name.replace("_", "-")
    words = value if isinstance(value, tuple) else [value]
    return flag if value is True else join([flag, *map(str, words)])
