"""One run, from its settings to its last epoch. A study's runs come through here too."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from padchannel.config import TrainConfig
from padchannel.data.index.classes import training_label_notes
from padchannel.data.loader import ImageLoader
from padchannel.data.subsets import open_data
from padchannel.errors import InputError
from padchannel.evaluation.weights import initial_model
from padchannel.hardware.devices import computing_on, describe_device, find_device
from padchannel.hardware.distributed import Group, find_group, joined
from padchannel.hardware.feed import build_loader
from padchannel.nn.models import build_skeleton, check_image_size, require_plugin
from padchannel.runs.checkpoint import Checkpoint
from padchannel.runs.folder import best_epoch, within
from padchannel.runs.writer import RunWriter, writing
from padchannel.signals import deferring
from padchannel.terminal import Terminal
from padchannel.training.loop import Loop
from padchannel.training.provenance import describe_dataset, describe_launch
from padchannel.training.reporter import Reporter, record_end
from padchannel.training.resume import find_start, record_start
from padchannel.training.step import Learner, checkpoint_bytes
from padchannel.training.tuning.choice import choose_form
from padchannel.watchdog import doing, watching


@dataclass(frozen=True)
class InStudy:
    """What changes for a run that a study has launched."""

    prefix: str
    """Begins each printed line."""
    standing: Callable[[], str]


def train(
    config: TrainConfig, source: Checkpoint | None = None, study: InStudy | None = None
) -> None:
    """Start the run, or continue it from its folder or from `source`."""
    for _ in training_steps(config, source, study):
        pass


def training_steps(
    config: TrainConfig, source: Checkpoint | None = None, study: InStudy | None = None
) -> Generator[int]:
    """The same, yielding the size of each batch, for a caller that times it."""
    group = find_group(config.world_size)
    config = config.but(world_size=group.size) if group.size > 1 else config
    with ExitStack() as stack:
        terminal = stack.enter_context(Terminal(study.prefix if study else "", not group.leads))
        stack.enter_context(watching(config.stall_minutes, partial(record_end, terminal=terminal)))
        device = find_device(config.device, group.local_rank)
        check_settings(config, device, group)
        doing("scanning the dataset", slow=True)
        terminal.say(f"Reading {config.required_data_path()}")
        train_index, val_index = open_data(config)
        dataset, classes = describe_dataset(train_index, val_index), train_index.classes
        doing("starting", slow=True)
        stack.enter_context(computing_on(device, config.use_deterministic_algorithms))
        stack.enter_context(joined(group, device, config.dist_url))

        # Only the leading rank locks, reads and writes the folder.
        folder = RunWriter(config.output_dir or _default_folder(config))
        # A study makes the folder itself. If it is gone, so is its disk.
        lock = writing(folder.path, source.origin if source else None, create=not study)
        group.on_leader(stack.enter_context, lock)
        config, start = group.on_leader(find_start, config, source, dataset, folder, terminal.say)
        if start is None:
            terminal.say(group.on_leader(_summary, folder))
            return

        load = partial(build_loader, config=config, device=device, group=group)
        train_loader = stack.enter_context(load(train_index, "train"))
        val_loader = stack.enter_context(load(val_index, "val"))
        _check_last_batch(config, train_loader)
        initial = config.but(weights=None) if start.checkpoint else config
        model = initial_model(initial, classes, terminal.say)
        group.on_leader(folder.check_room, checkpoint_bytes(model, config), config.model_ema)

        epoch, step = start.position
        steps_left = (config.epochs - epoch) * len(train_loader) - step
        # Each machine checks its own GPU, and the ranks then take one form.
        doing("tuning", slow=True)
        chosen = choose_form(config, device, steps_left, start.record.launches, terminal.say)
        form = group.on_leader(lambda: chosen)
        learner = Learner(model, len(classes), config, device, group, form)
        reporter = Reporter(config, len(train_loader), terminal, folder if group.leads else None)
        loop = Loop(learner, train_loader, val_loader, dataset, reporter)
        if start.checkpoint:
            _restore(loop, start.checkpoint)

        stop = stack.enter_context(deferring())
        launch = describe_launch(device, start.position, form)
        group.on_leader(record_start, config, start, launch, folder)
        stack.enter_context(reporter.reporting(study.standing if study else str))
        terminal.say(f"Run: {config.model}, {config.variant}, seed {config.seed}, in {folder.path}")
        terminal.say(f"Training data: {train_index.describe()}")
        terminal.say(f"Validation data: {val_index.describe()}")
        for note in training_label_notes(train_index, val_index):
            terminal.say(note)
        terminal.say(f"Device: {describe_device(device)}, with {train_loader.workers} workers")
        terminal.say(f"Form: {form}")
        if start.checkpoint:
            terminal.say(f"Resuming at epoch {epoch}, step {step}, from {start.checkpoint.origin}")
        if len({each.versions.get("plugin") for each in start.record.launches[-2:]} - {None}) > 1:
            terminal.say("The plugin has changed since this run's last launch")
        if first := start.record.first_epoch:
            terminal.say(f"This run's history is partial: it begins at epoch {first}")
        yield from loop.steps(stop)
        terminal.say(group.on_leader(_summary, folder))


def check_settings(config: TrainConfig, device: torch.device, group: Group) -> None:
    if config.world_size != group.size:
        raise InputError(
            f"This run has world_size {config.world_size}, but {group.size} process was started. "
            f"Launch it with: torchrun --nproc-per-node {config.world_size} train.py ..."
        )
    if config.sync_bn and group.size > 1 and device.type != "cuda":
        raise InputError("torch synchronises batch norm only on GPUs. Leave out --sync-bn.")
    check_image_sizes(config)


def check_image_sizes(config: TrainConfig) -> None:
    require_plugin(config.model, config.variant, config.plugin)
    for size in {config.train_crop_size, config.val_crop_size}:
        check_image_size(config.model, config.variant, size)


def _default_folder(config: TrainConfig) -> Path:
    seed = "" if config.seed is None else f"-seed{config.seed}"
    return Path("runs", f"{config.model.replace('/', '-')}-{config.variant}{seed}")


def _check_last_batch(config: TrainConfig, loader: ImageLoader) -> None:
    """Batch norm cannot train on one image once the feature maps have shrunk to 1×1."""
    if (loader.samples - 1) % config.batch_size:
        return
    model = build_skeleton(config.model, variant=config.variant).train()
    side = config.train_crop_size
    try:
        model(torch.empty(1, 3, side, side, device="meta"))
    except ValueError:
        raise InputError(
            f"{loader.samples:,} images in batches of {config.batch_size} leave a batch of one, "
            f"too few for {config.model}'s batch norm at {side} pixels. "
            "Choose another --batch-size."
        ) from None


def _restore(loop: Loop, checkpoint: Checkpoint) -> None:
    try:
        loop.load_state_dict(checkpoint)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError, KeyError) as error:
        raise InputError(
            f"{checkpoint.origin} does not fit {loop.config.model} ({loop.config.variant}) with "
            f"{loop.dataset.classes:,} classes: {' '.join(str(error).split()):.300} "
            "Give the model and dataset that it was trained with, or start afresh with --weights."
        ) from None


def _summary(folder: RunWriter) -> str:
    best = best_epoch(within(folder.metrics(), folder.config()))
    return f"Finished: best top-1 {best['val_acc1']:.3f} at epoch {best['epoch']}, in {folder.path}"
