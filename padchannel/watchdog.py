"""Ending a process that no longer gets anywhere, or that is too stuck to obey a stop signal.

The main thread says what it is `doing`. When that takes too long, the watchdog raises an error in
it, so that it can save its work. If it does not react to that either, the process ends at once.
"""

import math
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from padchannel.errors import StalledError, Stopped
from padchannel.signals import STOP_SIGNALS
from padchannel.terminal import duration

# Time is counted in ticks, so that a job which was suspended as a whole has not stalled.
TICK = 0.1
GRACE_SECONDS = 3.0
_SLOW_WORK_TIMES, _SLOW_WORK_SECONDS = 4, 600


@dataclass
class _Activity:
    name: str
    slow: bool = False
    grace: float = GRACE_SECONDS
    quiet: float = 0.0


_now = _Activity("starting", slow=True)
_stall_seconds = math.inf


def doing(name: str, slow: bool = False, grace: float = GRACE_SECONDS) -> None:
    """Begin an activity. `slow` ones stall later, and a stop signal waits `grace` seconds."""
    global _now
    _now = _Activity(name, slow, grace)


def alive() -> None:
    """The activity is long, but it is getting on."""
    _now.quiet = 0.0


def seconds_until_suspect() -> float:
    """When `status` should call the run stalled unless told more: halfway to its being ended."""
    return min(_allowance(_now) / 2 - _now.quiet, _stall_seconds / 2)


@contextmanager
def watching(
    stall_minutes: float, last_words: Callable[[BaseException], object] = lambda _: None
) -> Iterator[None]:
    """`last_words` is called if the process has to end without unwinding."""
    global _stall_seconds
    _stall_seconds = 60 * stall_minutes
    doing("starting", slow=True)
    dog = _Watchdog(last_words)
    heard, hearing = socket.socketpair()
    hearing.setblocking(False)
    handler = signal.signal(signal.SIGALRM, dog.interrupt)
    # Python's handlers wait for the main thread, but this is written as a signal arrives.
    wakeup = signal.set_wakeup_fd(hearing.fileno(), warn_on_full_buffer=False)
    thread = threading.Thread(target=dog.watch, args=[heard], daemon=True)
    thread.start()
    with heard, hearing:
        try:
            yield
        finally:
            dog.over.set()
            thread.join()
            signal.set_wakeup_fd(wakeup)
            signal.signal(signal.SIGALRM, handler)


class _Watchdog:
    def __init__(self, last_words: Callable[[BaseException], object]) -> None:
        self.over, self._last_words = threading.Event(), last_words
        self._error: StalledError | Stopped | None = None

    def watch(self, heard: socket.socket) -> None:
        stop, since_stop = 0, 0.0
        while not self.over.wait(TICK):
            activity = _now
            activity.quiet += TICK
            stop = stop or _stop_signal(heard)
            since_stop += TICK * bool(stop)
            if self._error is not None:
                if activity.quiet > activity.grace:
                    self._end_process(self._error)
                continue
            if min(activity.quiet, since_stop) > activity.grace:
                self._error = Stopped(stop, forced=True)
            elif activity.quiet > _allowance(activity):
                self._error = StalledError(
                    f"Stalled for {duration(activity.quiet)} while {activity.name}. "
                    "The same command continues from the last checkpoint."
                )
            if self._error is not None:
                doing("ending")
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)

    def interrupt(self, *_: object) -> None:
        if self._error is not None and not self.over.is_set():
            raise self._error

    def _end_process(self, error: StalledError | Stopped) -> None:
        def speak() -> None:
            print(error, file=sys.stderr, flush=True)
            self._last_words(error)

        # On a thread, since a dead disk or pipe may be the very cause.
        (speaker := threading.Thread(target=speak, daemon=True)).start()
        speaker.join(1)
        os._exit(error.exit_status)


def _allowance(activity: _Activity) -> float:
    slow = max(_SLOW_WORK_TIMES * _stall_seconds, _SLOW_WORK_SECONDS)
    return slow if activity.slow else _stall_seconds


def _stop_signal(heard: socket.socket) -> int:
    # One that is meant for a thread in an uninterruptible read stays pending, so pass it on.
    if hasattr(signal, "sigtimedwait") and (pending := signal.sigtimedwait(STOP_SIGNALS, 0)):
        signal.raise_signal(pending.si_signo)
        return pending.si_signo
    with suppress(BlockingIOError):
        return next((n for n in heard.recv(256, socket.MSG_DONTWAIT) if n in STOP_SIGNALS), 0)
    return 0
