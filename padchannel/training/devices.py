"""Choosing and setting up the device."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from padchannel.errors import InputError, PadChannelError


def find_device(name: str, local_rank: int = 0) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if not (cuda := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"The device is '{name}'. Give --device cuda, cuda:N or cpu.")
    if not torch.cuda.is_available():
        raise InputError("No CUDA device is available. To use the CPU, add --device cpu.")
    index, count = int(cuda[1] or local_rank), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"There is no cuda:{index}. Choose from cuda:0 to cuda:{count - 1}.")
    return torch.device("cuda", index)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({platform.machine()}, {torch.get_num_threads()} threads)"


@contextmanager
def computing_on(
    device: torch.device, deterministic: bool, autotune: bool = True
) -> Iterator[None]:
    """Precision stays at PyTorch's default, as in the paper: fp32 with TF32 convolutions."""
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if deterministic != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(deterministic)
    torch.backends.cudnn.benchmark = autotune and not deterministic
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        yield
    except torch.OutOfMemoryError:
        raise PadChannelError(
            f"{device} ran out of memory. Stop other jobs on it, or start a run with --amp or a "
            "smaller --batch-size."
        ) from None
    except RuntimeError as error:
        if "does not have a deterministic implementation" not in str(error):
            raise
        raise InputError(
            f"{str(error).split()[0]} has no deterministic form on {device}. "
            "Leave out --use-deterministic-algorithms for this model and image size."
        ) from None


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
