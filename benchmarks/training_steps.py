"""The three implementations that the training benchmark compares.

Each is a generator that takes a batch from JPEG files to updated weights, and yields its size.
"""

import tempfile
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

import torch
import torchvision
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from benchmarks.reference_data import train_transform
from padchannel.config import TrainConfig
from padchannel.data.workers import usable_cores
from padchannel.training.run import training_steps


def padchannel(config: TrainConfig, device: torch.device) -> Iterator[int]:
    """A real run, as `train` makes it: tuned, logged and checkpointed."""
    with tempfile.TemporaryDirectory() as folder:
        yield from training_steps(config.but(output_dir=Path(folder)))


def reference(config: TrainConfig, device: torch.device) -> Iterator[int]:
    """torchvision's script, which reads the loss and accuracy back on every step."""
    for logits, labels, loss in _plain_steps(config, device, tuned=False):
        hits = logits.topk(5).indices == labels[:, None]
        loss.item(), hits[:, 0].sum().item(), hits.sum().item()
        yield len(labels)


def tuned(config: TrainConfig, device: torch.device) -> Iterator[int]:
    """Adds channels-last, torch.compile with graphs, fused SGD and persistent workers."""
    for _, labels, _ in _plain_steps(config, device, tuned=True):
        yield len(labels)


def _plain_steps(
    config: TrainConfig, device: torch.device, tuned: bool
) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    folder = config.required_data_path() / "train"
    images = torchvision.datasets.ImageFolder(folder, train_transform(config.train_crop_size))
    loader = DataLoader(
        images,
        config.batch_size,
        shuffle=True,
        drop_last=tuned,  # or the short batch would be compiled within a timed round
        num_workers=config.workers or usable_cores(),
        pin_memory=device.type == "cuda",
        persistent_workers=tuned,
        multiprocessing_context="fork",
    )
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = torchvision.models.get_model(config.model, num_classes=len(images.classes))
    model = model.to(device, memory_format=layout)
    optimizer = torch.optim.SGD(
        model.parameters(),
        config.lr,
        config.momentum,
        weight_decay=config.weight_decay,
        fused=tuned or None,
    )
    scaler = torch.amp.GradScaler(device.type, enabled=config.amp)
    # Compiling for a CPU takes minutes and gains nothing.
    compiles = tuned and device.type == "cuda"
    forward = torch.compile(model, mode="reduce-overhead") if compiles else model

    for batch, labels in chain.from_iterable(repeat(loader)):
        batch = batch.to(device, non_blocking=tuned).contiguous(memory_format=layout)
        labels = labels.to(device, non_blocking=tuned)
        with torch.autocast(device.type, torch.float16, enabled=config.amp):
            logits = forward(batch)
            loss = cross_entropy(logits, labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield logits, labels, loss
