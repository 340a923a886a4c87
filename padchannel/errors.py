"""The failures that users meet. The command line prints these without a traceback."""

import difflib
import errno
import signal
from collections.abc import Iterable, Sequence


class PadChannelError(Exception):
    """A job could not go on. The message names the cause and the remedy."""

    exit_status = 1


class InputError(PadChannelError, ValueError):
    """A setting, file or dataset that the user gave is wrong."""

    exit_status = 2


class RunBusyError(InputError):
    """Another process is writing the run folder."""


class Stopped(KeyboardInterrupt):
    """A signal asked the job to stop. Like Ctrl-C's exception, it passes `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal = signal.Signals(signal_number)
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return f"Stopped by {self.signal.name}. Run the same command to continue."


def explain(error: Exception) -> PadChannelError:
    """Any error as one line with an exit status, and with a remedy where one is known."""
    if isinstance(error, PadChannelError):
        return error
    if not isinstance(error, OSError):
        return PadChannelError(f"{type(error).__name__}: {error}")
    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return PadChannelError(
            f"{cause}. Saved work is intact: free some disk space, and run the same command."
        )
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return InputError(f"{cause}. Change its permissions, or choose another path.")
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG):
        return InputError(f"{cause}. Check the path.")
    return PadChannelError(cause)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, naming the known word nearest to a mistyped one."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def some(names: Sequence[object], limit: int = 5) -> str:
    """The first few of many names."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more


def reason(error: Exception) -> str:
    """What went wrong, for a sentence that already names the file."""
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")
