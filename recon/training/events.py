"""Writes TensorBoard's event files.

torch's SummaryWriter works on a thread of its own, where its cost cannot be budgeted and a full disk
cannot be caught, and it stores pictures as PNG, whose checksum takes pure Python longer than a step.
"""

import io
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

log = logging.getLogger(__name__)


class EventFile:
    """Continues the curves in `folder` from `first_step`, replacing whatever a killed run logged past it."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # TensorBoard reads files in name order
        self._file = (folder / f"events.out.tfevents.{seconds}.{nanoseconds:09d}").open("wb")
        self._records = RecordWriter(self._file)
        self._write(first_step, file_version="brain.Event:2")
        self._write(first_step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._summary(step, *(Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()))

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        values = values[np.isfinite(values)].astype(np.float64)
        if values.size == 0:
            return
        counts, edges = np.histogram(values, bins=40)
        histogram = HistogramProto(
            min=edges[0],
            max=edges[-1],
            num=values.size,
            bucket_limit=edges[1:].tolist(),
            bucket=counts.tolist(),
        )
        self._summary(step, Summary.Value(tag=tag, histo=histogram))

    def image(self, step: int, tag: str, image: Image.Image, format: str = "jpeg") -> None:
        encoded = io.BytesIO()
        image.save(encoded, format, quality=88)
        proto = Summary.Image(
            height=image.height, width=image.width, colorspace=3, encoded_image_string=encoded.getvalue()
        )
        self._summary(step, Summary.Value(tag=tag, image=proto))

    def text(self, step: int, tag: str, text: str) -> None:
        """Shown verbatim: the indent makes it a Markdown code block."""
        block = "\n".join(f"    {line}" for line in text.splitlines())
        self._write(step, summary=text_pb(tag, block.encode(errors="backslashreplace")))

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _summary(self, step: int, *values: Any) -> None:
        self._write(step, summary=Summary(value=values))

    def _write(self, step: int, **content: Any) -> None:
        if self._file.closed:
            return
        try:
            self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
            self._file.flush()
        except OSError as error:
            log.warning(
                "Cannot write %s: %s. Training goes on without TensorBoard.", self._file.name, error.strerror
            )
            self.close()
