"""Reads the scalars in a TensorBoard event file."""

import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentctl.agents.errors import missing_extra
from agentctl.errors import InputError
from agentctl.store.types import Series

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
# A larger record holds a picture or a graph, and its checksum would take long in Python.
_MAX_SCALARS_BYTES = 2**17


@dataclass(frozen=True)
class Events:
    started: float
    ended: float
    series: dict[str, Series]


def is_event_file(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"brain.Event:" in stream.read(64)


def read_events(file: Path) -> Events:
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
    except ImportError:
        raise missing_extra(f"Reading {file.name}", "tensorboard") from None
    times, series = [], defaultdict(list)
    try:
        for event in map(Event.FromString, _records(file)):
            times.append(event.wall_time)
            for value in event.summary.value:
                if (number := _scalar(value)) is not None:
                    series[value.tag].append((event.step, number))
    except (DecodeError, ValueError, struct.error):
        raise InputError(f"{file} is cut short or damaged. Copy it again, or remove it.") from None
    return Events(min(times, default=0), max(times, default=0), dict(series))


def _records(file: Path) -> Iterator[bytes]:
    """Yields the records of an event file, and raises at one that is cut or damaged.

    TensorBoard's own loader would end there without a word.
    """
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    with file.open("rb") as stream:
        while header := stream.read(_HEADER.size):
            length, checksum = _HEADER.unpack(header)
            end = stream.tell() + length + _CHECKSUM_BYTES
            if checksum != masked_crc32c(header[:8]) or end > os.fstat(stream.fileno()).st_size:
                raise ValueError
            if length <= _MAX_SCALARS_BYTES:
                record = stream.read(length)
                if int.from_bytes(stream.read(_CHECKSUM_BYTES), "little") != masked_crc32c(record):
                    raise ValueError
                yield record
            stream.seek(end)


def _scalar(value: Any) -> float | None:
    """Returns a summary's number, if it is one. TensorFlow 2 writes it as a tensor."""
    from tensorboard.util.tensor_util import make_ndarray

    if value.HasField("simple_value"):
        return float(value.simple_value)
    if value.HasField("tensor") and not value.tensor.tensor_shape.dim:
        array = make_ndarray(value.tensor)
        return float(array) if array.dtype.kind in "fiu" else None
    return None
