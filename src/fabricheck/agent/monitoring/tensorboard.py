"""TensorBoard: an event file in its log directory, read back through its web interface."""

from __future__ import annotations

import shutil
import struct
import time
from pathlib import Path

from fabricheck.agent.monitoring.web import Server, ServerError
from fabricheck.model.monitoring import Series, TrackerJob

_CASTAGNOLI = 0x82F63B78
_CRC_MASK = 0xA282EAD8


class TensorBoard:
    def __init__(self, job: TrackerJob) -> None:
        self._job, self._server = job, Server(job.url, "TENSORBOARD_", job.patience_s)
        self._folder = Path(job.place) / job.run

    def log(self) -> None:
        self._server.get("/data/environment")
        try:
            self._folder.mkdir()
            file = self._folder / f"events.out.tfevents.{int(time.time())}.fabricheck"
            file.write_bytes(event_file(self._job.series, time.time()))
        except OSError as error:
            raise ServerError(f"cannot write to {self._job.place}: {error.strerror}") from error

    def read(self) -> Series:
        """The server names a run by its path below a log directory that may lie above ours."""
        tags = self._server.get("/data/plugin/scalars/tags")
        run = next((name for name in tags if name.rpartition("/")[2] == self._job.run), "")
        held: Series = {}
        for tag in set(tags.get(run, ())) & set(self._job.series):
            points = self._server.get("/data/plugin/scalars/scalars", run=run, tag=tag)
            held[tag] = tuple((int(step), float(value)) for _, step, value in points)
        return held

    def remove(self) -> None:
        if self._folder.exists():
            shutil.rmtree(self._folder)


def event_file(series: Series, now: float) -> bytes:
    """TFRecords of `Event` protocol buffers: 1 wall time, 2 step, 3 file version, 5 summary."""
    stamp = b"\x09" + struct.pack("<d", now)
    events = [stamp + _nested(3, b"brain.Event:2")]
    points = [(step, name, value) for name in series for step, value in series[name]]
    for step, name, value in sorted(points):
        scalar = _nested(1, name.encode()) + b"\x15" + struct.pack("<f", value)
        events.append(stamp + b"\x10" + _varint(step) + _nested(5, _nested(1, scalar)))
    return b"".join(_checked(struct.pack("<Q", len(event))) + _checked(event) for event in events)


def _nested(field: int, content: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _checked(data: bytes) -> bytes:
    crc = crc32c(data)
    masked = (crc >> 15 | crc << 17) + _CRC_MASK
    return data + struct.pack("<I", masked & 0xFFFFFFFF)


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (_CASTAGNOLI if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
