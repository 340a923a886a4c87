"""TensorBoard's view of a run's history.

SummaryWriter would repeat or lose epochs around a kill, and it writes from a thread that dies on
a full disk. Here the file is a function of the history.
"""

import io
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from padchannel.runs.folder import Metrics


def write_events(path: Path, history: list[Metrics]) -> None:
    buffer = io.BytesIO()
    records = RecordWriter(buffer)
    records.write(Event(file_version="brain.Event:2").SerializeToString())
    for entry in history:
        scalars = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in entry.items()
            if name not in ("epoch", "finished_at")
        ]
        summary = Summary(value=scalars)
        event = Event(step=entry["epoch"], wall_time=entry["finished_at"], summary=summary)
        records.write(event.SerializeToString())
    # In place, because a running TensorBoard keeps the file open. The old bytes are a prefix.
    path.touch()
    with path.open("r+b") as file:
        file.write(buffer.getvalue())
        file.truncate()
