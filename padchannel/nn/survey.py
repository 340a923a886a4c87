"""Find the convolutions that a variant changes, by what the model does with an image."""

import copy
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from padchannel.errors import InputError
from padchannel.nn.border import Border
from padchannel.nn.tracing import Trace, shadow, trace


class Site(NamedTuple):
    """A convolution of the model, and what it was seen to do."""

    name: str
    conv: nn.Conv2d
    border: Border = Border()
    # What it pads with, or None if it does not pad.
    fill: str | None = None
    # It only pads and convolves with a weight of its own, so one of our layers can stand in.
    is_plain: bool = True
    # Why no variant can be applied to it.
    obstacle: str | None = None

    def __str__(self) -> str:
        return f"'{self.name}' ({type(self.conv).__name__})"


class Survey:
    """What a variant needs to know of a model. Only copies of the model are ever run."""

    def __init__(self, model: nn.Module, example: Any = None) -> None:
        self._model = model
        self._example = example
        modules = dict(model.named_modules())
        self._convs = {name: m for name, m in modules.items() if isinstance(m, nn.Conv2d)}
        self._owners = Counter(id(p) for m in modules.values() for p in m.parameters(recurse=False))

    def stems(self) -> list[Site]:
        """The convolutions that receive the image. Most models have one."""
        names = dict.fromkeys(s.layer for s in self._run[1].convolutions if s.reads_image)
        if not names:
            raise InputError(
                f"This {type(self._model).__name__} puts the image through another kind of layer, "
                "such as a linear one, before any convolution, so none of them receives the image."
            )
        for name in names:
            if name not in self._convs:
                raise InputError(
                    f"The image goes to a convolution in '{name or type(self._model).__name__}' "
                    "that is not an nn.Conv2d, so there is no layer to convert."
                )
        return [self._site(name) for name in names]

    def zero_padded_stems(self) -> list[Site]:
        stems = self.stems()
        if padded := [site for site in stems if site.fill == "zeros"]:
            return padded
        stem = next((site for site in stems if site.fill), stems[0])
        if stem.fill:
            raise InputError(
                f"The first convolution, {stem}, pads with {stem.fill} rather than zeros, so a "
                "mask could not tell the padding from the image. PadChannel needs zero padding."
            )
        deeper = any(site.fill == "zeros" for site in map(self._site, self._convs))
        raise InputError(
            f"The first convolution, {stem}, has no padding, so a mask there would be only a "
            "constant bias."
            + (" Later layers do pad: the variant 'pad-channel-all' marks those." if deeper else "")
        )

    def zero_padded(self) -> list[Site]:
        """Every convolution that pads with zeros."""
        sites = [site for site in map(self._site, self._convs) if site.fill == "zeros"]
        if not sites:
            raise InputError(
                f"No convolution in this {type(self._model).__name__} has zero padding, so there "
                "is no border to mark or to fill in another way."
            )
        return sites

    @cached_property
    def _shadow(self) -> nn.Module:
        return shadow(self._model)

    @cached_property
    def _run(self) -> tuple[tuple[Any, ...], Trace]:
        """The first inputs that reach a convolution, and what they did."""
        if not self._convs:
            raise InputError(f"This {type(self._model).__name__} has no nn.Conv2d to convert.")
        errors = []
        for inputs in self._candidate_inputs():
            seen = self._trace(inputs)
            if seen.convolutions:
                return inputs, seen
            errors.append(seen.error)
        cause = f" ({type(errors[0]).__name__}: {errors[0]})" if errors[0] else ""
        raise InputError(
            f"No image reached a convolution of this {type(self._model).__name__}{cause}. Give "
            "convert an input that the model accepts: example=images, or example=(images, ...)."
        ) from errors[0]

    def _candidate_inputs(self) -> Iterator[tuple[Any, ...]]:
        if self._example is not None:
            yield self._example if isinstance(self._example, tuple) else (self._example,)
            return
        first = next(iter(self._convs.values()))
        widths = sorted({conv.in_channels for conv in self._convs.values()})
        channel_counts = dict.fromkeys([first.in_channels, 3, 1, *widths[:4]])
        weight = next(first.parameters())
        # Real numbers come last, for the model that looks at its input's values.
        for device in dict.fromkeys([torch.device("meta"), weight.device]):
            for channels in channel_counts:
                shape = (1, channels, *_usual_size(self._model))
                yield (torch.zeros(shape, dtype=weight.dtype, device=device),)

    def _trace(self, inputs: tuple[Any, ...]) -> Trace:
        if isinstance(inputs[0], Tensor) and inputs[0].is_meta:
            return trace(self._shadow, *inputs)
        return trace(copy.deepcopy(self._model).eval(), *inputs)

    def _site(self, name: str) -> Site:
        conv = self._convs[name]
        site = Site(name, conv, fill=conv.padding_mode if any(Border().added(conv, ())) else None)
        if type(conv) is not nn.Conv2d or "weight" not in conv._parameters:
            site = _examine(site)
        if self._owners[id(conv._parameters.get("weight"))] > 1:
            site = site._replace(is_plain=False)
        return self._with_margin(site)

    def _with_margin(self, site: Site) -> Site:
        """Account for padding that was added before the layer was called."""
        frames = self._run[1].arrivals(site.name)
        if not any(any(sides) for sides, _ in frames):
            return site
        (sides, fill), *others = frames | self._run_at_other_sizes.arrivals(site.name)
        if others and site.fill:
            # Such as filling up to a multiple of the stride. To the layer, that is the image.
            return site
        if others:
            obstacle = "is given input that was padded beforehand by an amount that varies"
            return site._replace(fill=fill, obstacle=obstacle)
        if fill != "zeros" or site.fill not in (None, "zeros"):
            return site._replace(fill=site.fill or fill)
        return site._replace(fill=fill, border=site.border._replace(margin=sides))

    @cached_property
    def _run_at_other_sizes(self) -> Trace:
        image, *rest = self._run[0]
        if not isinstance(image, Tensor):
            return Trace()
        # One pixel more changes the parity of the size at every halving.
        return self._trace((nn.functional.pad(image, (0, 1, 0, 1)), *rest))


def _usual_size(model: nn.Module) -> tuple[int, ...]:
    """Some models take one size only. timm's and torchvision's say which."""
    config = getattr(model, "pretrained_cfg", None) or {}
    size = getattr(model, "image_size", None)
    return (size, size) if isinstance(size, int) else config.get("input_size", (224, 224))[-2:]


def _examine(site: Site) -> Site:
    """Learn how a subclass of nn.Conv2d pads, by running it alone on inputs of every phase."""
    conv = site.conv
    paddings = {}
    for size in range(64, 65 + max(conv.stride)):
        layer: Any = shadow(conv).train()
        seen = trace(layer, next(layer.parameters()).new_empty(2, conv.in_channels, size, size))
        if seen.error or [step.function for step in seen.steps] != ["conv2d"]:
            return site._replace(obstacle="does not compute one plain convolution")
        paddings[size, size] = seen.steps[0].padding

    frame = seen.steps[0].frame
    fill = frame.fill if any(frame.sides) else "zeros"
    site = site._replace(fill=fill if any(map(any, paddings.values())) else None)
    *before, (last, arguments, result) = seen.calls
    if last != "conv2d" or result is not seen.output:
        return site._replace(obstacle="goes on to change the result of its convolution")

    extra = paddings[64, 64].plus(Border().added(conv, (64, 64)).negated())
    for border in Border(extra=extra), Border(follows_size=True):
        if all(border.added(conv, size) == sides for size, sides in paddings.items()):
            is_plain = (
                all(name == "pad" for name, _, _ in before)
                and any(argument is layer._parameters.get("weight") for argument in arguments[1:2])
                and site.fill in (None, conv.padding_mode)
            )
            return site._replace(border=border, is_plain=is_plain)
    return site._replace(obstacle="pads by a rule that is neither fixed nor 'same'")
