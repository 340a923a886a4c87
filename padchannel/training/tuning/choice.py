"""Which form a run takes, and whether it tunes to find out."""

from collections.abc import Callable, Sequence

import torch

from padchannel.config import TrainConfig
from padchannel.errors import PadChannelError
from padchannel.hardware.devices import hardware_name
from padchannel.hardware.forms import fixed_form, graph_obstacle
from padchannel.runs.record import Form, LaunchRecord
from padchannel.training.provenance import library_versions
from padchannel.training.tuning.search import Tuner, required

# Two and a half epochs of ImageNet at batch 32, which take about as long as tuning may.
STEPS_WORTH_TUNING = 100_000


def choose_form(
    config: TrainConfig,
    device: torch.device,
    steps_left: int,
    launches: Sequence[LaunchRecord],
    say: Callable[[str], object],
) -> Form:
    obstacle = graph_obstacle(config, device)
    if obstacle and (config.cuda_graph or (config.cuda_graph is None and device.type == "cuda")):
        say(f"Training without a CUDA graph, as {obstacle}")
    settings, earlier = required(config, device), _earlier_form(launches, device)
    if bits_repeat(config, device):
        return (earlier or fixed_form(device)).model_copy(update=settings)

    tuner = Tuner(config, device)
    # A run that had to make do with the plain form is not held to it.
    tunes = worth_tuning(config, device, steps_left)
    fits = earlier and settings.items() <= dict(earlier).items() and not tuner.rejects(earlier)
    if earlier and fits and not (tunes and earlier == Form()):
        return earlier
    if tunes:
        try:
            tuner.tune(say)
        except PadChannelError as error:
            say(f"Tuning failed. {error}")

    if best := tuner.best():
        return best.form
    if tuner.rejects(asked := Form(**settings)):
        say(f"Training in the plain form, and not as asked. {tuner.verdicts[asked]}")
        return Form()
    return asked


def worth_tuning(config: TrainConfig, device: torch.device, steps: int) -> bool:
    return steps >= STEPS_WORTH_TUNING and not bits_repeat(config, device)


def bits_repeat(config: TrainConfig, device: torch.device) -> bool:
    """Here the same command gives the same bits, which a choice by timing would undo."""
    return device.type == "cpu" or config.use_deterministic_algorithms


def _earlier_form(launches: Sequence[LaunchRecord], device: torch.device) -> Form | None:
    """The last launch's, if that ran on the same kind of device with the same software."""
    if not launches:
        return None
    last = launches[-1]
    same_kind = last.device.endswith(f"({hardware_name(device)})")
    return last.form if same_kind and last.versions == library_versions(device) else None
