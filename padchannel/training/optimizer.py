"""What changes the weights: the optimiser, and the moving average that follows it."""

import copy
import warnings
from typing import Any

import torch
from torch import nn

from padchannel.config import Recipe, TrainConfig

_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm)
_EMBEDDINGS = ("class_token", "position_embedding", "relative_position_bias_table")


def build_optimizer(model: nn.Module, recipe: TrainConfig) -> torch.optim.Optimizer:
    groups = _decay_groups(model, recipe)
    if recipe.opt == "adamw":
        # A graph demands the flag. It changes nothing in the fused kernel, so its warning is idle.
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        return torch.optim.AdamW(groups, recipe.lr, fused=True, capturable=recipe.device != "cpu")
    if recipe.opt == "rmsprop":  # torch has no fused form of it
        return torch.optim.RMSprop(
            groups, recipe.lr, momentum=recipe.momentum, eps=0.0316, alpha=0.9
        )
    nesterov = recipe.opt == "sgd_nesterov"
    sgd = torch.optim.SGD(groups, recipe.lr, recipe.momentum, nesterov=nesterov, fused=True)
    if recipe.momentum:
        # Fused SGD leaves this uninitialised if the very first step overflows. Starting from
        # zero gives the same first update.
        for group in sgd.param_groups:
            for parameter in group["params"]:
                sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def restore_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Load the running state, and keep our own settings, such as the fused kernels."""
    ours = optimizer.state_dict()
    sizes = [[len(group["params"]) for group in each["param_groups"]] for each in (ours, saved)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"its optimiser has parameter groups of {sizes[1]}, not {sizes[0]}")
    optimizer.load_state_dict(ours | {"state": ours["state"] | saved["state"]})
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            # Fused kernels walk memory, so each buffer needs its parameter's layout.
            if torch.is_tensor(value) and value.ndim:
                state[name] = torch.empty_like(parameter).copy_(value)


def _decay_groups(model: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    """Grouped as the reference does, so that its checkpoints load."""
    decays = {
        "other": recipe.weight_decay,
        "norm": recipe.norm_weight_decay,
        "bias": recipe.bias_weight_decay,
    } | dict.fromkeys(_EMBEDDINGS, recipe.transformer_embedding_decay)
    members: dict[str, list[nn.Parameter]] = {
        kind: [] for kind, decay in decays.items() if decay is not None
    }
    for module in model.modules():
        fallback = "norm" if "norm" in members and isinstance(module, _NORMS) else "other"
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.requires_grad:
                members[name if name in members else fallback].append(parameter)
    return [
        {"params": parameters, "weight_decay": decays[kind]}
        for kind, parameters in members.items()
        if parameters
    ]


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
