"""What an RDD is: a source, the steps after it, and how both become DataFrames."""

from __future__ import annotations

import itertools
import sys
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, cast

from pyspark import StorageLevel, cloudpickle

from firesteel import jobs
from firesteel.rdd import chunks, lanes
from firesteel.rdd.chunks import Step
from firesteel.rdd.lanes import Lanes
from firesteel.rdd.shuffle import Partitioner
from firesteel.rdd.words import Texts

if TYPE_CHECKING:
    from firesteel.context import SparkContext
    from firesteel.rdd import RDD

_CHUNK_ROWS = "target int, data binary"
_NOT_KEPT = StorageLevel(False, False, False, False)
# Our own evaluation types. The engine starts no task of the second kind for an empty partition.
_STAGE, _ELEMENTWISE_STAGE = 0, 1
_ids = itertools.count()
# Kept frames whose RDDs are gone. A finalizer may run in the middle of a call, so it must not make one.
_unreachable: list[Any] = []


def relation_frame(session: Any, fill: Callable[[Any], None]) -> Any:
    """A DataFrame of the relation that `fill` writes."""
    from pyspark.sql.connect import dataframe, plan

    class Written(plan.LogicalPlan):
        def plan(self, session: Any) -> Any:
            relation = self._create_proto_relation()
            fill(relation)
            return relation

    return dataframe.DataFrame(Written(None), session)


def routed(frame: Any, count: int, shared: Lanes = None) -> Any:
    """Each row in the partition that its `target` names, or in that one's lane, in the order that the rows had."""
    tasks = len(shared) - 1 if shared else count
    place = f"int(bigint(target) * {tasks} div {count})" if shared else "target"

    def fill(relation: Any) -> None:
        exchange = relation.repartition_by_expression
        exchange.input.CopyFrom(frame._plan.plan(frame._session.client))
        exchange.num_partitions = tasks
        exchange.partition_exprs.add().expression_string.expression = f"direct_shuffle_partition_id({place})"

    dealt = relation_frame(frame._session, fill)
    return dealt.sortWithinPartitions("target") if shared else dealt


class Lineage:
    def __init__(
        self,
        context: SparkContext,
        source: Lineage | Callable[[], Any],
        step: Step,
        partitions: int | Callable[[], int],
        partitioner: Partitioner | None = None,
    ) -> None:
        """`step` takes the elements of a source that is an RDD, or else the Arrow batches of its frame."""
        self.ctx = self.context = context
        self.partitioner = partitioner
        self.is_cached = self.is_checkpointed = False
        self._source, self._step, self._partitions = source, step, partitions
        self._lanes: Lanes = source._lanes if isinstance(source, Lineage) else None
        self._id = next(_ids)
        self._name: str | None = None
        self._level = _NOT_KEPT
        self._chunks: Any = None
        self._input: Any = None
        self._kind = "PythonRDD"
        # Whether the step is sure to make nothing of an empty partition, and to have no effect there.
        self._skips_empty = True
        # The RDDs that its source reads.
        self._parents: Sequence[Lineage] = ()
        self._checkpoint: str | None = None
        # Where the engine can count the elements by itself.
        self._count: Callable[[], int] | None = None
        # Where it can count each different element.
        self._texts: Texts | None = None

    def _as(self, kind: str, *parents: Lineage) -> RDD:
        self._kind, self._parents = kind, parents
        return cast("RDD", self)

    def _derive(self, source: Any, step: Step, partitions: Any, partitioner: Partitioner | None = None) -> RDD:
        return cast("RDD", type(self)(self.ctx, source, step, partitions, partitioner))

    def _in_lanes(self, shared: Lanes) -> RDD:
        self._lanes = shared
        return cast("RDD", self)

    def _without_lanes(self) -> Lineage:
        """With a task for each partition."""
        count = self.getNumPartitions()
        return self._derive(lambda: routed(self._chunk_frame(), count), chunks.read, count) if self._lanes else self

    def _counted(self) -> RDD | None:
        """Pairs of an element and a part of its count, if the engine can make them. Kept elements are read instead."""
        rdd: Any = self
        while isinstance(rdd, Lineage) and not (rdd.is_cached or rdd.is_checkpointed):
            rdd = rdd._source
        if self._texts is None or isinstance(rdd, Lineage):
            return None
        return self._derive(self._texts.counted, self._texts.read, self._partitions)._as("SQLExecutionRDD", self)

    def _stage(self, last: Step, schema: Any = _CHUNK_ROWS) -> Any:
        """A frame of the batches that `last` makes of each partition's elements."""
        if self._lanes and schema is not _CHUNK_ROWS:
            return self._without_lanes()._stage(last, schema)
        steps, rdd, skips_empty = [last], self, True
        while isinstance(rdd._source, Lineage) and not rdd.is_cached:
            steps.append(rdd._step)
            skips_empty &= rdd._skips_empty
            rdd = rdd._source
        steps.append(chunks.read if rdd.is_cached else rdd._step)
        if not rdd.is_cached and rdd._input is None:
            rdd._input = rdd._source()  # type: ignore[operator]
        frame = rdd._chunk_frame() if rdd.is_cached else rdd._input
        command = cloudpickle.dumps(partial(chunks.run, steps[::-1], uuid.uuid4().hex, jobs.local_properties()))
        if self._lanes:
            command = cloudpickle.dumps(partial(lanes.run, command, self._lanes, skips_empty))

        def fill(relation: Any) -> None:
            from pyspark.sql.connect.types import pyspark_types_to_proto_types

            relation.map_partitions.input.CopyFrom(frame._plan.plan(frame._session.client))
            relation.map_partitions.func.function_name = "RDD"
            relation.map_partitions.func.deterministic = True
            function = relation.map_partitions.func.python_udf
            function.command, function.python_ver = command, "{}.{}".format(*sys.version_info)
            function.eval_type = _ELEMENTWISE_STAGE if skips_empty else _STAGE
            if isinstance(schema, str):
                function.output_type.unparsed.data_type_string = schema
            else:
                function.output_type.CopyFrom(pyspark_types_to_proto_types(schema))

        while _unreachable:
            kept = _unreachable.pop()
            if not kept._session.is_stopped:
                kept.unpersist()
        return relation_frame(frame._session, fill)

    def _chunk_frame(self) -> Any:
        """The elements as chunks, each with its own partition as its target."""
        if self._chunks is not None:
            return self._chunks
        if self._step is chunks.read and not isinstance(self._source, Lineage) and not self.is_cached:
            self._input = self._source() if self._input is None else self._input
            return self._input
        cached, self.is_cached = self.is_cached, False
        try:
            frame = self._stage(chunks.write_in_place)
        finally:
            self.is_cached = cached
        if cached:
            self._chunks = self._keep(frame, self._level)
        return frame

    def _keep(self, frame: Any, level: StorageLevel) -> Any:
        weakref.finalize(self, _unreachable.append, frame).atexit = False
        return frame.persist(level)

    def _exchange(self, count: int, route: Callable[[int, Any], Iterable[tuple[int, bytes]]]) -> RDD:
        """`route` gives each chunk with its target. The result is kept, so a later job does not shuffle again."""

        def source() -> Any:
            frame = self._stage(lambda index, elements: chunks.to_batches(route(index, elements)))
            return result._keep(routed(frame, count, shared), StorageLevel.MEMORY_AND_DISK_DESER)

        shared = lanes.lanes_for(count, self.ctx.engine)
        result = self._derive(source, chunks.read, count)._in_lanes(shared)._as("ShuffledRDD", self)
        return result

    def _side_by_side(self, rdds: Sequence[Lineage], count: int, step: Step, targets: Sequence[str] = ()) -> RDD:
        """`step` takes an iterator for each RDD, over the chunks that their target or its SQL sends here."""

        def source() -> Any:
            sides = enumerate(zip(rdds, targets or ["target"] * len(rdds), strict=True))
            frames = (
                rdd._chunk_frame().selectExpr(f"{target} AS target", "data", str(side)) for side, (rdd, target) in sides
            )
            return routed(reduce(lambda a, b: a.union(b), frames), count, shared)

        width, shared = len(rdds), lanes.lanes_for(count, self.ctx.engine)
        together = self._derive(source, lambda index, batches: step(index, chunks.read_sides(width, batches)), count)
        return together._in_lanes(shared)._as("ZippedPartitionsRDD", *rdds)

    def mapPartitionsWithIndex(self, f: Step, preservesPartitioning: bool = False) -> RDD:
        mapped = self._derive(self, f, self._partitions, self.partitioner if preservesPartitioning else None)
        mapped._skips_empty = False
        return mapped

    def _elementwise(self, f: Callable[[Any], Iterable[Any]], preservesPartitioning: bool = False) -> RDD:
        """`mapPartitions`, for a function that need not be called for an empty partition."""
        mapped = self.mapPartitions(f, preservesPartitioning)
        mapped._skips_empty = True
        return mapped

    def mapPartitions(self, f: Callable[[Any], Iterable[Any]], preservesPartitioning: bool = False) -> RDD:
        return self.mapPartitionsWithIndex(lambda _, elements: f(elements), preservesPartitioning)

    def collect(self) -> list[Any]:
        return list(chunks.load_all(self._chunk_frame()._to_table()[0].column(1).to_pylist()))

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[Any]:
        return chunks.load_all(row[1] for row in self._chunk_frame().toLocalIterator())

    def getNumPartitions(self) -> int:
        return self._partitions() if callable(self._partitions) else self._partitions

    def persist(self, storageLevel: StorageLevel = StorageLevel.MEMORY_ONLY) -> RDD:
        if self.is_cached and repr(storageLevel) != repr(self._level):
            raise RuntimeError("[UNSUPPORTED_OPERATION] An RDD's storage level cannot change. Unpersist it first.")
        self.is_cached, self._level = True, storageLevel
        return cast("RDD", self)

    def cache(self) -> RDD:
        return self.persist()

    def unpersist(self, blocking: bool = False) -> RDD:
        if self._chunks is not None:
            self._chunks.unpersist()
        self.is_cached, self._level, self._chunks = False, _NOT_KEPT, None
        return cast("RDD", self)

    def getStorageLevel(self) -> StorageLevel:
        return self._level

    def localCheckpoint(self) -> None:
        """Computes the RDD now, and forgets how."""
        self.getNumPartitions()
        self._replace_lineage(self._chunk_frame().localCheckpoint())

    def checkpoint(self) -> None:
        self.getNumPartitions()
        self._replace_lineage(self._chunk_frame().checkpoint())
        self._checkpoint = self.ctx.getCheckpointDir()

    def getCheckpointFile(self) -> str | None:
        return self._checkpoint

    def cleanShuffleDependencies(self, blocking: bool = False) -> None:
        """A shuffle's output goes by itself, once no RDD can reach it."""

    def collectWithJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> list[Any]:
        self.ctx.setJobGroup(groupId, description)
        return self.collect()

    def getResourceProfile(self) -> None:
        """No RDD has one."""

    def _replace_lineage(self, frame: Any) -> None:
        self._source, self._step, self._input = lambda: frame, chunks.read, frame
        self.is_checkpointed, self._count, self._texts = True, None, None
        self._as("CheckpointRDD")

    def isCheckpointed(self) -> bool:
        return self.is_checkpointed

    def isLocallyCheckpointed(self) -> bool:
        return self.is_checkpointed and self._checkpoint is None

    def id(self) -> int:
        return self._id

    def name(self) -> str | None:
        return self._name

    def setName(self, name: str) -> RDD:
        self._name = name
        return cast("RDD", self)

    def toDebugString(self) -> bytes:
        """An RDD that is reached twice shows its parents only once."""
        lines, seen = [], set()
        pending: list[tuple[Lineage, int, str | None]] = [(self, 0, "")]
        while pending:
            rdd, depth, mark = pending.pop()
            start = " | " if mark is None else f"{mark}({rdd.getNumPartitions()})"
            lines.append(f"{'   ' * depth}{start} {rdd!r}")
            if rdd._id not in seen:
                seen.add(rdd._id)
                pending += [(parent, depth + 1, "+-") for parent in reversed(rdd._parents)]
                pending += [(rdd._source, depth, None)] if isinstance(rdd._source, Lineage) else []
        return "\n".join(lines).encode()

    def __repr__(self) -> str:
        return f"{self._name + ' ' if self._name else ''}{self._kind}[{self._id}]"

    def __reduce__(self) -> Any:
        raise RuntimeError("[RDD_TRANSFORM_ONLY_VALID_ON_DRIVER] A function that runs on an RDD cannot use an RDD.")
