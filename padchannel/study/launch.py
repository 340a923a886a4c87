"""Carrying a study through: each device takes the next free run until none is left.

The runs' locks are the only coordination. So any number of copies can share a study, and a run
whose process has died is free again at once.
"""

from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import wait

from padchannel.child import Child
from padchannel.errors import PadChannelError, RunBusyError, Stopped
from padchannel.runs.writer import writing
from padchannel.signals import deferring
from padchannel.study.plan import PlannedRun
from padchannel.terminal import Terminal

_POLL_SECONDS = 0.2


def launch(runs: Sequence[PlannedRun], devices: Sequence[str]) -> dict[str, str]:
    """Train what is unfinished, waiting for runs that others hold. Returns why any failed."""
    waiting = [run for run in runs if not run.finished()]
    active: dict[int, tuple[PlannedRun, Child]] = {}
    failures: dict[str, str] = {}
    terminal, announced = Terminal(), False
    terminal.say(f"Runs: {len(runs)}, of which {len(runs) - len(waiting)} are finished")

    with deferring() as stop:
        while active or (waiting and not stop.signal_number):
            for slot, device in enumerate(devices):
                if slot not in active and not stop.signal_number and (run := _take(waiting)):
                    config = run.config.but(device=device)
                    prefix = f"[{run.name}] " if len(devices) > 1 else ""
                    active[slot] = (
                        run,
                        Child("padchannel.study.tasks:train_run", config, len(devices), prefix),
                    )
            if waiting and not active and not announced:
                terminal.say(f"Waiting for {len(waiting)} that other processes are training")
                announced = True

            ended = wait([child.connection for _, child in active.values()], _POLL_SECONDS)
            for slot, (run, child) in list(active.items()):
                if stop.signal_number:
                    child.stop()
                if child.connection not in ended:
                    continue
                del active[slot]
                try:
                    child.result()
                except RunBusyError:  # another copy took it first
                    waiting.insert(0, run)
                except Stopped as stopped:
                    stop.signal_number = stop.signal_number or stopped.signal
                except PadChannelError as error:
                    failures[run.name] = str(error)
                    _note_failure(run, str(error))
                    terminal.say(f"{run.name} failed: {error}")
    if stop.signal_number:
        raise Stopped(stop.signal_number)
    return failures


def _take(waiting: list[PlannedRun]) -> PlannedRun | None:
    """Remove and return the first run that nobody holds, dropping those finished meanwhile."""
    for run in list(waiting):
        if not run.folder.busy():
            waiting.remove(run)
            if not run.finished():
                return run
    return None


def _note_failure(run: PlannedRun, reason: str) -> None:
    """A run that crashed, or never reached its folder, could not tell `status` itself."""
    if run.folder.is_run():
        with suppress(PadChannelError, OSError), writing(run.folder.path) as folder:
            folder.report_failure(reason)
