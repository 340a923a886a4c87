"""One pass over a test set."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from padchannel.data.loader import Batch
from padchannel.hardware.distributed import Group
from padchannel.hardware.feed import Feed
from padchannel.hardware.forms import Classifier, compiled
from padchannel.runs.record import IMAGENET_NORMALISATION, Form, Normalisation
from padchannel.signals import StopRequest

_GPU_BATCH = 128


class Scores(NamedTuple):
    loss: float
    acc1: float
    acc5: float


class Predictor:
    """Logits in fp32, as the reference has them with or without --amp."""

    def __init__(
        self,
        model: nn.Module,
        form: Form,
        batch_size: int,
        normalisation: Normalisation = IMAGENET_NORMALISATION,
    ) -> None:
        self.model = model.eval()
        self._eager = Classifier(model, form, normalisation)
        self._compiled = compiled(self._eager, form)
        self.device, self.normalise = self._eager.mean.device, self._eager.normalise
        # Without gradients a GPU has room for more images, and it needs them to be kept busy.
        self._joined = max(1, _GPU_BATCH // batch_size) if self.device.type == "cuda" else 1
        self.batch_size = self._joined * batch_size

    def joined(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The loader's batches on the device, in our size."""
        arriving = iter(Feed(batches, self.device))
        while parts := list(islice(arriving, self._joined)):
            images, labels = map(torch.cat, zip(*parts, strict=True))
            yield images, labels

    @torch.no_grad()
    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        try:
            return (self._compiled if len(images) == self.batch_size else self._eager)(images)
        except torch.OutOfMemoryError:
            if len(images) == 1:
                raise
        return torch.cat([self(half) for half in images.chunk(2)])


def top_five(logits: torch.Tensor) -> torch.Tensor:
    return logits.topk(min(5, logits.shape[1])).indices


def score(
    predictor: Predictor,
    batches: Iterable[Batch],
    group: Group,
    label_smoothing: float = 0.0,
    stop: StopRequest | None = None,
) -> Scores:
    stop = stop or StopRequest()
    group.share_buffers(predictor.model)
    sums = torch.zeros(3, dtype=torch.float64, device=predictor.device)
    count = 0
    # Ranks hold different numbers of batches, so nothing in this loop may involve the others.
    for images, labels in predictor.joined(batches):
        if stop.signal_number:
            break
        logits = predictor(images)
        loss = cross_entropy(logits, labels, reduction="sum", label_smoothing=label_smoothing)
        hits = top_five(logits) == labels[:, None]
        sums += torch.stack([loss, hits[:, 0].sum(dtype=loss.dtype), hits.sum(dtype=loss.dtype)])
        count += len(labels)

    group.stop_together(stop.signal_number)
    total, loss_sum, top1, top5 = group.sum([count, *sums.tolist()])
    return Scores(loss_sum / total, 100 * top1 / total, 100 * top5 / total)
