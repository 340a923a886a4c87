"""timm's summary.csv, with a row for each epoch, and the args.yaml beside it."""

from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from padchannel.analysis.names import squash
from padchannel.analysis.sources import delimited
from padchannel.analysis.sources.launches import LoggedLaunch, add_result
from padchannel.config_files import check_depth
from padchannel.errors import InputError

MAX_ARGUMENT_BYTES = 100_000
_LOSSES = {"trainloss": "train_loss", "evalloss": "val_loss"}
_ACCURACIES = {"evaltop1": "val_acc1", "evaltop5": "val_acc5"}
_BOOKKEEPING = (
    *("output", "experiment", "log_", "wandb_", "checkpoint_hist", "recovery_interval"),
    *("save_images", "pin_mem", "torchcompile", "validation_batch_size"),
)
_SCHEDULES_WITH_COOLDOWN = ("cosine", "tanh", "poly", "wsd")


def read_summary(path: Path) -> list[LoggedLaunch]:
    """There are no launches in a file of another kind, such as one with a row for each model."""
    header, rows = delimited.read_rows(
        path, lambda headings: {"epoch", "evaltop1"} <= set(headings) and "model" not in headings
    )
    if not header:
        return []
    launches = [LoggedLaunch(path, _arguments(path.with_name("args.yaml")), by_timm=True)]
    for line, cells in rows.items():
        row = {squash(name): cell for name, cell in zip(header, cells, strict=False) if cell}
        if not any(map(delimited.read_number, row.values())):  # a footnote
            continue
        with delimited.blaming(path, line):
            epoch = delimited.read_setting(row.get("epoch", ""))
            if not isinstance(epoch, int) or "evaltop1" not in row:
                raise InputError("it needs a whole number for epoch, and eval_top1")
            metrics = {to: delimited.read_number(row.get(name, "")) for name, to in _LOSSES.items()}
            for name in filter(row.get, _ACCURACIES):
                metrics[_ACCURACIES[name]] = delimited.read_accuracy(row[name])
        add_result(epoch, metrics, launches)
    return launches


def _arguments(path: Path) -> dict[str, object] | None:
    """Under the reference script's names, where a run's identity and length depend on them."""
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_ARGUMENT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_ARGUMENT_BYTES:,} bytes. Move it away.")
    try:
        check_depth(content := path.read_bytes(), path)
        # This loader makes only text, and cannot be made to run code or to expand merges.
        typed = yaml.load(content, yaml.CBaseLoader)
        arguments = {k: _value(v) for k, v in typed.items() if not k.startswith(_BOOKKEEPING)}
        epochs = int(arguments["epochs"])
        if arguments.get("sched") in _SCHEDULES_WITH_COOLDOWN:
            epochs += arguments.get("cooldown_epochs", 0)
        if arguments.get("warmup_prefix"):
            epochs += arguments["warmup_epochs"]
        checkpoint = PurePosixPath(typed.get("resume", ""))
        renamed = {
            "model": typed["model"].strip(),
            "epochs": epochs,
            "data_path": arguments.pop("data_dir", None) or arguments.pop("data", None),
            # A resumed run gets a new folder, and names the old one's checkpoint.
            "output_dir": path.absolute().parent.name,
            "resume": "/".join(checkpoint.parts[-2:]),
        }
        return arguments | renamed
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not timm's list of arguments, with its model and epochs. Restore it, or "
            "move it away and pass --model and --variant."
        ) from None


def _value(typed: Any) -> Any:
    if isinstance(typed, str):
        return delimited.read_setting(typed)
    if isinstance(typed, dict):
        return {key: each for key, each in typed.items() if isinstance(each, str)}
    return [each for each in typed if isinstance(each, str)]  # no deeper, as aliases can multiply
