"""One form on trial: a few steps whose effects can be compared, then a timing.

It all goes through the feed, the learner and the predictor that training uses.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, cycle, repeat

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad
from torch.optim.swa_utils import update_bn

from padchannel.config import TrainConfig
from padchannel.data.loader import Batch
from padchannel.errors import PadChannelError
from padchannel.evaluation.scoring import Predictor
from padchannel.hardware.devices import computing_on, find_device
from padchannel.hardware.distributed import Group
from padchannel.hardware.feed import Feed
from padchannel.hardware.forms import Classifier
from padchannel.nn.models import build_model
from padchannel.runs.record import Form
from padchannel.training.step import Learner

Effects = dict[str, np.ndarray]
"""A sketch of the change in each tensor, by its name."""

CLASSES = 1000
# So high a rate lifts each update far above the weights' rounding.
_RATE = 1.0
_SKETCH_SIZE = 2048
_TIMED_SECONDS = 3.0


@dataclass(frozen=True)
class Speed:
    training: float
    validation: float


@dataclass(frozen=True)
class Trial:
    effects: dict[str, Effects]
    """By the occasion, such as the short batch."""
    dropout: tuple[Effects, Effects] | None = None
    """One step with dropout, as a graph replays it and as it ran before the capture."""
    speed: Speed | None = None


def try_form(config: TrainConfig, form: Form, timed: bool = True) -> Trial:
    with computing_on(find_device(config.device), config.use_deterministic_algorithms):
        try:
            bench = _Bench(config, form)
            effects = bench.effects()
            dropout = bench.replayed_dropout() if form.cuda_graph else None
            return Trial(effects, dropout, bench.speed() if timed else None)
        except torch.OutOfMemoryError:
            raise PadChannelError("It ran out of memory.") from None
        except Exception as error:  # a compiler's can fill a screen
            cause = " ".join(str(error).partition("\n\n")[0].split())
            raise PadChannelError(f"It crashed. {type(error).__name__}: {cause:.300}") from None


def try_exactly(config: TrainConfig) -> Trial:
    """The plain form in true fp32, by which to measure the other forms' rounding."""
    torch.backends.cudnn.allow_tf32 = False
    with ExitStack() as stack:
        if config.amp and config.device != "cpu":  # the batch may fit only in mixed precision
            stack.enter_context(torch.autograd.graph.save_on_cpu())
        return try_form(config.but(amp=False), Form(), timed=False)


def time_form(config: TrainConfig, form: Form) -> Speed:
    with computing_on(find_device(config.device), config.use_deterministic_algorithms):
        return _Bench(config, form).speed()


def images_per_second(
    steps: Iterator[int], device: torch.device, seconds: float, least: int = 1
) -> float:
    """Take steps for about this long, and at least `least` of them."""
    torch.get_device_module(device).synchronize()
    images, began = 0, time.perf_counter()
    for taken in count(1):
        images += next(steps)
        if taken >= least and time.perf_counter() - began >= seconds:
            break
    torch.get_device_module(device).synchronize()
    return images / (time.perf_counter() - began)


class _Bench:
    """Every step starts from one state, since trajectories drift apart however right they are."""

    def __init__(self, config: TrainConfig, form: Form) -> None:
        self.config, self.device = config.but(seed=0), find_device(config.device)
        torch.manual_seed(0)
        model = _well_conditioned(build_model(config.model, CLASSES, config.variant))
        self.learner = Learner(model, CLASSES, self.config, self.device, Group(), form)
        # The usual scale is meant to overflow at first, which would skip the steps under test.
        self.learner.scaler.load_state_dict(self.learner.scaler.state_dict() | {"scale": 512.0})
        self.state = {**model.state_dict(), "the running sums": self.learner.sums.values[::2]}
        self.start = {name: tensor.clone() for name, tensor in self.state.items()}
        self.moments: list[tuple[Tensor, Tensor]] = []

    def effects(self) -> dict[str, Effects]:
        size = self.config.batch_size
        self._begin_without_dropout(_RATE)
        self._step(0, size)
        self._fix_moments()
        effects = {"the second step": self._step(1, size), "the third step": self._step(2, size)}
        if size > 2:
            effects["a short batch"] = self._step(3, size - 1)
        effects["validation"] = {"the logits": _sketch(self._logits())}
        self._begin_without_dropout(_RATE / 4)
        return effects | {"a step at a new rate": self._step(4, size)}

    def replayed_dropout(self) -> tuple[Effects, Effects]:
        """Masks may differ between forms, but a graph must draw those of its own kernels."""
        self.learner.begin_epoch(_RATE)
        self.learner.graph.release(cool=True)
        uncaptured, _, replayed = (self._step(n, self.config.batch_size) for n in (1, 2, 1))
        return replayed, uncaptured

    def speed(self) -> Speed:
        def training() -> Iterator[int]:
            batches = cycle([self._batch(n, self.config.batch_size) for n in range(2)])
            for step, (images, labels) in enumerate(Feed(batches, self.device)):
                self.learner.step(images, labels, 0, step)
                yield len(labels)

        def rate(steps: Iterator[int], warm_up: int, seconds: float) -> float:
            images_per_second(steps, self.device, 0, least=warm_up)
            return images_per_second(steps, self.device, seconds, least=2)

        self._rewind()
        self.learner.begin_epoch(_RATE / 100_000)
        trained = rate(training(), 1 + self.learner.form.cuda_graph, _TIMED_SECONDS)
        self.learner.graph.release()
        sizes = (len(labels) for _, labels in self._validation())
        return Speed(trained, rate(sizes, 1, _TIMED_SECONDS / 6))

    def _begin_without_dropout(self, rate: float) -> None:
        self.learner.begin_epoch(rate)
        for module in self.learner.model.modules():
            module.training = hasattr(module, "running_mean")

    def _fix_moments(self) -> None:
        """A little momentum, and second moments of 1, which make updates linear in the gradient."""
        for state in self.learner.optimizer.state.values():
            for name, moment in state.items():
                fixed = torch.ones_like(moment) if "sq" in name else moment / 8
                self.moments.append((moment, fixed))

    def _rewind(self) -> None:
        starts = zip(self.state.values(), self.start.values(), strict=True)
        for tensor, start in [*starts, *self.moments]:
            tensor.copy_(start)

    def _step(self, number: int, size: int) -> Effects:
        self._rewind()
        for images, labels in Feed([self._batch(number, size)], self.device):
            self.learner.step(images, labels, 0, number)
        return {name: _sketch(now - self.start[name]) for name, now in self.state.items()}

    def _logits(self) -> Tensor:
        """With the statistics of real images, or the logits would hardly depend on them."""
        self._rewind()
        self.learner.graph.release()
        torch.manual_seed(0)
        batch = Feed([self._batch(0, self.config.batch_size)], self.device)
        update_bn(batch, Classifier(self.learner.model, self.learner.form))
        return next(self._validation())[0]

    def _validation(self) -> Iterator[Batch]:
        size = self.config.batch_size
        predictor = Predictor(self.learner.model, self.learner.form, size)
        batches = predictor.joined(repeat(self._batch(0, size, self.config.val_crop_size)))
        return ((predictor(images), labels) for images, labels in batches)

    def _batch(self, seed: int, size: int, side: int | None = None) -> Batch:
        """Blotches in the colour of their class, laid out as the loader's images are.

        With few classes that can be told apart, the images' gradients add up instead of cancelling.
        """
        random, side = torch.Generator().manual_seed(seed), side or self.config.train_crop_size
        labels = torch.arange(size) % 2 + 2 * seed
        colours = torch.rand(2, 3, 1, 1, generator=random)[labels % 2]
        blotches = interpolate(torch.rand(size, 3, 8, 8, generator=random), side, mode="bilinear")
        grain = torch.rand(size, 3, side, side, generator=random)
        images = (150 * colours + 70 * blotches + 35 * grain).byte()
        images = images.contiguous(memory_format=torch.channels_last)
        return (
            (images.pin_memory(), labels.pin_memory())
            if self.device.type == "cuda"
            else (images, labels)
        )


def _well_conditioned(model: nn.Module) -> nn.Module:
    """A fresh network amplifies rounding at every ReLU. With most of them open, it hardly does."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine:
            nn.init.constant_(module.weight, 0.5)
            nn.init.constant_(module.bias, 1.0)
    return model


def _sketch(tensor: Tensor) -> np.ndarray:
    """A random projection, which keeps lengths and distances in a few kilobytes."""
    values = tensor.flatten().float()
    if len(values) > _SKETCH_SIZE:
        rows = pad(values, (0, -len(values) % _SKETCH_SIZE)).view(-1, _SKETCH_SIZE)
        signs = torch.randint(2, (len(rows),), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
        values = signs.to(rows.device) @ rows
    return values.cpu().numpy()
