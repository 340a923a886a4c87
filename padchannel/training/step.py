"""One training step, from a uint8 batch to new weights and sums, and the state that it changes."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torchvision.transforms import RandomErasing, v2

from padchannel.config import Recipe, TrainConfig
from padchannel.hardware.distributed import Group
from padchannel.hardware.forms import Classifier, StepGraph, compiled, place
from padchannel.runs.record import Form
from padchannel.training.optimizer import MovingAverage, build_optimizer

_SUMS = ("loss", "correct", "images", "unsound_steps")
_HOPELESS_SCALE = 2**-10  # 26 overflows in a row from the first scale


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
        sums = torch.stack([loss.detach() * count, correct, loss.new_full((), count)])
        sound = loss.isfinite()
        return loss, torch.cat([sums.where(sound, 0), ~sound[None]])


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
        self.sums = EpochSums(device)
        self._statistics = [
            b for name, b in self.model.named_buffers() if scaled and ".running_" in name
        ]
        self._regularise = Regulariser(config, classes)

        # The wrappers stay out of `model`, whose state dict must keep torchvision's keys.
        self._classifier = Classifier(self.model, form)
        objective = Objective(self._classifier, config)
        self._objective = DistributedDataParallel(objective) if group.size > 1 else objective
        self._compiled = compiled(self._objective, form)
        self.graph = StepGraph()

    def begin_epoch(self, rate: float) -> None:
        self.model.train()
        self.graph.release()  # it holds the old rate
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = rate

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
        with self._sparing_statistics():
            loss, sums = objective(images, targets)
            self.scaler.scale(loss).backward()
        if self.config.clip_grad_norm is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.sums.values += sums.detach()

    @contextmanager
    def _sparing_statistics(self) -> Iterator[None]:
        """The scaler spares the weights an overflow, but batch norm would keep it for ever."""
        if not self._statistics:
            yield
            return
        before = torch.cat(self._statistics)
        yield
        after = torch.cat(self._statistics)
        sound = after.where(after.isfinite(), before)
        torch._foreach_copy_(self._statistics, sound.split([len(s) for s in self._statistics]))

    def is_sound(self, unsound_steps: float) -> bool:
        """A loss that is not finite is harmless if the scaler skipped it, unless all are."""
        weights = torch.stack([each.isfinite().all() for each in self.model.state_dict().values()])
        skipped = self.scaler.is_enabled() and self.scaler.get_scale() > _HOPELESS_SCALE
        return bool(weights.all()) and (skipped or not unsound_steps)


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


class EpochSums:
    """The sums behind an epoch's training loss and accuracy."""

    def __init__(self, device: torch.device) -> None:
        self.values = torch.zeros(len(_SUMS), dtype=torch.float64, device=device)
        """Only ever changed in place, as a graph holds it."""
        self._copy = torch.zeros(len(_SUMS), dtype=torch.float64, pin_memory=device.type == "cuda")
        self._copied = torch.cuda.Event() if device.type == "cuda" else None
        self._glimpsed: dict[str, float] | None = None

    def restart(self, totals: Mapping[str, float]) -> None:
        saved = [totals.get(name, 0) for name in _SUMS]
        self.values.copy_(torch.tensor(saved, dtype=torch.float64))
        self._copy.zero_()
        self._glimpsed = None

    def glimpse(self) -> dict[str, float] | None:
        """This rank's sums. From a GPU they arrive one call late, or not yet."""
        if self._copied is None:
            return _named(self.values.tolist())
        if self._copied.query():
            self._glimpsed = _named(self._copy.tolist())
            self._copy.copy_(self.values, non_blocking=True)
            self._copied.record()
        return self._glimpsed

    def totals(self, group: Group) -> dict[str, float]:
        """The exact sums over all ranks. Waits for the device."""
        return _named(group.sum(self.values.tolist()))


def _named(sums: list[float]) -> dict[str, float]:
    return dict(zip(_SUMS, sums, strict=True))


class Regulariser:
    """Random erasing, Mixup and CutMix. It draws on the CPU, so it never waits for the device."""

    def __init__(self, recipe: Recipe, classes: int) -> None:
        self._eraser = RandomErasing(recipe.random_erase)
        self._mixers = [
            mixer(alpha=alpha, num_classes=classes)
            for mixer, alpha in [(v2.MixUp, recipe.mixup_alpha), (v2.CutMix, recipe.cutmix_alpha)]
            if alpha > 0
        ]

    def __bool__(self) -> bool:
        return bool(self._eraser.p or self._mixers)

    def __call__(
        self, images: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The images, which may be changed in place, and their labels or class probabilities."""
        if self._eraser.p:
            self._erase(images)
        if self._mixers:
            mixer = self._mixers[int(torch.randint(len(self._mixers), ()))]
            images, labels = mixer(images, labels)
        return images, labels

    def _erase(self, images: torch.Tensor) -> None:
        # RandomErasing itself would copy its fill value to the device for each image.
        for image in images:
            if torch.rand(1) < self._eraser.p:
                top, left, height, width, fill = self._eraser.get_params(
                    image, self._eraser.scale, self._eraser.ratio, value=[0.0]
                )
                if fill is not image:  # which is how it says that no box fitted
                    image[:, top : top + height, left : left + width].zero_()
