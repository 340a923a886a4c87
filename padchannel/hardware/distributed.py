"""The processes that share a run. Most often there is one, and all of this does nothing."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from padchannel.errors import InputError, PadChannelError, Stopped

Result = TypeVar("Result")


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, values: Sequence[float], op: Any = dist.ReduceOp.SUM) -> list[float]:
        """Add each value up over the ranks. They travel between CPUs, so no GPU is waited for."""
        if self.size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals, op)
        return totals.tolist()

    def stop_together(self, signal_number: int) -> None:
        """Raise Stopped on every rank if any of them has had a signal."""
        if heard := self.sum([signal_number], dist.ReduceOp.MAX)[0]:
            raise Stopped(int(heard))

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def on_leader(self, action: Callable[..., Result], *arguments: object) -> Result:
        """Run `action` once, and give all ranks its result or its error."""
        if self.size == 1:
            return action(*arguments)
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = action(*arguments)
            except (PadChannelError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, device=torch.device("cpu"))
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank the leader's batch-norm statistics, which are the ones saved."""
        if self.size > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, src=0)


def find_group(world_size: int) -> Group:
    """Slurm's variables count only with --world-size, so that a job array stays single runs."""
    environment = os.environ
    if "RANK" in environment and "WORLD_SIZE" in environment:
        names, world_size = ("RANK", "LOCAL_RANK"), int(environment["WORLD_SIZE"])
    elif world_size > 1 and environment.get("SLURM_NTASKS") == str(world_size):
        names = ("SLURM_PROCID", "SLURM_LOCALID")
    else:
        return Group()
    return Group(int(environment[names[0]]), world_size, int(environment.get(names[1], 0)))


@contextmanager
def joined(group: Group, device: torch.device, url: str) -> Iterator[None]:
    if group.size == 1:
        yield
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    try:
        dist.init_process_group(backend, url, rank=group.rank, world_size=group.size)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"The processes cannot meet at --dist-url {url}: {error}") from None
    try:
        if device.type == "cuda":
            _require_own_gpus(group, device)
        yield
    finally:
        dist.destroy_process_group()


def _require_own_gpus(group: Group, device: torch.device) -> None:
    uuid = torch.cuda.get_device_properties(device).uuid
    gpus = group.gather(f"GPU {uuid} of {socket.gethostname()}")
    for rank, gpu in enumerate(gpus):
        if (first := gpus.index(gpu)) != rank:
            raise InputError(
                f"Ranks {first} and {rank} would share {gpu}. Start one process for each GPU, "
                "and give --device cuda without a number."
            )
