"""Elements as the engine holds them: rows of a partition number and a pickled list. This half runs in workers."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle

Batches = Iterator[pa.RecordBatch]
# Takes a partition's number and its elements.
Step = Callable[[int, Any], Iterable[Any]]

SCHEMA = pa.schema([("target", pa.int32()), ("data", pa.binary())])
_CHUNK_BYTES = 1 << 20
_MOST_CHUNK_ITEMS = 1 << 16


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            raise pickle.PicklingError("Only cloudpickle can carry a class that the script itself defines.")
        return NotImplemented


def dump(chunk: Iterable[Any]) -> bytes:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(chunk)
    except (pickle.PicklingError, AttributeError):
        return bytes(cloudpickle.dumps(chunk))
    return buffer.getvalue()


def dump_all(elements: Iterable[Any]) -> Iterator[bytes]:
    """In chunks that grow until they are worth their overhead."""
    remaining, size = iter(elements), 64
    while chunk := list(islice(remaining, size)):
        data = dump(chunk)
        yield data
        size = max(1, min(size * 8, _MOST_CHUNK_ITEMS, size * _CHUNK_BYTES // len(data)))


def to_batches(routed: Iterable[tuple[int, bytes]]) -> Batches:
    held: list[tuple[int, bytes]] = []
    size = 0
    for row in routed:
        held.append(row)
        size += len(row[1])
        if size >= _CHUNK_BYTES:
            yield pa.record_batch(list(zip(*held, strict=True)), SCHEMA)
            held, size = [], 0
    if held:
        yield pa.record_batch(list(zip(*held, strict=True)), SCHEMA)


def load_all(chunks: Iterable[bytes]) -> Iterator[Any]:
    return chain.from_iterable(map(pickle.loads, chunks))


def read(_index: int, batches: Batches) -> Iterator[Any]:
    return load_all(data for batch in batches for data in batch.column(1).to_pylist())


def read_sides(sides: int, batches: Batches) -> list[Iterator[Any]]:
    """For rows with a third column that says which of several RDDs they are from."""
    chunks: list[list[bytes]] = [[] for _ in range(sides)]
    for batch in batches:
        for data, side in zip(batch.column(1).to_pylist(), batch.column(2).to_pylist(), strict=True):
            chunks[side].append(data)
    return list(map(load_all, chunks))


def run(steps: list[Step], _identity: str, index: int, batches: Batches) -> Any:
    """A stage. Its identity keeps it from being taken for the cached result of an equal one."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 3 * len(steps)))
    flow: Any = batches
    for step in steps:
        flow = iter(step(index, flow))
    return flow


def write_in_place(index: int, elements: Iterable[Any]) -> Batches:
    return to_batches((index, data) for data in dump_all(elements))
