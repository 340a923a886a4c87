"""One run from settings to its last epoch. train.py and every run of a study come through here."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_dataset
from padchannel.data.index import Index
from padchannel.errors import InputError, Stopped, explain
from padchannel.files import WriteQueue
from padchannel.nn.models import build_model
from padchannel.runs.checkpoint import Checkpoint
from padchannel.runs.folder import LOG, best_epoch
from padchannel.runs.record import Form, Progress
from padchannel.runs.writer import RunWriter, writing
from padchannel.signals import deferring
from padchannel.training.checks import check_last_batch, check_settings
from padchannel.training.console import Console
from padchannel.training.devices import computing_on, describe_device, find_device
from padchannel.training.distributed import Group, find_group, joined
from padchannel.training.feed import build_loader
from padchannel.training.loop import Loop
from padchannel.training.monitor import Monitor
from padchannel.training.provenance import describe_dataset, describe_launch
from padchannel.training.resume import Start, find_start, record_start, resolve
from padchannel.training.step import Learner, checkpoint_bytes
from padchannel.training.tuning.choice import choose_form
from padchannel.training.weights import initial_model


def train(settings: Mapping[str, Any], prefix: str = "") -> None:
    """Start the run that `settings` describe, or continue it. `prefix` begins each printed line."""
    for _ in training_steps(settings, prefix):
        pass


def training_steps(settings: Mapping[str, Any], prefix: str = "") -> Generator[int]:
    """The same, yielding the size of each batch, for a caller that times it."""
    launched = find_group(TrainConfig.of(settings).world_size)
    request = resolve({**settings, "world_size": launched.size} if launched.size > 1 else settings)
    config, group = request.config, find_group(request.config.world_size)
    device = find_device(config.device, group.local_rank)
    check_settings(config, device, group)
    console = Console(prefix, silent=not group.leads)
    console.say(f"Reading {config.required_data_path()}")
    splits = open_dataset(config.required_data_path())

    # Only the leading rank locks, reads and writes the folder.
    folder = RunWriter(request.folder)
    with (
        computing_on(device, config.use_deterministic_algorithms),
        joined(group, device, config.dist_url),
        console,
        ExitStack() as lock,
    ):

        def open_folder() -> Start | None:
            lock.enter_context(writing(folder.path, config.resume))
            return find_start(request, describe_dataset(*splits), folder)

        if start := group.on_leader(open_folder):
            yield from _train_from(start, folder, splits, device, group, console)
        if group.leads:
            best = best_epoch(folder.metrics())
            console.say(
                f"Finished: best top-1 {best['val_acc1']:.3f} at epoch {best['epoch']}, "
                f"in {folder.path}"
            )


def _train_from(
    start: Start,
    folder: RunWriter,
    splits: tuple[Index, Index],
    device: torch.device,
    group: Group,
    console: Console,
) -> Iterator[int]:
    config, classes = start.config, list(splits[0].classes)
    train_loader = build_loader(splits[0], "train", config, device, group)
    val_loader = build_loader(splits[1], "val", config, device, group)
    check_last_batch(config, train_loader)
    model = _model(start, classes)
    group.on_leader(lambda: folder.check_room(checkpoint_bytes(model, config)))

    steps_left = (config.epochs - start.position[0]) * len(train_loader) - start.position[1]
    launches = group.on_leader(lambda: folder.record().launches if folder.holds_work() else [])
    # Each machine checks its own GPU, and the ranks then take one form.
    chosen = choose_form(config, device, steps_left, launches, console.say)
    form = group.on_leader(lambda: chosen)
    learner = _learner(model, start, classes, device, group, form)

    def begin() -> None:
        record_start(start, describe_launch(device, start.position, form), folder)
        console.log_to(folder.path / LOG)

    def commit(checkpoint: Checkpoint) -> None:
        settings, dataset = config.recorded(), start.dataset.model_dump()
        folder.commit(replace(checkpoint, settings=settings, classes=classes, dataset=dataset))

    def report(progress: Progress) -> None:
        if group.leads:
            writes.add(partial(folder.report, progress))

    with (
        deferring() as stop,
        train_loader,
        val_loader,
        _noting_the_end(folder, console),
        WriteQueue() as writes,
    ):
        group.on_leader(begin)
        console.say(f"Run: {config.model}, {config.variant}, seed {config.seed}, in {folder.path}")
        console.say(f"Training data: {splits[0].describe()}")
        console.say(f"Validation data: {splits[1].describe()}")
        console.say(f"Device: {describe_device(device)}, with {train_loader.workers} workers")
        console.say(f"Form: {form}")
        monitor = Monitor(config, len(train_loader), console, report)
        loop = Loop(
            learner, train_loader, val_loader, monitor, stop, commit, writes, *start.position
        )
        if start.checkpoint is not None:
            loop.sums, loop.history = dict(start.checkpoint.tally), list(start.checkpoint.history)
            console.say(f"Resuming at epoch {loop.epoch}, step {loop.step}, from {start.origin}")
        if start.first_epoch:
            console.say(f"This run's history is partial: it begins at epoch {start.first_epoch}")
        yield from loop.steps()


def _model(start: Start, classes: Sequence[str]) -> torch.nn.Module:
    if start.checkpoint is None:
        return initial_model(start.config, classes)
    return build_model(start.config.model, len(classes), start.config.variant)


def _learner(
    model: torch.nn.Module,
    start: Start,
    classes: Sequence[str],
    device: torch.device,
    group: Group,
    form: Form,
) -> Learner:
    config = start.config
    learner = Learner(model, len(classes), config, device, group, form)
    if start.checkpoint is None:
        return learner
    try:
        learner.restore(start.checkpoint)
    except (RuntimeError, ValueError, KeyError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise InputError(
            f"{start.origin} does not fit {config.model} ({config.variant}) with {len(classes):,} "
            f"classes: {' '.join(str(error).split()):.300} "
            "Give the model and dataset that it was trained with, or start afresh with --weights."
        ) from None
    return learner


@contextmanager
def _noting_the_end(folder: RunWriter, console: Console) -> Iterator[None]:
    """Leave the reason for an early end where a person, and `status`, will look for it."""
    try:
        yield
    except Exception as error:
        reason = str(explain(error))
        console.log(reason)
        if console.log_file is not None and not isinstance(error, Stopped):
            folder.report_failure(reason)
        raise
