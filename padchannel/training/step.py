"""One training step, from a uint8 batch to new weights and sums, and the state that it changes."""

import hashlib
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from padchannel.config import TrainConfig
from padchannel.runs.checkpoint import Checkpoint, snapshot
from padchannel.runs.record import Form
from padchannel.training.averaging import MovingAverage
from padchannel.training.distributed import Group
from padchannel.training.forms import Classifier, StepGraph, compiled, place
from padchannel.training.optimizer import build_optimizer, restore_optimizer
from padchannel.training.regularise import Regulariser
from padchannel.training.schedule import learning_rate
from padchannel.training.tally import Tally


class Objective(nn.Module):
    """A batch's mean loss, and what it adds to the epoch's sums. This much is compiled."""

    def __init__(self, classifier: Classifier, config: TrainConfig) -> None:
        super().__init__()
        self.classifier, self.smoothing = classifier, config.label_smoothing
        self.amp, self.dtype = config.amp, getattr(torch, config.amp_dtype)

    def forward(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(images.device.type, self.dtype, enabled=self.amp):
            logits = self.classifier(images)
            loss = cross_entropy(logits, targets, label_smoothing=self.smoothing)
        labels = targets.argmax(1) if targets.ndim == 2 else targets  # a mix's larger part
        correct = (logits.argmax(1) == labels).sum(dtype=loss.dtype)
        count = len(labels)
        return loss, torch.stack([loss.detach() * count, correct, loss.new_full((), count)])


class Learner:
    """A model on its device, with all that it takes to train it."""

    def __init__(
        self,
        model: nn.Module,
        classes: int,
        config: TrainConfig,
        device: torch.device,
        group: Group,
        form: Form,
    ) -> None:
        self.config, self.device, self.group, self.form = config, device, group, form
        if config.sync_bn and group.size > 1:
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        self.model = place(model, device, form)
        self.optimizer = build_optimizer(self.model, config)
        scaled = config.amp and config.amp_dtype == "float16"
        self.scaler = torch.amp.GradScaler(device.type, enabled=scaled)
        self.average = MovingAverage(self.model, config) if config.model_ema else None
        self.tally = Tally(device)
        self._regularise = Regulariser(config, classes)

        # The wrappers stay out of `model`, whose state dict must keep torchvision's keys.
        self._classifier = Classifier(self.model, form)
        objective = Objective(self._classifier, config)
        self._objective = DistributedDataParallel(objective) if group.size > 1 else objective
        self._compiled = compiled(self._objective, form)
        self.graph = StepGraph(self.optimizer)

    def begin_epoch(self, epoch: int) -> None:
        self.model.train()
        self.graph.release()  # it holds the old rate
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = learning_rate(self.config, epoch)

    def step(self, images: Tensor, labels: Tensor, epoch: int, step: int) -> None:
        """Learn from a batch. What Python decides anew for each one stays outside the graph."""
        config = self.config
        seed_generators(self.device, config.seed, epoch, step, self.group.rank)
        if self._regularise:
            images, labels = self._regularise(self._classifier.normalise(images), labels)

        if len(labels) < config.batch_size:  # once an epoch, so not worth compiling
            self.graph.release()
            self._update(images, labels, self._objective)
        elif self.form.cuda_graph:
            self.graph.run(partial(self._update, objective=self._compiled), images, labels)
        else:
            self._update(images, labels, self._compiled)

        if self.average is not None and step % config.model_ema_steps == 0:
            self.average.update(self.model, warming_up=epoch < config.lr_warmup_epochs)

    def _update(self, images: Tensor, targets: Tensor, objective: nn.Module) -> None:
        loss, sums = objective(images, targets)
        self.scaler.scale(loss).backward()
        if self.config.clip_grad_norm is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.tally.sums += sums.detach()

    def is_finite(self) -> bool:
        checks = [tensor.isfinite().all() for tensor in self.model.state_dict().values()]
        return bool(torch.stack(checks).all())

    def save(self) -> Checkpoint:
        return Checkpoint(
            model=snapshot(self.model.state_dict()),
            optimizer=snapshot(self.optimizer.state_dict()),
            scaler=self.scaler.state_dict() or None,
            model_ema=None if self.average is None else snapshot(self.average.state_dict()),
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.graph.release(cool=True)  # the optimiser and the scaler get new tensors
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
