"""Work in a process of its own, so that its crash, its GPU memory and its state end with it."""

import multiprocessing
import os
import signal
import threading
import traceback
from contextlib import suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from typing import Any

from padchannel.errors import PadChannelError, Stopped, explain
from padchannel.signals import STOP_SIGNALS, Interrupted, blocking, interrupting

# The server imports torch once, never touches the GPU, and forks each child in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["padchannel.study.tasks"])


class Child:
    """Runs the function of `padchannel.study.tasks` with this name."""

    def __init__(self, task: str, *arguments: object) -> None:
        _start_server()
        self.connection, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, task, arguments))
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        """Ask it to save its work and end."""
        with suppress(OSError):
            self.connection.send("stop")

    def result(self) -> Any:
        """Wait for the end, and return what the task returned or raise what it raised."""
        try:
            value, error = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode or 0
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise PadChannelError(
                f"Its process died ({cause}), perhaps for lack of memory. "
                "The same command continues it from its last checkpoint."
            ) from None
        finally:
            self.connection.close()
        self._process.join()
        if error is not None:
            raise error
        return value


def _start_server() -> None:
    """With the stop signals blocked, so that one sent to the whole group passes it by."""
    resource_tracker.ensure_running()  # first, since starting it unblocks them
    with blocking():
        forkserver.ensure_running()


def _serve(connection: Connection, task: str, arguments: tuple[object, ...]) -> None:
    from padchannel.study import tasks

    def stop_when_asked_or_orphaned() -> None:
        connection.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    # Once the task is over, a late signal must not keep its result from the parent.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    value = None
    error: PadChannelError | None = None
    try:
        with interrupting():
            threading.Thread(target=stop_when_asked_or_orphaned, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            value = getattr(tasks, task)(*arguments)
    except Interrupted as interruption:
        error = Stopped(interruption.signal_number)
    except Exception as failure:
        if not isinstance(failure, PadChannelError | OSError):
            traceback.print_exc()
        error = explain(failure)
    with suppress(OSError):
        connection.send((value, error))
