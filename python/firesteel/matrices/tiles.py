"""Local vectors and matrices as the engine's tiles, and the engine's calls on frames of those.

A tile is its row and column among the tiles, its height and width, the places of its values if it is sparse, and its
values. Places count down each column in turn. `crates/ml-matrices` has the calls.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.mllib import linalg

from firesteel.rdd import RDD, chunks
from firesteel.rdd.lineage import relation_frame

Tile = tuple[int, int, int, int, bytes | None, bytes]

TILES = "i long, j long, height int, width int, places binary, values binary"
_TYPES = pa.int64(), pa.int64(), pa.int32(), pa.int32(), pa.binary(), pa.binary()
_BATCH_BYTES = 1 << 20


def check_shape(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width >= 1 << 31:
        raise ValueError(f"[INVALID_ML_INPUT] A block of {height} by {width} is empty, or has over two billion cells.")


def _sparse(i: int, j: int, height: int, width: int, places: Any, values: Any) -> Tile:
    if len(places) and not 0 <= places[0] <= places[-1] < height * width:
        raise ValueError(f"[INVALID_ML_INPUT] A sparse value lies outside its {height} by {width} cells.")
    return i, j, height, width, places.astype("i4").tobytes(), values.tobytes()


def of_vector(index: int, vector: Any) -> Tile:
    if isinstance(vector, linalg.SparseVector):
        return _sparse(index, 0, 1, vector.size, vector.indices, vector.values)
    values = vector.toArray()
    return index, 0, 1, len(values), None, values.tobytes()


def of_block(key: tuple[int, int], block: Any) -> Tile:
    height, width = block.numRows, block.numCols
    check_shape(height, width)
    if not isinstance(block, linalg.SparseMatrix):
        return *key, height, width, None, block.toArray().tobytes("F")
    outer = np.repeat(np.arange(len(block.colPtrs) - 1), np.diff(block.colPtrs))
    rows, columns = (outer, block.rowIndices) if block.isTransposed else (block.rowIndices, outer)
    places = np.where((rows >= 0) & (rows < height), columns.astype("i8") * height + rows, -1)
    order = np.argsort(places, kind="stable")
    return _sparse(*key, height, width, places[order], block.values[order])


def to_vector(tile: Tile) -> Any:
    *_, size, places, values = tile
    numbers = np.frombuffer(values).copy()
    if places is None:
        return linalg.DenseVector(numbers)
    return linalg.SparseVector(size, np.frombuffer(places, "i4"), numbers)


def to_block(tile: Tile) -> Any:
    *_, height, width, places, values = tile
    if places is None:
        return linalg.DenseMatrix(height, width, np.frombuffer(values))
    columns, rows = np.divmod(np.frombuffer(places, "i4"), height)
    return linalg.SparseMatrix(height, width, columns.searchsorted(np.arange(width + 1)), rows, np.frombuffer(values))


def _batches(tiles: Iterable[Tile]) -> chunks.Batches:
    def batch() -> pa.RecordBatch:
        return pa.record_batch(list(map(pa.array, zip(*held, strict=True), _TYPES)), names=list("ijhwpv"))

    held: list[Tile] = []
    size = 0
    for tile in tiles:
        held.append(tile)
        size += 32 + len(tile[-1])
        if size >= _BATCH_BYTES:
            yield batch()
            held, size = [], 0
    if held:
        yield batch()


def frame_of(rdd: RDD, to_tile: Callable[[Any], Tile]) -> Any:
    return rdd._stage(lambda _, elements: _batches(map(to_tile, elements)), TILES)


def records_in(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def rdd_of(frame: Any, convert: Callable[[Any], Any]) -> RDD:
    rows = frame.rdd
    rdd = RDD(rows.ctx, lambda: frame, lambda _, batches: map(convert, records_in(batches)), rows.getNumPartitions)
    rdd._count = frame.count
    return rdd


def call(frame: Any, name: str, local: Any = (), **arguments: Any) -> Any:
    numbers = np.asarray(local, "<f8").tobytes("F")
    head = json.dumps([{"name": name, **arguments}, len(numbers) // 8]).encode()

    def fill(relation: Any) -> None:
        relation.extension.type_url = "firesteel/matrix"
        relation.extension.value = head + numbers + frame._plan.plan(frame._session.client).SerializeToString()

    return relation_frame(frame._session, fill)


def numbers_of(frame: Any, name: str, local: Any = (), **arguments: Any) -> Any:
    return np.frombuffer(call(frame, name, local, **arguments).toArrow()[0][0].as_buffer()).copy()
