"""What wraps the step to make it fast: a memory layout, compilation and a CUDA graph."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from padchannel.caches import cache_folder
from padchannel.config import Recipe
from padchannel.hardware import fusing
from padchannel.nn.layers import ExtraChannelConv2d
from padchannel.runs.record import IMAGENET_NORMALISATION, Form, Normalisation


def fixed_form(device: torch.device) -> Form:
    """The form wherever bits must repeat, so that no timing may choose."""
    return Form(channels_last=True, bias_map=device.type == "cpu")


def graph_obstacle(recipe: Recipe, device: torch.device) -> str | None:
    if device.type != "cuda":
        return "this is not a GPU"
    if recipe.world_size > 1:
        return "it cannot hold the exchange between processes"
    if recipe.opt == "rmsprop":
        return "it cannot hold RMSprop, of which torch has no fused form"
    return None


def place(model: nn.Module, device: torch.device, form: Form) -> nn.Module:
    """Move a model to the device in this form. Its function and its state dict stay the same."""
    for module in model.modules():
        if isinstance(module, ExtraChannelConv2d):
            module.bias_map = form.bias_map
        elif type(module) is nn.AdaptiveAvgPool2d:
            module.__class__ = _PoolIfNeeded
    return model.to(device, memory_format=_layout(form))  # type: ignore[call-overload]


class Classifier(nn.Module):
    """A placed model that takes the loader's uint8 images, or else normalised ones."""

    def __init__(
        self, model: nn.Module, form: Form, normalisation: Normalisation = IMAGENET_NORMALISATION
    ) -> None:
        super().__init__()
        self.model, self.layout, self.stock = model, _layout(form), form.stock_operators
        device = next(model.parameters()).device
        self.mean, self.std = (torch.tensor(v, device=device).view(3, 1, 1) for v in normalisation)

    def normalise(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=self.layout)
        if images.is_floating_point():
            return images
        return images.div(255).sub_(self.mean).div_(self.std)

    def forward(self, images: Tensor) -> Tensor:
        images = self.normalise(images)
        if self.stock or not torch.compiler.is_compiling():
            return self.model(images)
        with fusing.Fusing():
            return self.model(images)


def compiled(module: nn.Module, form: Form) -> Any:
    if not form.compile:
        return module
    _keep_compiled_code()
    options: dict[str, Any] = {
        "layout_optimization": form.channels_last,  # or it would pick a layout by rules of thumb
        "fallback_random": True,  # eager mode's dropout
        "coordinate_descent_tuning": form.autotune,
        "max_autotune_pointwise": form.autotune,
    }
    options |= {} if form.stock_operators else fusing.INDUCTOR_OPTIONS
    return torch.compile(module, dynamic=False, options=options)


class StepGraph:
    """Runs a step as one launch. Its Python numbers and addresses are frozen until `release`.

    The first step runs uncaptured, to choose kernels and make state, and the second is captured.
    Both are real steps, so there is no warm-up to undo.
    """

    def __init__(self) -> None:
        self._graph: torch.cuda.CUDAGraph | None = None
        self._warm_stream: torch.cuda.Stream | None = None
        self._inputs: list[Tensor] = []

    def run(self, step: Callable[..., None], *batch: Tensor) -> None:
        self._inputs = self._inputs or [torch.empty_like(tensor) for tensor in batch]
        for fixed, tensor in zip(self._inputs, batch, strict=True):
            fixed.copy_(tensor)
        if self._warm_stream is None:
            self._warm_up(step)
            return
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            # The loader's threads may free pinned memory meanwhile, which by default is an error.
            with torch.cuda.graph(graph, None, self._warm_stream, "thread_local"):
                step(*self._inputs)
            self._graph = graph
        self._graph.replay()

    def release(self, cool: bool = False) -> None:
        """Free the graph's memory. The next step captures anew or, if `cool`, runs uncaptured."""
        if self._graph is not None:
            torch.cuda.synchronize()  # replays may still be under way
            self._graph = None
            torch.cuda.empty_cache()
        if cool:
            self._warm_stream = None

    def _warm_up(self, step: Callable[..., None]) -> None:
        """On the stream that will capture, since libraries keep workspaces for each stream."""
        self._warm_stream, main = torch.cuda.Stream(), torch.cuda.current_stream()
        self._warm_stream.wait_stream(main)
        with torch.cuda.stream(self._warm_stream):
            step(*self._inputs)
        main.wait_stream(self._warm_stream)


class _PoolIfNeeded(nn.AdaptiveAvgPool2d):
    """At 224 pixels VGG's pooling is an identity, and its CUDA gradient is not deterministic."""

    def forward(self, input: Tensor) -> Tensor:
        return input if input.shape[-2:] == self.output_size else super().forward(input)


def _layout(form: Form) -> torch.memory_format:
    return torch.channels_last if form.channels_last else torch.contiguous_format


def _keep_compiled_code() -> None:
    """Beside our other caches, unless the user chose a place. Inductor's own is temporary."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    with suppress(OSError, RuntimeError):
        if cache_dir() == default_cache_dir():
            folder = cache_folder() / "inductor"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
