"""The optimiser, with parameters grouped as the reference does, so that its checkpoints load."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from padchannel.config import Recipe

_NORMS = (
    nn.modules.batchnorm._NormBase,
    nn.LayerNorm,
    nn.GroupNorm,
    nn.LocalResponseNorm,
)
_EMBEDDINGS = ("class_token", "position_embedding", "relative_position_bias_table")


def build_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    groups = _decay_groups(model, recipe)
    if recipe.opt == "adamw":
        return torch.optim.AdamW(groups, recipe.lr, fused=True)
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


@contextmanager
def capturable(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Fused AdamW is fit for a graph as it is, but wants this flag inside one and only there."""
    groups = [group for group in optimizer.param_groups if "capturable" in group]
    for group in groups:
        group["capturable"] = True
    try:
        yield
    finally:
        for group in groups:
            group["capturable"] = False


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
