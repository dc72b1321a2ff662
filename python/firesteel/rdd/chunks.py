"""Elements as the engine holds them: rows of a partition number and a pickled list. This half runs in workers."""

from __future__ import annotations

import io
import pickle
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, islice
from typing import Any

import pyarrow as pa
from pyspark import TaskContext, cloudpickle

Batches = Iterator[pa.RecordBatch]
# Takes a partition's number and its elements.
Step = Callable[[int, Any], Iterable[Any]]

SCHEMA = pa.schema([("target", pa.int32()), ("data", pa.binary())])
_CHUNK_BYTES = 1 << 20
_MOST_CHUNK_ITEMS = 1 << 16
_PLAIN_TYPES = frozenset({int, float, str, bytes, bool, type(None)})


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            raise pickle.PicklingError("Only cloudpickle can carry a class that the script itself defines.")
        return NotImplemented


def dump(chunk: Iterable[Any], *, plain: bool = False) -> bytes:
    """Most of pickling is noting each object in case it comes again, which for `plain` values nobody can tell."""
    buffer = io.BytesIO()
    pickler = (pickle.Pickler if plain else _Pickler)(buffer, pickle.HIGHEST_PROTOCOL)
    pickler.fast = plain
    try:
        pickler.dump(chunk)
    except (pickle.PicklingError, AttributeError):
        return bytes(cloudpickle.dumps(chunk))
    return buffer.getvalue()


def _are_plain(values: Iterable[Any]) -> bool:
    return _PLAIN_TYPES.issuperset(map(type, values))


def _dump_elements(chunk: list[Any]) -> bytes:
    are_rows = type(chunk[0]) is tuple and set(map(type, chunk)) == {tuple}
    return dump(chunk, plain=_are_plain(chain.from_iterable(chunk) if are_rows else chunk))


def _dump_flat_pairs(flat: list[Any]) -> bytes:
    return dump(zip(flat[::2], flat[1::2]), plain=_are_plain(flat))  # noqa: B905 (a strict zip pickles more slowly)


def _in_chunks(elements: Iterable[Any], dump_chunk: Callable[[list[Any]], bytes]) -> Iterator[bytes]:
    """They grow until they are worth their overhead. Each has an even length, but for the last."""
    remaining, size = iter(elements), 64
    while chunk := list(islice(remaining, size)):
        data = dump_chunk(chunk)
        yield data
        size = max(2, min(size * 8, _MOST_CHUNK_ITEMS, size * _CHUNK_BYTES // len(data)) & ~1)


def dump_all(elements: Iterable[Any]) -> Iterator[bytes]:
    return _in_chunks(elements, _dump_elements)


def dump_pairs(flat: list[Any]) -> Iterable[bytes]:
    """For keys and values in turn."""
    return _in_chunks(flat, _dump_flat_pairs)


def _batch(targets: list[int], datas: list[bytes]) -> pa.RecordBatch:
    """Made from buffers, since `pyarrow.array` imports pandas."""
    offsets = array("i", accumulate(map(len, datas), initial=0))
    parts: list[list[Any]] = [[array("i", targets)], [offsets, b"".join(datas)]]
    columns = [
        pa.Array.from_buffers(field.type, len(targets), [None, *map(pa.py_buffer, buffers)])
        for field, buffers in zip(SCHEMA, parts, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)


def to_batches(routed: Iterable[tuple[int, bytes]]) -> Batches:
    targets, datas, size = [], [], 0
    for target, data in routed:
        targets.append(target)
        datas.append(data)
        size += len(data)
        if size >= _CHUNK_BYTES:
            yield _batch(targets, datas)
            targets, datas, size = [], [], 0
    if targets:
        yield _batch(targets, datas)


def load_all(chunks: Iterable[bytes]) -> Iterator[Any]:
    return chain.from_iterable(map(pickle.loads, chunks))


def read(_index: int, batches: Batches) -> Iterator[Any]:
    return load_all(data for batch in batches for data in batch.column(1).to_pylist())


def read_sides(sides: int, batches: Batches) -> list[Iterator[Any]]:
    """For rows with a third column that says which of several RDDs they are from. They come one RDD after another.

    A side waits in memory only while a later one is read before it.
    """
    rows = (row for batch in batches for row in zip(*(it.to_pylist() for it in batch.columns[1:]), strict=True))
    waiting: list[deque[bytes]] = [deque() for _ in range(sides)]
    reached = 0

    def chunks_of(side: int) -> Iterator[bytes]:
        nonlocal reached
        while waiting[side] or reached <= side:
            if waiting[side]:
                yield waiting[side].popleft()
                continue
            data, owner = next(rows, (b"", sides))
            if owner < reached:
                raise RuntimeError("[INTERNAL_ERROR] The sides of a partition came out of order.")
            reached = owner
            if owner < sides:
                waiting[owner].append(data)

    return [load_all(chunks_of(side)) for side in range(sides)]


def run(steps: list[Step], _identity: str, properties: dict[str, str], index: int, batches: Batches) -> Any:
    """A stage. Its identity keeps it from being taken for the cached result of an equal one."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 3 * len(steps)))
    TaskContext._getOrCreate()._localProperties = properties
    flow: Any = batches
    for step in steps:
        flow = iter(step(index, flow))
    return flow


def write_in_place(index: int, elements: Iterable[Any]) -> Batches:
    return to_batches((index, data) for data in dump_all(elements))
