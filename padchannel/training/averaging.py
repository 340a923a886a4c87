"""The exponential moving average of a model."""

import copy

import torch
from torch import nn

from padchannel.config import Recipe


class MovingAverage(nn.Module):
    """Has the state dict of torch's AveragedModel, but never waits for the device."""

    n_averaged: torch.Tensor

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.module = copy.deepcopy(model).requires_grad_(False)
        self.register_buffer("n_averaged", torch.tensor(0, device="cpu"))
        images_per_update = recipe.world_size * recipe.batch_size * recipe.model_ema_steps
        self.rate = min(1.0, (1 - recipe.model_ema_decay) * images_per_update / recipe.epochs)

    @torch.no_grad()
    def update(self, model: nn.Module, warming_up: bool) -> None:
        averages, latest = [], []
        for average, value in zip(_tensors(self.module), _tensors(model), strict=True):
            if self.n_averaged and average.is_floating_point():
                averages.append(average)
                latest.append(value)
            else:
                average.copy_(value)
        if averages:
            torch._foreach_lerp_(averages, latest, self.rate)
        self.n_averaged.fill_(0 if warming_up else self.n_averaged + 1)


def _tensors(model: nn.Module) -> list[torch.Tensor]:
    return [*model.parameters(), *model.buffers()]
