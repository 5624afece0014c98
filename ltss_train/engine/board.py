"""TensorBoard's event file. Its own writer works in a thread, where a full disk ends in a traceback or a hang."""

import io
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ltss_data.support.files import append


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        """What earlier files hold from `first_step` on is no longer shown."""
        self.path = folder / f"events.out.tfevents.{time.time_ns()}.ltss"
        self._write(Event(file_version="brain.Event:2"))
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add(self, scalars: dict[str, float], step: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        append(self.path, record.getvalue())
