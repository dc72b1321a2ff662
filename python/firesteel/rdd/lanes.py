"""Runs very many partitions as fewer tasks, since each task costs the engine more than a few elements do.

A lane is a run of neighbouring partitions that the engine takes for one. Its chunks are sorted by their target, and the
worker gives the steps one partition after another, each with its own number and its own copy of the functions.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
from pyspark import TaskContext

from firesteel.engine import Engine
from firesteel.rdd import chunks

# The partition at which each lane starts, and then the number of partitions. Nothing if each partition is a task.
Lanes = Sequence[int] | None

_LEAST_LANES, _LANES_PER_CORE = 256, 16
_SENT_BYTES = 1 << 20


def lanes_for(partitions: int, engine: Engine) -> Lanes:
    """Partition `p` of `n` is in lane `p * lanes // n`."""
    count = max(_LEAST_LANES, _LANES_PER_CORE * engine.cores if partitions > _LEAST_LANES else 0)
    return [-(-lane * partitions // count) for lane in range(count + 1)] if partitions > 2 * count else None


def _by_target(batches: chunks.Batches) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        start = 0
        for target, rows in groupby(batch.column(0).to_pylist()):
            length = len(list(rows))
            yield target, batch.slice(start, length)
            start += length


def _partitions(own: range, skips_empty: bool, batches: chunks.Batches) -> Iterator[tuple[int, chunks.Batches]]:
    due = own.start
    for target, pieces in groupby(_by_target(batches), itemgetter(0)):
        if not due <= target < own.stop:
            raise RuntimeError("[INTERNAL_ERROR] The partitions of a task came out of order.")
        yield from ((empty, iter(())) for empty in range(due, due if skips_empty else target))
        yield target, map(itemgetter(1), pieces)
        due = target + 1
    yield from ((empty, iter(())) for empty in range(due, due if skips_empty else own.stop))


def run(stage: bytes, lanes: Sequence[int], skips_empty: bool, lane: int, batches: chunks.Batches) -> chunks.Batches:
    """`stage` is a pickled function of a partition's number and batches, which gives chunks."""
    held, size, context = [], 0, TaskContext._getOrCreate()
    for index, own in _partitions(range(lanes[lane], lanes[lane + 1]), skips_empty, batches):
        context._partitionId = context._taskAttemptId = index
        for batch in pickle.loads(stage)(index, own):
            held.append(batch)
            size += batch.column(1).buffers()[2].size
            if size >= _SENT_BYTES:
                yield from pa.Table.from_batches(held).combine_chunks().to_batches()
                held, size = [], 0
    yield from pa.Table.from_batches(held, chunks.SCHEMA).combine_chunks().to_batches()
