"""Work that needs torch, done beside the work that does not.

Importing torch takes longer than drawing every figure, and threads cannot overlap the two.
"""

import gc
import multiprocessing
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start `work` in another process, and return a function that waits for its result."""
    if "torch" in sys.modules:  # Little is left to gain, and a fork may no longer be safe.
        return cache(work)
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def serve() -> None:
        receiver.close()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        gc.disable()  # This process is short-lived, and imports are faster without it.
        with suppress(Exception):
            sender.send(work())

    with sender:
        process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
        process.start()

    @cache
    def result() -> Result:
        with receiver, suppress(EOFError):
            return receiver.recv()
        return work()  # It failed there, so let it fail here, where the error is reported.

    return result
