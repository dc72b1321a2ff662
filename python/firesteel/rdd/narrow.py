"""Transformations that need no keys."""

from __future__ import annotations

import random
import shlex
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, chain, count, islice, pairwise, product, repeat
from typing import TYPE_CHECKING, Any

from pyspark.rddsampler import RDDRangeSampler, RDDSampler

from firesteel import barrier
from firesteel.rdd import chunks, idioms
from firesteel.rdd.lineage import Lineage, routed

if TYPE_CHECKING:
    from firesteel.rdd import RDD

_DEALT_TOGETHER = 10


def each(f: Callable[[Any], Any], elements: Iterable[Any]) -> Iterator[Any]:
    """`map`, but the function's own StopIteration is not taken for the end of the data."""
    ended = []

    def note_end() -> Iterator[Any]:
        ended.append(True)
        yield from ()

    def check_end() -> Iterator[Any]:
        if not ended:
            raise RuntimeError("[STOP_ITERATION_OCCURRED] The function raised StopIteration.")
        yield from ()

    return chain(map(f, chain(elements, note_end())), check_end())


def with_ones(_index: int, keys: Iterable[Any]) -> Iterator[Any]:
    return zip(keys, repeat(1))


def _pipe(command: str, env: dict[str, str] | None, check: bool, elements: Iterable[Any]) -> Iterator[str]:
    process = subprocess.Popen(shlex.split(command), env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    lines = [str(element).rstrip("\n") + "\n" for element in elements]
    assert process.stdin and process.stdout

    def feed(sink: Any) -> None:
        with sink:
            sink.writelines(lines)

    threading.Thread(target=feed, args=[process.stdin], daemon=True).start()
    yield from (line.rstrip("\n") for line in process.stdout)
    if process.wait() and check:
        raise RuntimeError(f"[PIPE_FUNCTION_EXITED] `{command}` exited with {process.returncode}.")


def _zip_evenly(_index: int, sides: list[Iterator[Any]]) -> Iterator[Any]:
    return zip(*sides, strict=True)


class RDDBarrier:
    __module__ = "pyspark.core.rdd"

    def __init__(self, rdd: Lineage) -> None:
        self.rdd = rdd

    def mapPartitions(self, f: Callable[[Any], Iterable[Any]], preservesPartitioning: bool = False) -> RDD:
        return self.mapPartitionsWithIndex(lambda _, elements: f(elements), preservesPartitioning)

    def mapPartitionsWithIndex(self, f: chunks.Step, preservesPartitioning: bool = False) -> RDD:
        rdd, apart, tasks = self.rdd, self.rdd._without_lanes(), self.rdd.getNumPartitions()

        def source() -> Any:
            # An exchange runs all partitions at once, however few of them the job goes on to read.
            return routed(apart.mapPartitionsWithIndex(barrier.together(rdd.ctx, tasks, f))._chunk_frame(), tasks)

        partitioner = rdd.partitioner if preservesPartitioning else None
        return rdd._derive(source, chunks.read, tasks, partitioner)._as("BarrierRDD", rdd)


class Narrow(Lineage):
    def map(self, f: Callable[[Any], Any], preservesPartitioning: bool = False) -> RDD:
        if idioms.pairs_with_one(f):
            return self._derive(self, with_ones, self._partitions, self.partitioner if preservesPartitioning else None)
        return self._elementwise(partial(each, f), preservesPartitioning)

    def flatMap(self, f: Callable[[Any], Iterable[Any]], preservesPartitioning: bool = False) -> RDD:
        mapped = self._elementwise(lambda items: chain.from_iterable(each(f, items)), preservesPartitioning)
        if self._texts and ((separator := idioms.separator_of(f)) or idioms.splits_at_white_space(f)):
            mapped._texts = self._texts.split(separator)
        return mapped

    def filter(self, f: Callable[[Any], Any]) -> RDD:
        return self._elementwise(lambda elements: (element for element in elements if f(element)), True)

    def mapPartitionsWithSplit(self, f: chunks.Step, preservesPartitioning: bool = False) -> RDD:
        return self.mapPartitionsWithIndex(f, preservesPartitioning)

    def barrier(self) -> RDDBarrier:
        return RDDBarrier(self)

    def glom(self) -> RDD:
        return self.mapPartitions(lambda elements: [list(elements)])

    def keyBy(self, f: Callable[[Any], Any]) -> RDD:
        return self.map(lambda element: (f(element), element))

    def pipe(self, command: str, env: dict[str, str] | None = None, checkCode: bool = False) -> RDD:
        return self.mapPartitions(lambda elements: _pipe(command, env, checkCode, elements))

    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> RDD:
        if fraction < 0:
            raise ValueError("A fraction cannot be negative.")
        return self.mapPartitionsWithIndex(RDDSampler(withReplacement, fraction, seed).func, True)

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> list[RDD]:
        if min(weights) < 0 or sum(weights) <= 0:
            raise ValueError("Weights cannot be negative, or all zero.")
        seed = random.getrandbits(32) if seed is None else seed
        bounds = pairwise(accumulate((weight / sum(weights) for weight in weights), initial=0.0))
        return [self.mapPartitionsWithIndex(RDDRangeSampler(low, high, seed).func, True) for low, high in bounds]

    def union(self, other: RDD) -> RDD:
        return self._union([self, other])

    __add__ = union

    def _union(self, rdds: Sequence[Lineage]) -> RDD:
        partitioner = rdds[0].partitioner
        if partitioner and all(rdd.partitioner == partitioner for rdd in rdds):
            merged = self._side_by_side(rdds, partitioner.numPartitions, lambda _, sides: chain(*sides))
            merged.partitioner = partitioner
            return merged
        starts = list(accumulate((rdd.getNumPartitions() for rdd in rdds), initial=0))

        def source() -> Any:
            sides = zip(rdds, starts, strict=False)
            shifted = (rdd._chunk_frame().selectExpr(f"target + {start} AS target", "data") for rdd, start in sides)
            return reduce(lambda a, b: a.union(b), shifted)

        own = ((rdd._lanes or range(rdd.getNumPartitions() + 1))[1:] for rdd in rdds)
        ends = (start + end for start, lanes in zip(starts, own, strict=False) for end in lanes)
        shared = [0, *ends] if any(rdd._lanes for rdd in rdds) else None
        return self._derive(source, chunks.read, starts[-1])._in_lanes(shared)._as("UnionRDD", *rdds)

    def cartesian(self, other: RDD) -> RDD:
        rows, columns = self.getNumPartitions(), other.getNumPartitions()
        targets = [
            f"explode(sequence(target * {columns}, target * {columns} + {columns - 1}))",
            f"explode(sequence(target, target + {(rows - 1) * columns}, {columns}))",
        ]
        return self._side_by_side([self, other], rows * columns, lambda _, sides: product(*sides), targets)

    def zip(self, other: RDD) -> RDD:
        if self.getNumPartitions() != other.getNumPartitions():
            raise ValueError("Can only zip with an RDD that has the same number of partitions.")
        return self._side_by_side([self, other], self.getNumPartitions(), _zip_evenly)

    def zipWithIndex(self) -> RDD:
        starts = list(accumulate(self.mapPartitions(lambda elements: [sum(1 for _ in elements)]).collect(), initial=0))
        return self.mapPartitionsWithIndex(lambda index, elements: zip(elements, count(starts[index])))

    def zipWithUniqueId(self) -> RDD:
        stride = self.getNumPartitions()
        return self.mapPartitionsWithIndex(lambda index, elements: zip(elements, count(index, stride)))

    def repartition(self, numPartitions: int) -> RDD:
        return self.coalesce(numPartitions, shuffle=True)

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> RDD:
        if numPartitions < 1:
            raise ValueError("The number of partitions must be positive.")
        if not shuffle:
            before = self.getNumPartitions()
            after = min(before, numPartitions)
            target = f"int(((target + 1L) * {after} - 1) div {before})"
            return self._side_by_side([self], after, lambda _, sides: sides[0], [target])

        def deal(index: int, elements: Iterator[Any]) -> Iterator[tuple[int, bytes]]:
            for turn in count(index + 1):
                hand = list(islice(elements, min(_DEALT_TOGETHER << (turn - index) // numPartitions, 4096)))
                if not hand:
                    return
                yield turn % numPartitions, chunks.dump(hand)

        return self._exchange(numPartitions, deal)
