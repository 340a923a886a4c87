"""One writer for each run.

These are POSIX record locks, because the kernel frees them when their owner dies, forked loader
workers do not inherit them, they hold over NFS, and they can be tested without being taken.
"""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from padchannel.errors import RunBusyError

_HELD_ELSEWHERE = (errno.EACCES, errno.EAGAIN)
# The kernel does not keep a process from itself, and closing any descriptor drops its lock.
_held_here: set[Path] = set()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path = path.resolve()
    busy = RunBusyError(
        f"Another process ({lock_holder(path)}) is writing {path.parent}. "
        "Stop it, or choose another --output-dir."
    )
    if path in _held_here:
        raise busy
    with path.open("ab", buffering=0) as file:
        try:
            os.lockf(file.fileno(), os.F_TLOCK, 0)
        except OSError as error:
            raise busy if error.errno in _HELD_ELSEWHERE else error from None
        _held_here.add(path)
        try:
            with suppress(OSError):  # a full disk
                file.truncate(0)
                file.write(f"PID {os.getpid()} on {socket.gethostname()}".encode())
            yield
        finally:
            _held_here.remove(path)
            with suppress(OSError):
                file.truncate(0)


def lock_holder(path: Path) -> str:
    with suppress(OSError):
        if path.resolve() not in _held_here and (holder := path.read_bytes()[:200]):
            return holder.decode(errors="replace")
    return "unknown"


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    if _held_here and path.resolve() in _held_here:
        return True
    with path.open("rb") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in _HELD_ELSEWHERE
    return False
