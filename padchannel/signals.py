"""What a request to stop does: interrupt at once, or wait until work can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from padchannel.errors import Stopped

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@dataclass
class StopRequest:
    signal_number: int = 0


def interrupting() -> AbstractContextManager[None]:
    """Raise Stopped on a signal. As a container's first process we would ignore it."""

    def interrupt(signal_number: int) -> None:
        raise Stopped(signal_number)

    return _handling(interrupt)


@contextmanager
def deferring() -> Iterator[StopRequest]:
    """Only note a signal, for a loop to act on between its steps."""
    request = StopRequest()

    def note(signal_number: int) -> None:
        request.signal_number = request.signal_number or signal_number

    with _handling(note):
        yield request


@contextmanager
def blocking() -> Iterator[None]:
    """Hold signals back. A process started meanwhile inherits that, so the group's pass it by."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                previous[number] = signal.signal(number, lambda received, _: handler(received))
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
