"""The ways to make an RDD: from a collection, from files and from a DataFrame."""

from __future__ import annotations

import bz2
import functools
import glob
import gzip
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from firesteel.rdd import RDD, chunks, sequence_files
from firesteel.rdd.lanes import lanes_for
from firesteel.rdd.lineage import relation_frame, routed
from firesteel.rdd.words import Texts
from firesteel.worker.values import to_rows

if TYPE_CHECKING:
    from firesteel.context import SparkContext

_SPLIT_BYTES = 32 << 20
_READ_BYTES = 1 << 20
# Less text is counted in Python, where keys keep the order in which they first came.
_ENGINE_BYTES = 1 << 20
# The engine would take any other path for a pattern, a URL or a partition's folder.
_PLAIN_PATH = re.compile(r"[\w/.+-]+")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
# Only the engine reads these.
_ENGINE_CODECS = (".zst", ".zstd", ".deflate", ".lz4", ".snappy")


def of_frame(frame: Any) -> RDD:
    """A DataFrame's rows, in its partitions."""
    schema, session = frame.schema, frame._session

    def ask_count(relation: Any) -> None:
        relation.extension.type_url = "firesteel/partition_count"
        relation.extension.value = frame._plan.plan(session.client).SerializeToString()

    def rows(_index: int, batches: chunks.Batches) -> Iterator[Any]:
        return chain.from_iterable(to_rows(batch, schema) for batch in batches)

    partitions = functools.cache(lambda: relation_frame(session, ask_count).head()[0])
    return RDD(session.sparkContext, lambda: frame, rows, partitions)._as("SQLExecutionRDD")


def _is_remote(paths: str) -> bool:
    return any(path.partition("://")[0] not in (path, "file") for path in paths.split(","))


def _files(paths: str) -> list[str]:
    found = []
    for pattern in paths.split(","):
        local = pattern.rpartition("://")[2]
        matches = sorted(glob.glob(os.path.abspath(local.removeprefix("file:"))))
        if not matches:
            raise FileNotFoundError(f"[PATH_NOT_FOUND] Input path does not exist: {pattern}")
        for match in matches:
            found += sorted(entry.path for entry in os.scandir(match)) if os.path.isdir(match) else [match]
    return [path for path in found if not os.path.basename(path).startswith(("_", "."))]


def _lines(path: str, start: int, end: int, decodes: bool) -> Iterator[list[Any]]:
    """The lines that begin after `start` and no later than `end`, or at 0."""
    opener = _OPENERS.get(os.path.splitext(path)[1])
    with (opener or open)(path, "rb") as file:
        if start:
            file.seek(start)
            file.readline()
        while opener or file.tell() <= end:
            first = file.tell() == 0
            block = file.read(_READ_BYTES if opener else min(_READ_BYTES, end - file.tell())) + file.readline()
            if not block:
                return
            block = block.removeprefix(b"\xef\xbb\xbf") if first else block
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removesuffix(b"\n")
            yield block.decode(errors="replace").split("\n") if decodes else block.split(b"\n")


def _unpacked(path: str, stored: bytes) -> bytes:
    opener = _OPENERS.get(os.path.splitext(path)[1])
    return bytes(opener(io.BytesIO(stored), "rb").read() if opener else stored)


class Sources:
    """The methods of `SparkContext` that make RDDs."""

    if TYPE_CHECKING:

        @property
        def defaultParallelism(self) -> int: ...

        @property
        def defaultMinPartitions(self) -> int: ...

    def parallelize(self, c: Iterable[Any], numSlices: int | None = None) -> RDD:
        context, count = cast("SparkContext", self), self.defaultParallelism if numSlices is None else int(numSlices)
        if count < 1:
            raise ValueError("The number of partitions must be positive.")
        items = c if isinstance(c, range) else list(c)
        parts = [items[start:end] for start, end in pairwise(len(items) * index // count for index in range(count + 1))]
        dumped = ([chunks.dump(part)] if isinstance(part, range) and part else chunks.dump_all(part) for part in parts)
        batches = chunks.to_batches((index, data) for index, datas in enumerate(dumped) for data in datas)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, chunks.SCHEMA) as writer:
            writer.write_table(pa.Table.from_batches(batches, chunks.SCHEMA))

        def fill(relation: Any) -> None:
            relation.local_relation.data = sink.getvalue().to_pybytes()

        shared = lanes_for(count, context.engine)
        rdd = RDD(context, lambda: routed(relation_frame(context.session(), fill), count, shared), chunks.read, count)
        return rdd._in_lanes(shared)._as("ParallelCollectionRDD")

    def range(self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None) -> RDD:
        numbers = range(0, start, step) if end is None else range(start, end, step)
        return self.parallelize(numbers, numSlices).mapPartitions(iter)

    def emptyRDD(self) -> RDD:
        return self.parallelize([], 1)._as("EmptyRDD")

    def union(self, rdds: Sequence[RDD]) -> RDD:
        return rdds[0]._union(rdds)

    def textFile(self, name: str, minPartitions: int | None = None, use_unicode: bool = True) -> RDD:
        def in_engine() -> Any:
            return cast("SparkContext", self).session().read.text(name.split(","))

        if _is_remote(name) or any(path.endswith(_ENGINE_CODECS) for path in _files(name)):
            lines = of_frame(in_engine()).keys()
            lines = lines if use_unicode else lines.map(str.encode)
            lines._count = lambda: in_engine().count()
            return lines
        sizes = {path: os.path.getsize(path) for path in _files(name)}
        goal = max(1, min(_SPLIT_BYTES, sum(sizes.values()) // (minPartitions or self.defaultMinPartitions)))
        splits = []
        for path, size in sizes.items():
            # As in Hadoop, the last split may be a tenth longer than the others.
            whole = os.path.splitext(path)[1] in _OPENERS
            starts = [start for start in range(goal, size, goal) if size - start > goal / 10 and not whole]
            splits += [(path, start, end) for start, end in pairwise([0, *starts, size])]
        lines = self.parallelize(splits, len(splits) or 1).flatMap(
            lambda split: chain.from_iterable(_lines(split[0], split[1], split[2], use_unicode))
        )
        if use_unicode and sum(sizes.values()) >= _ENGINE_BYTES and all(map(_PLAIN_PATH.fullmatch, sizes)):
            reader = cast("SparkContext", self).session().read
            lines._texts = Texts(lambda: reader.text([f"file:{path}" for path in sizes]).select("value"))
        return lines

    def binaryFiles(self, path: str, minPartitions: int | None = None) -> RDD:
        if _is_remote(path):
            stored = cast("SparkContext", self).session().read.format("binaryFile").load(path.split(","))
            return of_frame(stored.select("path", "content")).map(lambda row: (row[0], _unpacked(*row)))
        files = _files(path)
        names = self.parallelize(files, max(1, min(len(files), max(minPartitions or 0, self.defaultParallelism))))
        return names.map(lambda file: (f"file:{file}", _unpacked(file, Path(file).read_bytes())))

    def wholeTextFiles(self, path: str, minPartitions: int | None = None, use_unicode: bool = True) -> RDD:
        files = self.binaryFiles(path, minPartitions)
        return files.mapValues(lambda data: data.decode(errors="replace")) if use_unicode else files

    def binaryRecords(self, path: str, recordLength: int) -> RDD:
        contents = self.binaryFiles(path).values()
        return contents.flatMap(lambda data: (data[at : at + recordLength] for at in range(0, len(data), recordLength)))

    sequenceFile = sequence_files.read

    def pickleFile(self, name: str, minPartitions: int | None = None) -> RDD:
        frame = cast("SparkContext", self).session().read.parquet(*name.split(","))
        return of_frame(frame).mapPartitions(lambda rows: chunks.load_all(row[1] for row in rows))

    def runJob(
        self,
        rdd: RDD,
        partitionFunc: Callable[[Any], Iterable[Any]],
        partitions: Sequence[int] | None = None,
        allowLocal: bool = False,
    ) -> list[Any]:
        chosen = list(range(rdd.getNumPartitions()) if partitions is None else partitions)
        results = rdd.mapPartitionsWithIndex(
            lambda index, items: [list(partitionFunc(items)) if index in chosen else []]
        ).collect()
        return [item for index in chosen for item in results[index]]
