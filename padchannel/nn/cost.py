"""Parameters and multiply-accumulates, counted as the paper counted them."""

from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest import mock

import ptflops
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from padchannel.errors import PadChannelError
from padchannel.nn.layers import BorderConv2d
from padchannel.nn.models import build_skeleton, require_image_size


@dataclass(frozen=True)
class Cost:
    parameters: int
    # For one image. Normalisation, activation and pooling count too.
    macs: int


@cache
def count_cost(
    name: str, variant: str = "baseline", *, num_classes: int = 1000, image_size: int = 224
) -> Cost:
    model = build_skeleton(name, num_classes, variant)
    # ptflops would answer a size that does not fit with a traceback on the terminal.
    require_image_size(model, f"{name} ({variant})", image_size)
    # It also looks layers up by their exact type, and takes unknown ones to be free.
    ours = {type(layer) for layer in model.modules() if isinstance(layer, BorderConv2d)}
    with _UncountedShapeRules():
        macs, parameters = ptflops.get_model_complexity_info(
            model,
            (3, image_size, image_size),
            backend="pytorch",
            custom_modules_hooks=dict.fromkeys(ours, _count_layer),
            print_per_layer_stat=False,
            as_strings=False,
        )
    if macs is None:
        raise PadChannelError(f"ptflops could not count the operations of {name}.")
    return Cost(parameters, macs)


def _count_layer(layer: Any, inputs: object, output: Tensor) -> None:
    layer.__flops__ += layer.count_macs(output)


class _UncountedShapeRules(TorchDispatchMode):
    """Keeps torch's own Python out of the count.

    ptflops counts by replacing functions such as `torch.mm`. On the meta device torch calls these
    itself to work out shapes, so that a linear layer, for one, would be counted twice.
    """

    def __init__(self) -> None:
        super().__init__()
        names = ("add", "addmm", "baddbmm", "bmm", "matmul", "mm", "mul")
        self._originals = {name: getattr(torch, name) for name in names}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with mock.patch.multiple(torch, **self._originals):
            return func(*args, **(kwargs or {}))
