"""Work in a process of its own, so that its crash, its GPU memory and its state end with it."""

import multiprocessing
import os
import pkgutil
import signal
import threading
import traceback
from contextlib import suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from typing import Any

from padchannel.errors import PadChannelError, Stopped, explain
from padchannel.signals import STOP_SIGNALS, blocking, interrupting
from padchannel.terminal import duration

# The server imports torch once, never touches the GPU, and forks each child in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")


class OutOfTimeError(PadChannelError):
    """A child was killed for taking too long."""


class Child:
    """Runs the function that `task` names, as "module:function", without importing it here."""

    def __init__(self, task: str, *arguments: object) -> None:
        _start_server(task.partition(":")[0])
        self.connection, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, task, arguments))
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        """Ask it to save its work and end."""
        with suppress(OSError):
            self.connection.send("stop")

    def result(self, seconds: float | None = None) -> Any:
        """Wait for the end, and return what the task returned or raise what it raised.

        If the wait is cut short, by `seconds` or by a signal, the process is killed.
        """
        try:
            if not self.connection.poll(seconds):
                raise OutOfTimeError(f"It did not end within {duration(seconds or 0)}.")
            value, error = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode or 0
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise PadChannelError(f"Its process died ({cause}).") from None
        except BaseException:
            self._process.kill()
            self._process.join(timeout=10)
            raise
        finally:
            self.connection.close()
        self._process.join()
        if error is not None:
            raise error
        return value


def _start_server(module: str) -> None:
    """With the stop signals blocked, so that one sent to the whole group passes it by."""
    _CONTEXT.set_forkserver_preload([module])
    resource_tracker.ensure_running()  # first, since starting it unblocks them
    with blocking():
        forkserver.ensure_running()


def _serve(connection: Connection, task: str, arguments: tuple[object, ...]) -> None:
    def stop_when_asked_or_orphaned() -> None:
        connection.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    # Once the task is over, a late signal must not keep its result from the parent.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    value = None
    error: BaseException | None = None
    try:
        with interrupting():
            threading.Thread(target=stop_when_asked_or_orphaned, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            value = pkgutil.resolve_name(task)(*arguments)
    except Stopped as stopped:
        error = stopped
    except Exception as failure:
        if not isinstance(failure, PadChannelError | OSError):
            traceback.print_exc()
        error = explain(failure)
    with suppress(OSError):
        connection.send((value, error))
