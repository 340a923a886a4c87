"""What padding and stride do in a whole network: receptive fields, and the use of each pixel."""

from collections import defaultdict
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from padchannel.nn.tracing import Step


@dataclass(frozen=True)
class Reach:
    """How a feature map relates to the image, in pixels along each axis."""

    field: tuple[float, ...] = (1, 1)
    # The distance between neighbouring outputs.
    spacing: tuple[float, ...] = (1, 1)


def share_touching_padding(step: Step) -> float:
    if not step.windows:
        return 0.0
    inside = prod(w.count_inside(n) for w, n in zip(step.windows, step.input_size, strict=True))
    return 1 - inside / prod(step.output_size)


def pattern(step: Step) -> str | None:
    """preserve, halve or patchify, where both axes agree."""
    names = {window.pattern for window in step.windows}
    return names.pop() if len(names) == 1 else None


def receptive_fields(steps: list[Step]) -> dict[Step, Reach | None]:
    """The reach of each step along its widest path, or None after pooling over the whole map.

    Where such a summary only gates a feature map, as in squeeze-and-excitation, it is left out,
    since it would make every later field the whole image.
    """
    reaches: dict[Step | None, Reach | None] = {None: Reach()}
    for step in steps:
        upstream = [reach for source in step.sources if (reach := reaches[source])]
        if not upstream or (not step.windows and step.output_size == (1, 1)):
            reaches[step] = None
            continue
        fields, spacings = [], []
        for axis in range(2):
            spacing = max(reach.spacing[axis] for reach in upstream)
            span = max(taps[-1] - taps[0] for taps in _taps(step, axis))
            fields.append(max(reach.field[axis] for reach in upstream) + span * spacing)
            spacings.append(spacing * _stride(step, axis))
        reaches[step] = Reach(tuple(fields), tuple(spacings))
    return {step: reaches[step] for step in steps}


def pixel_use(steps: list[Step]) -> Tensor:
    """For each pixel of the image, the number of paths from it to the last step's outputs.

    For a single step, that is how many windows cover the pixel.
    """
    reaches = receptive_fields(steps)
    paths: dict[Step | None, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))
    paths[steps[-1]] += 1
    for step in reversed(steps):
        if step not in paths:
            continue
        use = _coverage(step, 0).T @ paths.pop(step).expand(step.output_size) @ _coverage(step, 1)
        local = [source for source in step.sources if source is None or reaches[source]]
        for source in local or step.sources:
            # A transformer may have regrouped the map in between; then no position is favoured.
            fits = (source.output_size if source else steps[0].input_size) == step.input_size
            paths[source] = paths[source] + (use if fits else use.mean())
    return paths[None].expand(steps[0].input_size)


def _taps(step: Step, axis: int) -> list[range]:
    size, outputs = step.input_size[axis], step.output_size[axis]
    if step.windows:
        return step.windows[axis].taps(size)
    # Adaptive pooling divides the input evenly, and rounds outwards.
    return [range(i * size // outputs, -(-(i + 1) * size // outputs)) for i in range(outputs)]


def _stride(step: Step, axis: int) -> float:
    if step.windows:
        return step.windows[axis].stride
    return step.input_size[axis] / step.output_size[axis]


def _coverage(step: Step, axis: int) -> Tensor:
    """Outputs by inputs along one axis: 1 where the output reads the input."""
    size = step.input_size[axis]
    reads = [(i, j) for i, taps in enumerate(_taps(step, axis)) for j in taps if 0 <= j < size]
    matrix = torch.zeros(step.output_size[axis], size, dtype=torch.float64)
    matrix[*zip(*reads, strict=True)] = 1
    return matrix
