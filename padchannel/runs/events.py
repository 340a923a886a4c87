"""TensorBoard's view of a run.

SummaryWriter would repeat or lose epochs around a kill, and it writes from a thread that dies on
a full disk. Here the epochs' file is a function of the history.
"""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from padchannel.runs.folder import Metrics

#: A step, its Unix time, and the values there.
Point = tuple[int, float, Mapping[str, float]]


def write_epoch_events(path: Path, history: list[Metrics]) -> None:
    points = [(entry["epoch"], entry["finished_at"], entry) for entry in history]
    # In place, because a running TensorBoard keeps the file open. The old bytes are a prefix.
    path.touch()
    with path.open("r+b") as file:
        file.write(_records(points, header=True))
        file.truncate()


def append_events(path: Path, points: Sequence[Point]) -> None:
    with suppress(OSError), path.open("ab") as file:  # a curve is not worth stopping a run for
        file.write(_records(points, header=not file.tell()))


def _records(points: Sequence[Point], header: bool) -> bytes:
    records = RecordWriter(buffer := io.BytesIO())
    if header:
        records.write(Event(file_version="brain.Event:2").SerializeToString())
    for step, wall_time, values in points:
        names = [name for name in values if name not in ("epoch", "finished_at")]
        summary = Summary(value=[Summary.Value(tag=n, simple_value=values[n]) for n in names])
        records.write(Event(step=step, wall_time=wall_time, summary=summary).SerializeToString())
    return buffer.getvalue()
