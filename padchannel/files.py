"""Writes that a crash, a power cut or a full disk cannot leave half done."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and on disk.

    The temporary name is fixed, so that what a killed writer leaves is reused rather than piled
    up. Callers that may race for one path hold a lock.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # A failed write knows no file name, and the user needs one.
        raise OSError(error.errno, error.strerror, error.filename or str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class WriteQueue(AbstractContextManager):
    """Writes in order on another thread. Leaving the `with` block waits for all, and raises."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "padchannel-writer")
        self._pending: deque[Future[None]] = deque()

    def __exit__(self, *exception: object) -> None:
        with self._thread:
            self.wait()

    def add(self, write: Callable[[], None]) -> None:
        self._pending.append(self._thread.submit(write))

    def failed(self) -> bool:
        """Whether `wait` has an error to raise already."""
        while self._pending and self._pending[0].done():
            if self._pending[0].exception():
                return True
            self._pending.popleft()
        return False

    def wait(self) -> None:
        while self._pending:
            self._pending.popleft().result()


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
