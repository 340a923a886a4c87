"""Carrying a study through: each device takes the next free run, and faults are waited out.

The runs' locks are the only coordination. So any number of copies can share a study, and a run
whose process has died is free again at once.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path

from padchannel import watchdog
from padchannel.child import Child, DiedError
from padchannel.errors import PadChannelError, RunBusyError, StalledError, Stopped, some
from padchannel.runs.folder import CHECKPOINT, LOCK, RECORD
from padchannel.runs.lock import locked
from padchannel.runs.study import STUDY, read_study
from padchannel.runs.writer import RunWriter
from padchannel.signals import deferring
from padchannel.study.folders import restore_folders
from padchannel.study.plan import Plan, PlannedRun
from padchannel.study.status import time_left
from padchannel.terminal import Terminal, duration

_POLL_SECONDS = 0.2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60
# After this many failures in a row, a run lets the others go first and a device is rested.
_STRIKES = 3
_REST_SECONDS = 3600


@dataclass(eq=False)
class _Job:
    run: PlannedRun
    failures: int = 0
    failing_since: float | None = None
    notes: list[str] = field(default_factory=list)
    """For its folder, which may be away or full just now."""

    def progress(self) -> int | None:
        with suppress(OSError):
            return (self.run.folder.path / CHECKPOINT).stat().st_mtime_ns
        return None


@dataclass(eq=False)
class _Device:
    name: str
    free_at: float = 0.0
    failures: int = 0
    strikes: int = 0
    """Those of its failures in a row for which no file was to blame."""
    work: tuple[_Job, Child] | None = None
    progress: int | None = None


class Supervisor:
    def __init__(self, plan: Plan, runs: Sequence[PlannedRun], devices: Sequence[str]) -> None:
        self._plan, self._settings = plan, runs[0].config
        self._jobs, self._devices = [_Job(run) for run in runs], [_Device(d) for d in devices]
        self._records, self._terminal = {g: read_study(g) for g in plan.groups()}, Terminal()
        self._waiting: list[_Job] = []
        self._failures: dict[str, str] = {}
        self._failing_since: float | None = None
        self._announced = ""

    def run(self) -> dict[str, str]:
        """Train what is unfinished. Returns why any runs were given up."""
        finished = sum(job.run.finished() for job in self._jobs)
        self._terminal.say(f"Runs: {len(self._jobs)}, of which {finished} are finished")
        with deferring() as stop, watchdog.watching(math.inf):
            try:
                while not stop.signal_number and self._has_work():
                    watchdog.doing("supervising")
                    self._start_runs()
                    self._collect()
            finally:
                while active := [each.work[1] for each in self._devices if each.work]:
                    watchdog.doing("stopping")
                    for child in active:
                        child.stop()
                    self._collect(stopping=True)
        if stop.signal_number:
            raise Stopped(stop.signal_number)
        return self._failures

    def _has_work(self) -> bool:
        """Looks again at the end, since a finished run's files may have been damaged meanwhile."""
        if not self._waiting and not any(device.work for device in self._devices):
            left = (job for job in self._jobs if job.run.name not in self._failures)
            self._waiting = [job for job in left if not job.run.finished()]
            return bool(self._waiting)
        return True

    def _start_runs(self) -> None:
        now = time.monotonic()
        idle = [each for each in self._devices if not each.work and each.free_at <= now]
        if not idle or not self._waiting:
            return
        if missing := self._missing():
            self._failing_since = self._failing_since or now
            self._announce(f"Waiting for {missing}")
            if self._out_of_patience(self._failing_since):
                raise PadChannelError(f"Gave up waiting for {missing}. Run the same command again.")
            return
        for device in idle:
            if job := self._take():
                self._start(job, device)
        if self._waiting and not any(device.work for device in self._devices):
            holders = [f"{job.run.name} ({job.run.folder.holder()})" for job in self._waiting]
            self._announce(f"Waiting for other processes, which are training {some(holders)}")

    def _missing(self) -> str | None:
        """A disk that has dropped leaves nothing, or an empty mount point."""
        root, data = self._plan.root, self._settings.data_path or Path()
        for path, title, markers in [
            (root, "the study's folder", (STUDY, f"*/{STUDY}", f"*/*/*/{RECORD}")),
            (data, "the dataset", ("*",)),
        ]:
            with suppress(OSError):
                if any(any(path.glob(marker)) for marker in markers):
                    continue
            return f"{title}, {path}"
        return None

    def _take(self) -> _Job | None:
        """The first run that nobody holds, dropping those that have ended meanwhile."""
        self._waiting.sort(key=lambda job: (job.failures // _STRIKES, self._jobs.index(job)))
        for job in list(self._waiting):
            with suppress(OSError):
                if job.run.folder.busy():
                    continue
            self._waiting.remove(job)
            if job.run.finished():
                continue
            if not (diverged := job.run.folder.progress().divergence()):
                return job
            self._failures[job.run.name] = diverged
        return None

    def _start(self, job: _Job, device: _Device) -> None:
        run, names = job.run, [each.name for each in self._devices]
        with suppress(OSError):  # the run will meet the same fault, and report it
            restore_folders(self._plan.root, run, self._records[run.group])
        if job.notes:
            self._write_notes(job)
        place = f"Run {self._plan.runs.index(run) + 1} of {len(self._plan.runs)}"
        self._terminal.say(f"{place}: {run.name}{time_left(self._plan.root)}")
        self._announced, device.progress = "", job.progress()
        config, prefix = run.config.but(device=device.name), f"[{run.name}] " * (len(names) > 1)
        watchdog.doing("starting a run")
        task = "padchannel.study.tasks:train_run"
        device.work = job, Child(task, config, names, prefix, place, self._plan.root)

    def _collect(self, stopping: bool = False) -> None:
        active = {device: device.work for device in self._devices if device.work}
        wait([child.connection for _, child in active.values()], _POLL_SECONDS)
        patience = 0 if stopping else 60 * self._settings.stall_minutes
        for device, (job, child) in active.items():
            ended = child.ended(frozen_after=max(patience, watchdog.GRACE_SECONDS))
            if (progress := job.progress()) and progress != device.progress:
                device.progress, device.failures, device.strikes = progress, 0, 0
                job.failures, job.failing_since, self._failing_since = 0, None, None
            if not ended:
                continue
            device.work = None
            try:
                child.result()
                if not job.run.finished():
                    raise PadChannelError("Its files changed as it ended.")
            except RunBusyError:  # another copy took it first
                self._waiting.append(job)
            except (PadChannelError, Stopped) as error:
                if not stopping:
                    self._failed(job, device, error)

    def _failed(self, job: _Job, device: _Device, error: PadChannelError | Stopped) -> None:
        if isinstance(error, Stopped):  # not by us, so somebody killed that process alone
            error = PadChannelError(f"Its process was stopped by {error.signal.name}.")
        elif isinstance(error, DiedError) and (last := job.run.folder.progress()).error:
            error = (StalledError if last.stalled_at else PadChannelError)(last.error)
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        job.failing_since, job.failures = job.failing_since or self._failing_since, job.failures + 1
        device.failures += 1
        device.strikes += error.may_pass and not error.of_files
        pause = min(_FIRST_PAUSE * 2 ** min(device.failures - 1, 20), _LONGEST_PAUSE)

        if device.strikes >= _STRIKES and any(d.strikes < _STRIKES for d in self._devices):
            outcome = f"{device.name} keeps failing, and takes no run for {duration(_REST_SECONDS)}"
            pause, job.failures, job.failing_since = _REST_SECONDS, 0, None
        elif error.may_pass and not self._out_of_patience(job.failing_since):
            outcome = f"Retrying in {duration(max(pause, 1))}"
        else:
            outcome, self._failures[job.run.name] = "Failed", str(error)
        if job.run.name not in self._failures:
            device.free_at = now + pause
            self._waiting.append(job)
        job.notes.append(f"{outcome}: {error}")
        self._write_notes(job, error)
        if error.stops_study:
            raise error
        self._terminal.say(f"{job.run.name}: {outcome}: {error}")

    def _write_notes(self, job: _Job, error: PadChannelError | None = None) -> None:
        """A run that crashed, or never reached its folder, could not tell `status` itself."""
        folder = RunWriter(job.run.folder.path)
        with suppress(RunBusyError, OSError), locked(folder.path / LOCK):
            while job.notes:
                folder.note(job.notes[0], log=True)
                del job.notes[0]
            if error is not None:
                folder.report_failure(error)

    def _out_of_patience(self, since: float) -> bool:
        return time.monotonic() - since >= 60 * self._settings.patience_minutes

    def _announce(self, news: str) -> None:
        if news != self._announced:
            self._terminal.say(news)
        self._announced = news
