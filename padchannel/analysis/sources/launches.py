"""A console log of torchvision's or pytorch/examples' script, parsed into its launches.

A real log is 400,000 lines of progress around a hundred results. So this searches the bytes for
the few lines that matter, and never splits the file into lines.
"""

import ast
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from padchannel.errors import InputError
from padchannel.runs.folder import Metrics

MAX_NAMESPACE_BYTES = 100_000
MAX_LAUNCHES = 1000

_CLOSING = b"Training time"
_EPOCH = b"Epoch: ["
_EPOCH_LINE = re.compile(rb"Epoch: \[(\d{1,9})\]")
_STEPS = re.compile(rb"Epoch: \[\d+\]\s*\[\s*\d+/(\d{1,12})\]")
_RESULT = re.compile(rb"@1\s+(\d{1,3}\.\d+)\s+(?:Acc|Prec)@5\s+(\d{1,3}\.\d+)")
_RESULT_PREFIX = re.compile(rb"(Test:|\*)\s+(Acc|Prec)$")
_TOTAL_TIME = re.compile(rb"Total time: (\d{1,2}):(\d\d):(\d\d)")


@dataclass
class LoggedLaunch:
    path: Path
    #: The script's arguments, or None where the log lacks its Namespace line.
    arguments: dict[str, object] | None
    results: dict[int, Metrics] = field(default_factory=dict)
    steps_per_epoch: int | None = None
    #: True after the script's closing line, False in the middle of an epoch, and else unknown.
    ended: bool | None = None
    by_timm: bool = False


def read_launches(path: Path) -> list[LoggedLaunch]:
    """The launches in a file, in order. There are none in a file that is not such a log."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        launches = [LoggedLaunch(path, None)]
        start = 0
        for position, arguments in _namespaces(path, log):
            _read_results(log, start, position, launches)
            _begin(LoggedLaunch(path, arguments), launches)
            start = position
        _read_results(log, start, len(log), launches)
    return [launch for launch in launches if launch.arguments or launch.results]


def add_result(epoch: int, metrics: Metrics, launches: list[LoggedLaunch]) -> None:
    """An epoch that does not follow the last one shows that the script was launched again."""
    if epoch <= next(reversed(launches[-1].results), -1):
        _begin(replace(launches[-1], results={}, ended=None), launches)
    launches[-1].results[epoch] = metrics


def _begin(launch: LoggedLaunch, launches: list[LoggedLaunch]) -> None:
    if len(launches) > MAX_LAUNCHES:
        raise InputError(f"{launch.path} holds over {MAX_LAUNCHES:,} launches. Split the file.")
    launches.append(launch)


def _occurrences(log: mmap.mmap, word: bytes, start: int, end: int) -> Iterator[int]:
    while (found := log.find(word, start, end)) >= 0:
        yield found
        start = found + len(word)


def _namespaces(path: Path, log: mmap.mmap) -> Iterator[tuple[int, dict[str, object]]]:
    for position in _occurrences(log, b"Namespace(", 0, len(log)):
        end = log.find(b"\n", position, position + MAX_NAMESPACE_BYTES)
        line = log[position : end if end >= 0 else position + MAX_NAMESPACE_BYTES].splitlines()[0]
        # Tracebacks and other libraries mention Namespace too.
        if re.search(rb"[( ]model=['\"]", line):
            yield position, _parse_namespace(path, line.decode(errors="replace"))


def _parse_namespace(path: Path, line: str) -> dict[str, object]:
    # Some objects print as <Weights.DEFAULT: ...>, which is not Python.
    source = re.sub(r"(?<==)<[^<>]*>(?=[,)])", lambda match: repr(match[0]), line)
    try:
        call = ast.parse(source[: source.rfind(")") + 1], mode="eval").body
        if isinstance(call, ast.Call):
            return {keyword.arg: _value(keyword.value) for keyword in call.keywords if keyword.arg}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"{path}: its Namespace line is cut off or garbled. Restore it as one line, "
        "or delete it and pass --model and --variant."
    )


def _value(node: ast.expr) -> object:
    """A literal's value. Anything else, such as PosixPath('runs'), is kept as text, never run."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        if isinstance(node, ast.Call) and len(node.args) == 1:
            return _value(node.args[0])
        return ast.unparse(node)


def _read_results(log: mmap.mmap, start: int, end: int, launches: list[LoggedLaunch]) -> None:
    """Add what lies between two Namespace lines to the last launch."""
    for position in _occurrences(log, b"@", start, end):
        result = _RESULT.match(log, position)
        if not result or not _RESULT_PREFIX.search(log[max(0, position - 24) : position]):
            continue  # Progress, or the moving average's result.
        # A result belongs to the epoch trained since the last one. Others are mere evaluations.
        named_at = max(log.rfind(_EPOCH, start, position), start)
        steps = _STEPS.search(log, start, position)
        if log.find(_CLOSING, start, steps.start() if steps else position) >= 0:
            launches[-1].ended = True
        if log.find(_CLOSING, named_at, position) >= 0:
            launches[-1].ended = True
        elif (named := _EPOCH_LINE.match(log, named_at)) and (steps or not launches[-1].ended):
            times = _TOTAL_TIME.findall(log, named_at, position)
            seconds = (3600 * int(h) + 60 * int(m) + int(s) for h, m, s in times)
            metrics = {"val_acc1": float(result[1]), "val_acc5": float(result[2])}
            metrics.update(zip(("train_seconds", "val_seconds"), seconds, strict=False))
            add_result(int(named[1]), metrics, launches)
            launches[-1].ended = None
            if steps:
                launches[-1].steps_per_epoch = int(steps[1])
        start = result.end()
    if log.find(_CLOSING, start, end) >= 0:
        launches[-1].ended = True
    elif _STEPS.search(log, start, end):
        launches[-1].ended = False
