"""Choosing and setting up the device."""

import ctypes
import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from padchannel.errors import InputError, PadChannelError

_OLDER_BUILD = "cu126"  # runs from driver 525, where PyPI's CUDA 13 build needs 580


def find_device(name: str, local_rank: int = 0) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if not (cuda := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"The device is '{name}'. Give --device cuda, cuda:N or cpu.")
    _require_cuda()
    count = torch.cuda.device_count()
    # Slurm's --gpus-per-task=1 shows each rank its own GPU alone.
    index = int(cuda[1] or (local_rank if count > 1 else 0))
    if index >= count:
        raise InputError(f"There is no cuda:{index}. Choose from cuda:0 to cuda:{count - 1}.")
    return torch.device("cuda", index)


def _require_cuda() -> None:
    with warnings.catch_warnings(record=True, action="always") as warned:
        if torch.cuda.is_available():
            return
        try:
            torch.cuda.init()  # which, unlike is_available, says what is wrong
        except (AssertionError, RuntimeError) as error:
            warnings.warn(str(error), stacklevel=1)
    reason = str(warned[0].message).partition(" (Triggered")[0] if warned else "torch finds none"
    if re.search("too old|insufficient", reason):
        remedy = (
            f"Update the driver, or install torch's {_OLDER_BUILD} build, which runs from driver "
            "525: pip install --force-reinstall torch torchvision --index-url "
            f"https://download.pytorch.org/whl/{_OLDER_BUILD} (for Docker, build with "
            f"--build-arg TORCH_CUDA={_OLDER_BUILD})."
        )
    else:
        remedy = "In Docker, add --gpus all. To use the CPU, add --device cpu."
    raise InputError(f"No CUDA device is available: {reason.strip().rstrip('.')}.\n{remedy}")


def driver_version() -> str:
    """The driver's release where Linux shows it, and the newest CUDA that it supports."""
    cuda, release = ctypes.c_int(), Path("/sys/module/nvidia/version")
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(cuda))
    number = release.read_text().strip() if release.exists() else "unknown"
    return f"{number} (CUDA {cuda.value // 1000}.{cuda.value % 1000 // 10})"


def describe_device(device: torch.device) -> str:
    return f"{device} ({hardware_name(device)})"


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()}, {torch.get_num_threads()} threads"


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
