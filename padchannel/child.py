"""Work in a process of its own, so that its crash, its GPU memory and its state end with it."""

import math
import multiprocessing
import os
import pkgutil
import signal
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from typing import Any

from padchannel.errors import PadChannelError, StalledError, Stopped, explain
from padchannel.registry import load_plugin, plugins
from padchannel.signals import STOP_SIGNALS, blocking, interrupting
from padchannel.terminal import duration
from padchannel.watchdog import alive

# The server imports torch once, never touches the GPU, and forks each child in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_PULSE_SECONDS = 0.5
_ORPHAN_SECONDS = 120


class DiedError(PadChannelError):
    """A child ended without a word."""


class OutOfTimeError(PadChannelError):
    """A child was killed for taking too long."""


class Child:
    """Runs the function that `task` names, as "module:function", without importing it here."""

    def __init__(self, task: str, *arguments: object) -> None:
        _start_server(task.partition(":")[0])
        self.connection, theirs = _CONTEXT.Pipe()
        order = theirs, task, arguments, list(plugins)
        self._process = _CONTEXT.Process(target=_serve, args=order)
        self._process.start()
        theirs.close()
        self._pid = self._process.pid or 0
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._looked, self._silence = time.monotonic(), 0.0

    def stop(self) -> None:
        """Ask it to save its work and end."""
        with suppress(OSError):
            self.connection.send("stop")
            os.kill(self._pid, signal.SIGCONT)

    def ended(self, frozen_after: float = math.inf) -> bool:
        """One that has given no sign of life for so many seconds is killed."""
        now = time.monotonic()
        self._silence += min(now - self._looked, 1)  # unless we were suspended with it
        self._looked = now
        try:
            while self._outcome is None and self.connection.poll():
                self._outcome, self._silence = self.connection.recv(), 0.0
        except (EOFError, OSError):
            self._process.join(timeout=1)
            status = self._process.exitcode or 0
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            self._outcome = None, DiedError(f"Its process died ({cause}).")
        if self._outcome is None and self._silence > frozen_after:
            frozen = f"Stalled for {duration(self._silence)}, with its process frozen."
            self._outcome = None, StalledError(frozen)
        return self._outcome is not None

    def result(self, seconds: float | None = None) -> Any:
        """Wait for the end, and return what the task returned or raise what it raised."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        try:
            while not self.ended():
                if time.monotonic() > deadline:
                    raise OutOfTimeError(f"It did not end within {duration(seconds or 0)}.")
                alive()  # the child has its own limits
                self.connection.poll(_PULSE_SECONDS)
            value, error = self._outcome or (None, None)
            if not isinstance(error, StalledError):
                self._process.join(timeout=5)
        finally:
            self._process.kill()
            self._process.join(timeout=1)
            self.connection.close()
        if error is not None:
            raise error
        return value


def _start_server(module: str) -> None:
    """With the stop signals blocked, so that one sent to the whole group passes it by."""
    _CONTEXT.set_forkserver_preload(["padchannel.cli.main", "torchvision", module])
    resource_tracker.ensure_running()  # first, since starting it unblocks them
    with blocking():
        forkserver.ensure_running()


def _serve(
    connection: Connection, task: str, arguments: tuple[object, ...], loaded: list[str]
) -> None:
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending, suppress(OSError):
            connection.send(message)

    def pulse_until_stopped_or_orphaned() -> None:
        while not connection.poll(_PULSE_SECONDS):
            send(None)
        os.kill(os.getpid(), signal.SIGTERM)
        for _ in range(int(_ORPHAN_SECONDS / _PULSE_SECONDS)):
            time.sleep(_PULSE_SECONDS)
            send(None)
        os._exit(1)

    # Once the task is over, a late signal must not keep its result from the parent.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    value = None
    error: BaseException | None = None
    try:
        with interrupting():
            threading.Thread(target=pulse_until_stopped_or_orphaned, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            for plugin in loaded:
                load_plugin(plugin)
            value = pkgutil.resolve_name(task)(*arguments)
    except Stopped as stopped:
        error = stopped
    except Exception as failure:
        if not isinstance(failure, PadChannelError | OSError):
            traceback.print_exc()
        error = explain(failure)
    send((value, error))
