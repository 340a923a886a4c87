"""Worker processes that hand back large results through memory rather than pipes.

Processes, because threads would contend for the interpreter lock with an eager training step.
Forked, like torch's own, so that they start at once, share the index, and do not run the user's
script again. The shared memory is anonymous, so Docker's small /dev/shm does not limit it.
"""

import ctypes
import gc
import math
import mmap
import os
import signal
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn

import numpy as np

from padchannel.errors import PadChannelError
from padchannel.signals import blocking

Work = Callable[[Any, np.ndarray], Any]

_LIBC, _PR_SET_PDEATHSIG = ctypes.CDLL(None), 1
_LANES_PER_WORKER = 2  # A worker fills one while the other is being emptied.


class _Lane(NamedTuple):
    connection: Connection
    memory: np.ndarray


class Workers(AbstractContextManager):
    """Runs `work(job, memory)` in `count` processes. `memory` is an array of `shape` bytes."""

    def __init__(
        self,
        count: int,
        work: Work,
        shape: tuple[int, ...] = (0,),
        prepare: Callable[[], object] = lambda: None,
    ) -> None:
        self._depth = count * _LANES_PER_WORKER
        self._threads = ThreadPoolExecutor(self._depth, "padchannel-worker")
        self._idle: SimpleQueue[_Lane] = SimpleQueue()
        children: list[int] = []
        lanes: list[_Lane] = []
        self.close = weakref.finalize(self, _stop, os.getpid(), children, lanes, self._threads)
        for _ in range(count):
            ours, theirs = zip(*(_lane(shape) for _ in range(_LANES_PER_WORKER)), strict=True)
            lanes += ours
            children.append(_fork(work, prepare, theirs))
            for lane in theirs:
                lane.connection.close()
        for turn in range(_LANES_PER_WORKER):
            for lane in lanes[turn::_LANES_PER_WORKER]:
                self._idle.put(lane)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def map(self, jobs: Iterable[tuple[Any, np.ndarray | None]]) -> Iterator[Any]:
        """Yield each job's result in order, its memory having been copied to the array given."""
        pending: deque[Future[Any]] = deque()
        try:
            for job, out in jobs:
                pending.append(self._threads.submit(_call, self._idle, job, out))
                if len(pending) > self._depth:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _lane(shape: tuple[int, ...]) -> tuple[_Lane, _Lane]:
    memory: np.ndarray = np.ndarray(shape, np.uint8, mmap.mmap(-1, max(1, int(np.prod(shape)))))
    ours, theirs = Pipe()
    return _Lane(ours, memory), _Lane(theirs, memory)


def _call(idle: SimpleQueue[_Lane], job: object, out: np.ndarray | None) -> Any:
    lane = idle.get()
    try:
        try:
            lane.connection.send(job)
            result, error = lane.connection.recv()
        except (EOFError, OSError):
            raise PadChannelError(
                "A worker process died, most likely killed for lack of memory. "
                "Run the same command again, with fewer workers if it recurs."
            ) from None
        if error is not None:
            raise error
        if out is not None:
            out[...] = lane.memory[: len(out)]
        return result
    finally:
        idle.put(lane)


def _fork(work: Work, prepare: Callable[[], object], lanes: tuple[_Lane, ...]) -> int:
    parent = os.getpid()
    # Linux ties this to the forking thread, and only the main one is sure to last.
    tied = sys.platform == "linux" and threading.current_thread() is threading.main_thread()
    # Blocked across the fork, so that the child can never run one of the parent's handlers.
    with blocking():
        child = os.fork()
        if not child and tied:  # so that even a worker which is stuck ends with its parent
            _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return child or _serve(parent, work, prepare, lanes)


def _serve(
    parent: int, work: Work, prepare: Callable[[], object], lanes: tuple[_Lane, ...]
) -> NoReturn:
    try:
        gc.freeze()  # The parent's garbage may hold CUDA tensors, which a child must not free.
        memory_of = dict(lanes)
        _close_all_but([connection.fileno() for connection in memory_of])
        prepare()
        while os.getppid() == parent:
            for connection in wait(memory_of, timeout=1):
                assert isinstance(connection, Connection)
                connection.send(_attempt(work, connection.recv(), memory_of[connection]))
    finally:
        os._exit(0)


def _attempt(work: Work, job: object, memory: np.ndarray) -> tuple[Any, Exception | None]:
    try:
        return work(job, memory), None
    except Exception as error:
        if not isinstance(error, PadChannelError):
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return None, error


def _close_all_but(kept: list[int]) -> None:
    """Let go of the parent's files, so that its locks and pipes end when it does."""
    # Pointed at nothing rather than closed, since inherited objects still know the numbers.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        if descriptor > 2 and descriptor not in kept:
            with suppress(OSError):
                os.dup2(nothing, descriptor)


def _stop(owner: int, children: list[int], lanes: list[_Lane], threads: ThreadPoolExecutor) -> None:
    if os.getpid() != owner:
        return
    for child in children:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    # Not waited for, since the garbage collector may be running this on one of those threads.
    # Each connection closes when the last thread that holds it lets go.
    threads.shutdown(wait=False, cancel_futures=True)
    lanes.clear()


def usable_cores() -> int:
    """The cores that affinity and the container's quota allow, shared among torchrun's ranks."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min([allowed or 1, *cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def cpu_quotas(mount: Path, membership: Path) -> Iterator[int]:
    """The limits, in cores, of our control group and those above it."""
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups.update([group, *group.parents])
    for group in groups:
        version_2 = [mount / group / "cpu.max"]
        version_1 = [mount / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in (version_2, version_1):
            with suppress(OSError, ValueError):  # No such file, or a quota of "max".
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
