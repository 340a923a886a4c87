"""From the paths that the user gives to the runs in them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from padchannel.analysis.manifest import files_of_report
from padchannel.analysis.run import Run
from padchannel.analysis.sources.folders import read_folder
from padchannel.analysis.sources.launches import Launch, read_launches
from padchannel.analysis.sources.logs import LogOptions, runs_from_launches
from padchannel.analysis.sources.spreadsheets import NoHeaderError, read_spreadsheet
from padchannel.errors import InputError
from padchannel.runs.folder import BEST, CHECKPOINT, CONFIG, LOG, METRICS, RECORD, RunFolder

TABLE_SUFFIXES = (".csv", ".tsv")
LOG_SUFFIXES = (".log", ".out", ".txt")
_RUN_FILES = {BEST, CHECKPOINT, CONFIG, LOG, METRICS, RECORD}
_EXPECTED = "Give run folders, console logs of the reference script, or CSV files."


@dataclass
class Findings:
    runs: list[Run] = field(default_factory=list)
    #: What was passed over, and why.
    notes: list[str] = field(default_factory=list)


def find_results(paths: Sequence[Path], options: LogOptions) -> Findings:
    """Read everything. A path that was named must be readable; one met in a tree is reported."""
    findings = Findings()
    launches: list[Launch] = []
    seen: set[Path] = set()

    def read(path: Path) -> None:
        if path.resolve() in seen:
            findings.notes.append(f"{path} was given twice, and counts once.")
            return
        seen.add(path.resolve())
        if path.is_dir():
            findings.runs.append(read_folder(RunFolder(path)))
        elif found := _read_log(path):
            runs_from_launches(found, options)  # So that a fault is laid to this file.
            launches.extend(found)
        else:
            findings.runs += read_spreadsheet(path)

    for given in paths:
        if not given.exists():
            raise InputError(f"{given} does not exist. {_EXPECTED}")
        if given.is_dir() and not RunFolder(given).is_run():
            for path in _search(given):
                try:
                    read(path)
                except (InputError, OSError) as error:
                    if path.suffix.lower() in TABLE_SUFFIXES or not isinstance(
                        error, NoHeaderError
                    ):
                        findings.notes.append(f"Not read: {error}")
        else:
            try:
                # Any file of a run folder, such as its metrics.jsonl, stands for the run.
                own = (
                    given.is_file()
                    and given.name in _RUN_FILES
                    and RunFolder(given.parent).is_run()
                )
                read(given.parent if own else given)
            except NoHeaderError as error:
                if given.suffix.lower() in TABLE_SUFFIXES:
                    raise
                raise InputError(
                    f"{given} has neither the 'Acc@1' lines of a training log nor a CSV header "
                    f"such as model,variant,run,top1. {_EXPECTED}"
                ) from error

    findings.runs += runs_from_launches(launches, options)
    if not findings.runs:
        where = ", ".join(map(str, paths))
        raise InputError("\n".join([f"Found no runs in {where}. {_EXPECTED}", *findings.notes]))
    return findings


def _search(root: Path) -> Iterator[Path]:
    """The run folders, logs and CSV files in a tree, apart from those of our own reports."""
    visited: set[Path] = set()
    reported: set[Path] = set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        if RunFolder(folder).is_run():
            yield folder
            folders.clear()
        elif folder.resolve() in visited:  # A link back up the tree.
            folders.clear()
        else:
            visited.add(folder.resolve())
            reported |= files_of_report(folder)
            candidates = (folder / file for file in sorted(filter(_may_hold_results, files)))
            yield from (path for path in candidates if path not in reported)


def _may_hold_results(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(TABLE_SUFFIXES + LOG_SUFFIXES)


def _read_log(path: Path) -> list[Launch]:
    """The launches in a file, once it is known to be text."""
    if not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Save it as one first.")
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        raise NoHeaderError(f"{path} is empty.")
    if b"\0" in start:
        raise InputError(
            f"{path} is not UTF-8 text. Unpack it if it is compressed, and save a workbook or "
            "UTF-16 text as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        )
    return read_launches(path)
