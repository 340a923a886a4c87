"""One pass over the validation set."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from padchannel.data.loader import Batch
from padchannel.signals import StopRequest
from padchannel.training.distributed import Group


class Scores(NamedTuple):
    loss: float
    acc1: float
    acc5: float


@torch.no_grad()
def validate(
    model: nn.Module,
    batches: Iterable[Batch],
    device: torch.device,
    group: Group,
    label_smoothing: float = 0.0,
    stop: StopRequest | None = None,
) -> Scores:
    """Score in fp32, as the reference does with or without --amp."""
    stop = stop or StopRequest()
    model.eval()
    group.share_buffers(model)
    sums = torch.zeros(3, dtype=torch.float64, device=device)
    count = 0
    # Ranks hold different numbers of batches, so nothing in this loop may involve the others.
    for images, labels in batches:
        if stop.signal_number:
            break
        logits = model(images)
        loss = cross_entropy(logits, labels, reduction="sum", label_smoothing=label_smoothing)
        hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
        sums += torch.stack([loss, hits[:, 0].sum(dtype=loss.dtype), hits.sum(dtype=loss.dtype)])
        count += len(labels)

    group.stop_together(stop.signal_number)
    total, loss_sum, top1, top5 = group.sum([count, *sums.tolist()])
    return Scores(loss_sum / total, 100 * top1 / total, 100 * top5 / total)
