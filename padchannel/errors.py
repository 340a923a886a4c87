"""The failures that users meet. The command line prints these without a traceback."""

import difflib
import errno
import signal
from collections.abc import Iterable, Sequence


class PadChannelError(Exception):
    """A job could not go on. The message names the cause and the remedy."""

    exit_status = 1
    may_pass = True
    """A study tries again."""
    of_files = False
    """A disk is to blame, and not the device."""
    stops_study = False
    """Every other run would meet it too."""


class InputError(PadChannelError, ValueError):
    """A setting, file or dataset that the user gave is wrong."""

    exit_status = 2
    may_pass = False


class DamagedError(InputError):
    """One of our files is not as we wrote it."""


class NewerFormatError(InputError):
    """A later release wrote the file."""


class DatasetError(InputError):
    """The dataset cannot be read. If it could before, its disk may come back."""

    may_pass = of_files = True


class ChangedDataError(InputError):
    """The dataset is there, but has a bad image or is not the one that the study began with."""

    stops_study = True


class DivergedError(PadChannelError):
    may_pass = False


class StalledError(PadChannelError):
    """No progress was made for too long."""


class RunBusyError(InputError):
    """Another process is writing the run folder."""


class Stopped(KeyboardInterrupt):
    """A signal asked the job to stop. Like Ctrl-C's exception, it passes `except Exception`."""

    def __init__(self, signal_number: int, forced: bool = False) -> None:
        super().__init__(signal_number)
        self.forced = forced  # raised into whatever the main thread was stuck in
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
    explained = PadChannelError(cause)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        explained = PadChannelError(
            f"{cause}. Saved work is intact: free some disk space, and run the same command."
        )
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        explained = InputError(f"{cause}. Change its permissions, or choose another path.")
    elif error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG):
        explained = InputError(f"{cause}. Check the path.")
    explained.may_pass = explained.of_files = True
    return explained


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
