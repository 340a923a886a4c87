"""From the paths that the user gives to the runs in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from padchannel.analysis.formats.manifest import files_of_report
from padchannel.analysis.run import Options, Run
from padchannel.analysis.sources.delimited import NotResultsError
from padchannel.analysis.sources.folders import read_folder
from padchannel.analysis.sources.launches import LoggedLaunch, read_launches
from padchannel.analysis.sources.logs import logged_names, runs_from_launches
from padchannel.analysis.sources.spreadsheets import read_spreadsheet
from padchannel.analysis.sources.summaries import read_summary
from padchannel.errors import InputError, some
from padchannel.runs.folder import BEST, CHECKPOINT, CONFIG, LOG, METRICS, RECORD, RunFolder, walk
from padchannel.runs.record import DatasetRecord
from padchannel.runs.study import STUDY, read_study

TABLE_SUFFIXES = (".csv", ".tsv")
LOG_SUFFIXES = (".log", ".out", ".txt")
_RUN_FILES = {BEST, CHECKPOINT, CONFIG, LOG, METRICS, RECORD}
_EXPECTED = "Give run folders, console logs, timm's summary.csv, or CSV files of results."


def find_results(paths: Sequence[Path], options: Options) -> tuple[list[Run], list[str]]:
    """The runs, and notes on what was passed over.

    A path that was named must be readable. One met in a tree is only reported, so that a stray
    file does not keep a study from its tables.
    """
    reader = _Reader(options)
    for given in paths:
        if not given.exists():
            raise InputError(f"{given} does not exist. {_EXPECTED}")
        if given.name in _RUN_FILES and RunFolder(given.parent).is_run():
            given = given.parent
        for path in _search(given, reader.notes) if given.is_dir() else [given]:
            try:
                reader.read(path)
            except (InputError, OSError) as error:
                if path == given:
                    raise
                if _is_table(path) or not isinstance(error, NotResultsError):
                    reader.notes.append(f"Not read: {error}")

    runs = reader.runs + runs_from_launches(reader.launches, options)
    if not runs:
        where = ", ".join(map(str, paths))
        raise InputError("\n".join([f"Found no runs in {where}. {_EXPECTED}", *reader.notes]))
    return runs, reader.notes


@dataclass
class _Reader:
    options: Options
    runs: list[Run] = field(default_factory=list)
    #: These become runs at the end, since one run's launches may lie in several files.
    launches: list[LoggedLaunch] = field(default_factory=list)
    datasets: list[DatasetRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seen: set[Path] = field(default_factory=set)

    def read(self, path: Path) -> None:
        if path.resolve() in self.seen:
            self.notes.append(f"{path} was given twice, and counts once.")
            return
        if path.is_dir():
            self.runs.append(read_folder(RunFolder(path), self.datasets))
        else:
            self._read_file(path)
        self.seen.add(path.resolve())

    def _read_file(self, path: Path) -> None:
        _require_text(path)
        if launches := read_launches(path) or read_summary(path):
            for launch in launches:
                logged_names(launch, self.options)  # Fails now, while the file can be passed over.
            self.launches += launches
            return
        try:
            self.runs += read_spreadsheet(path)
        except NotResultsError:
            if _is_table(path):
                raise
            raise NotResultsError(
                f"{path} has neither the 'Epoch: [0]' and 'Test: Acc@1' lines of a training log, "
                f"nor a header such as model,variant,run,top1. {_EXPECTED}"
            ) from None


def _search(root: Path, notes: list[str]) -> Iterator[Path]:
    """The run folders, logs and CSV files in a tree, apart from those of our own reports."""
    ours: set[Path] = set()
    walked = dict(walk(root))
    for folder, files in walked.items():
        if STUDY in files and read_study(folder):
            if strangers := {file.parent for file in folder.rglob(METRICS)} - walked.keys():
                unplanned = some(sorted(strangers))
                notes.append(f"Passed over, as the study did not plan them: {unplanned}.")
            continue
        if METRICS in files or RunFolder(folder).is_run():
            yield folder
            ours.add(folder / LOG)
        ours |= files_of_report(folder)
        candidates = (folder / file for file in sorted(filter(_may_hold_results, files)))
        yield from (path for path in candidates if path not in ours)


def _may_hold_results(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(TABLE_SUFFIXES + LOG_SUFFIXES)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def _require_text(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Save it as one first.")
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        raise NotResultsError(f"{path} is empty.")
    if b"\0" in start:
        raise InputError(
            f"{path} is not UTF-8 text. Unpack it if it is compressed, and save a workbook or "
            "UTF-16 text as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        )
