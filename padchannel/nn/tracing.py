"""Watch a model run, and note each window that slides over the image or its features."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from padchannel.errors import InputError
from padchannel.nn.border import Sides, padding_sides
from padchannel.nn.geometry import Window

# The leading arguments of each function that is noted.
_ARGUMENTS = {
    "conv2d": ("input", "weight", "bias", "stride", "padding", "dilation"),
    "max_pool2d": ("input", "kernel_size", "stride", "padding", "dilation", "ceil_mode"),
    "avg_pool2d": ("input", "kernel_size", "stride", "padding", "ceil_mode"),
    "adaptive_avg_pool2d": ("input",),
    "adaptive_max_pool2d": ("input",),
    "pad": ("input", "pad", "mode", "value"),
}
_LEARNED = {"conv1d", "conv2d", "conv3d", "conv_transpose2d", "linear"}


class Frame(NamedTuple):
    """Padding that a tensor was given by `F.pad`."""

    sides: Sides = Sides()
    fill: str = "zeros"


@dataclass(eq=False)
class Step:
    """One call of a convolution or pooling function."""

    layer: str
    function: str
    # Height and width, without `frame`.
    input_size: tuple[int, ...]
    output_size: tuple[int, ...]
    # Per axis, with `frame` counted as padding. Adaptive pooling has none.
    windows: tuple[Window, ...]
    frame: Frame
    # The part of `frame` that the layer's input had before the layer was called.
    arrived: Frame
    # The nearest steps upstream. None stands for the model's input.
    sources: frozenset["Step | None"]
    # No learned layer lies between the model's input and this step.
    reads_image: bool

    @property
    def padding(self) -> Sides:
        rows, columns = self.windows
        return Sides(columns.before, columns.after, rows.before, rows.after)


@dataclass
class Trace:
    steps: list[Step] = field(default_factory=list)
    # Every function that made a tensor, in order, with its arguments and that tensor.
    calls: list[tuple[str, tuple[Any, ...], Tensor]] = field(default_factory=list)
    output: Any = None
    # What ended the run early. The steps before it stand.
    error: Exception | None = None

    @property
    def convolutions(self) -> list[Step]:
        return [step for step in self.steps if step.function == "conv2d"]

    def arrivals(self, layer: str) -> set[Frame]:
        """The paddings that a convolution's inputs arrived with."""
        return {step.arrived for step in self.convolutions if step.layer == layer}


def shadow(model: nn.Module) -> nn.Module:
    """A copy in evaluation mode whose tensors have shapes but no data."""
    stand_ins: dict[int, Any] = {}
    for module in model.modules():
        own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        for tensor in _tensors([*own, *vars(module).values()]):
            empty = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
            is_parameter = isinstance(tensor, nn.Parameter)
            stand_ins[id(tensor)] = nn.Parameter(empty, False) if is_parameter else empty
    try:
        return copy.deepcopy(model, stand_ins).eval()
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"This {type(model).__name__} holds something that copy.deepcopy refuses ({error}). "
            "The model is studied on a copy, so attach that afterwards."
        ) from error


def trace(model: nn.Module, *inputs: Any) -> Trace:
    """Run `model`, which should be a copy, since a forward pass may leave caches in it.

    The image is the first of `inputs`, or every tensor in it.
    """
    recorder = _Recorder(inputs[0])
    hooks = []
    for name, module in model.named_modules():
        hooks.append(module.register_forward_pre_hook(partial(recorder.enter_layer, name)))
        hooks.append(module.register_forward_hook(recorder.leave_layer))
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
            recorder,
        ):
            recorder.trace.output = model(*inputs)
    except Exception as error:  # A model may refuse an input with any exception.
        recorder.trace.error = error
    finally:
        for hook in hooks:
            hook.remove()
    return recorder.trace


class _Origin(NamedTuple):
    tensor: Tensor  # Held so that its id is not reused.
    sources: frozenset[Step | None]
    is_image: bool
    frame: Frame = Frame()


class _Recorder(TorchFunctionMode):
    def __init__(self, image: Any) -> None:
        super().__init__()
        self.trace = Trace()
        self._layers = [("", Frame())]
        self._origins = {id(t): _Origin(t, frozenset([None]), True) for t in _tensors(image)}

    def enter_layer(self, name: str, _: nn.Module, inputs: tuple[Any, ...]) -> None:
        origin = self._origins.get(id(inputs[0])) if inputs else None
        self._layers.append((name, origin.frame if origin else Frame()))

    def leave_layer(self, *_: object) -> None:
        self._layers.pop()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # Without data this only keeps the shape, yet torch's rule would take most of the time.
        is_idle = func is nn.functional.batch_norm and args[0].is_meta
        result = args[0].new_empty(args[0].shape) if is_idle else func(*args, **kwargs)
        name = getattr(func, "__name__", "").removesuffix("_with_indices")
        outputs = _tensors(args[0] if name == "__setitem__" else result)
        if not outputs:
            return result
        self.trace.calls.append((name, args, outputs[0]))
        inputs = _tensors([args, kwargs])
        origins = [self._origins[id(tensor)] for tensor in inputs if id(tensor) in self._origins]
        # A call such as `contiguous` may hand back its input, padding and all.
        if not origins or (len(origins) == 1 and result is origins[0].tensor and name[-1:] != "_"):
            return result

        sources = frozenset().union(*(origin.sources for origin in origins))
        is_image = name not in _LEARNED and all(origin.is_image for origin in origins)
        frame = Frame()
        arguments = dict(zip(_ARGUMENTS.get(name, ()), args, strict=False)) | kwargs
        if name == "pad":
            frame = _frame(arguments, origins[0].frame)
        elif name in _ARGUMENTS:
            step = _step(*self._layers[-1], name, arguments, origins[0], outputs[0])
            self.trace.steps.append(step)
            sources = frozenset([step])
        for output in outputs:
            self._origins[id(output)] = _Origin(output, sources, is_image, frame)
        return result


def _frame(arguments: dict[str, Any], inner: Frame) -> Frame:
    # Negative padding crops, and leaves no border.
    sides = Sides(*(max(int(side), 0) for side in arguments["pad"][:4]))
    fill = arguments.get("mode", "constant")
    if fill == "constant":
        value = arguments.get("value")
        fill = f"the constant {value}" if value else "zeros"
    if fill == inner.fill:
        sides = sides.plus(inner.sides)
    return Frame(sides, fill)


def _step(
    layer: str,
    arrived: Frame,
    function: str,
    arguments: dict[str, Any],
    origin: _Origin,
    output: Tensor,
) -> Step:
    left, right, top, bottom = origin.frame.sides
    height, width = arguments["input"].shape[-2:]
    return Step(
        layer=layer,
        function=function,
        input_size=(height - top - bottom, width - left - right),
        output_size=tuple(output.shape[-2:]),
        windows=() if "adaptive" in function else _windows(arguments, origin.frame.sides),
        frame=origin.frame,
        arrived=arrived,
        sources=origin.sources,
        reads_image=origin.is_image,
    )


def _windows(arguments: dict[str, Any], frame: Sides) -> tuple[Window, Window]:
    if "weight" in arguments:
        kernel, stride = _pair(arguments["weight"].shape[-2:]), _pair(arguments.get("stride", 1))
    else:
        kernel = _pair(arguments["kernel_size"])
        stride = _pair(arguments.get("stride") or kernel)
    dilation = _pair(arguments.get("dilation", 1))
    padding = arguments.get("padding", 0)
    own = padding_sides(padding if isinstance(padding, str) else _pair(padding), kernel, dilation)
    left, right, top, bottom = own.plus(frame)
    ceil_mode = arguments.get("ceil_mode", False)
    return (
        Window(kernel[0], stride[0], dilation[0], top, bottom, ceil_mode),
        Window(kernel[1], stride[1], dilation[1], left, right, ceil_mode),
    )


def _pair(value: Any) -> tuple[int, int]:
    return (value[0], value[-1]) if isinstance(value, tuple | list) else (value, value)


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
