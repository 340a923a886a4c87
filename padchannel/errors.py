"""The failures that users meet. The command line prints these without a traceback."""

import difflib
import signal
from collections.abc import Iterable


class PadChannelError(Exception):
    """A job could not go on. The message names the cause and the remedy."""

    exit_status = 1


class InputError(PadChannelError, ValueError):
    """A setting, file or dataset that the user gave is wrong."""

    exit_status = 2


class RunBusyError(InputError):
    """Another process is writing the run folder."""


class Stopped(PadChannelError):
    """A signal asked the job to stop, and it did so with its work saved."""

    def __init__(self, signal_number: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"Stopped by {name}. Run the same command to continue.")
        self.exit_status = 128 + signal_number


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, naming the known word nearest to a mistyped one."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
