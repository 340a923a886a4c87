"""One training step, and the state that it changes."""

import hashlib

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from padchannel.config import TrainConfig
from padchannel.runs.checkpoint import Checkpoint
from padchannel.training.averaging import MovingAverage
from padchannel.training.distributed import Group
from padchannel.training.optimizer import build_optimizer, restore_optimizer
from padchannel.training.regularise import Regulariser
from padchannel.training.schedule import learning_rate


class Learner:
    """A model on its device, with all that it takes to train it."""

    def __init__(
        self,
        model: nn.Module,
        classes: int,
        config: TrainConfig,
        device: torch.device,
        group: Group,
    ) -> None:
        self.config, self.device, self.group = config, device, group
        if config.sync_bn and group.size > 1:
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        self.model = place(model, device)
        self.optimizer = build_optimizer(self.model, config)
        self.scaler = torch.amp.GradScaler(device.type, enabled=config.amp)
        self.average = MovingAverage(self.model, config) if config.model_ema else None
        self._regularise = Regulariser(config, classes)

        # The wrappers stay out of `model`, whose state dict must keep torchvision's keys.
        forward = DistributedDataParallel(self.model) if group.size > 1 else self.model
        self._forward = torch.compile(forward, dynamic=False) if config.compile else forward

    def begin_epoch(self, epoch: int) -> None:
        self.model.train()
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = learning_rate(self.config, epoch)

    def step(
        self, images: torch.Tensor, labels: torch.Tensor, epoch: int, step: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Learn from a batch. Returns its mean loss and its number correct, still on the device."""
        config = self.config
        seed_generators(self.device, config.seed, epoch, step, self.group.rank)
        images, targets = self._regularise(images, labels)
        with torch.autocast(self.device.type, torch.float16, enabled=config.amp):
            logits = self._forward(images)
            loss = cross_entropy(logits, targets, label_smoothing=config.label_smoothing)

        self.scaler.scale(loss).backward()
        if config.clip_grad_norm is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), config.clip_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

        if self.average is not None and step % config.model_ema_steps == 0:
            self.average.update(self.model, warming_up=epoch < config.lr_warmup_epochs)
        if targets.ndim == 2:  # a mixed image counts as its larger part
            labels = targets.argmax(1)
        return loss.detach(), (logits.argmax(1) == labels).sum()

    def is_finite(self) -> bool:
        checks = [tensor.isfinite().all() for tensor in self.model.state_dict().values()]
        return bool(torch.stack(checks).all())

    def save(self) -> Checkpoint:
        return Checkpoint(
            model=self.model.state_dict(),
            optimizer=self.optimizer.state_dict(),
            scaler=self.scaler.state_dict() or None,
            model_ema=None if self.average is None else self.average.state_dict(),
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.load_state_dict(checkpoint.model)
        restore_optimizer(self.optimizer, checkpoint.optimizer or {})
        if checkpoint.scaler:
            self.scaler.load_state_dict(checkpoint.scaler)
        if self.average is not None:
            self.average.load_state_dict(checkpoint.model_ema or {})


def checkpoint_bytes(model: nn.Module, config: TrainConfig) -> int:
    optimizer_buffers = 1 if config.opt.startswith("sgd") else 2
    copies = 1 + optimizer_buffers + config.model_ema
    return copies * sum(tensor.nbytes for tensor in model.state_dict().values())


def seed_generators(device: torch.device, *position: int | None) -> None:
    """Make dropout and mixing a function of position, so a checkpoint needs no random state."""
    seed = int.from_bytes(hashlib.blake2b(repr(position).encode(), digest_size=8).digest())
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def place(model: nn.Module, device: torch.device) -> nn.Module:
    """Move a model to the device, in the form that runs fastest there."""
    pool = getattr(model, "avgpool", None)
    if type(pool) is nn.AdaptiveAvgPool2d:
        model.avgpool = _PoolIfNeeded(pool.output_size)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class _PoolIfNeeded(nn.AdaptiveAvgPool2d):
    """At 224 pixels VGG's pooling is an identity, and its CUDA gradient is not deterministic."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input if input.shape[-2:] == self.output_size else super().forward(input)
