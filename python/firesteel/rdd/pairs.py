"""Transformations of key and value pairs. Keys follow Python's equality, and are partitioned as in PySpark."""

from __future__ import annotations

import bisect
import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from pyspark.rddsampler import RDDStratifiedSampler
from pyspark.resultiterable import ResultIterable

from firesteel.rdd import chunks
from firesteel.rdd.actions import Actions, Merge
from firesteel.rdd.lineage import Partitioner, portable_hash
from firesteel.rdd.spilling import Pairs, bytes_of, in_parts

if TYPE_CHECKING:
    from firesteel.rdd import RDD

Hash = Callable[[Any], int]

# How many pairs a worker holds before it sends them on.
_HELD_PAIRS = 1 << 19
_SAMPLES_PER_RANGE = 20
_ABSENT = object()


def _same(value: Any) -> Any:
    return value


def _route(partitioner: Partitioner, _index: int, pairs: Iterator[tuple[Any, Any]]) -> Iterator[tuple[int, bytes]]:
    count, place = partitioner.numPartitions, partitioner.partitionFunc
    plain = (int, str) if place is portable_hash else ()
    while held := list(islice(pairs, _HELD_PAIRS)):
        buckets: list[list[Any]] = [[] for _ in range(count)]
        for pair in held:
            key, _ = pair
            buckets[(hash(key) if type(key) in plain else place(key)) % count].append(pair)
        yield from ((target, data) for target, bucket in enumerate(buckets) for data in chunks.dump_all(bucket))


def _combine(create: Callable[[Any], Any], merge: Merge, pairs: Pairs) -> dict[Any, Any]:
    combined: dict[Any, Any] = {}
    get = combined.get
    for key, value in pairs:
        known = get(key, _ABSENT)
        combined[key] = create(value) if known is _ABSENT else merge(known, value)
    return combined


def _combine_in_parts(create: Callable[[Any], Any], merge: Merge, pairs: Iterator[tuple[Any, Any]]) -> Pairs:
    parts = iter(lambda: _combine(create, merge, islice(pairs, 8 * _HELD_PAIRS)), {})
    return chain.from_iterable(part.items() for part in parts)


def _group(pairs: Pairs) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _cogroup(sides: list[Pairs]) -> Pairs:
    groups = list(map(_group, sides))
    return ((key, tuple(ResultIterable(side.get(key, [])) for side in groups)) for key in dict.fromkeys(chain(*groups)))


def _join(keeps_left: bool, keeps_right: bool, sides: list[Pairs]) -> Pairs:
    left, right = map(_group, sides)
    unmatched = [None] if keeps_left else []
    matched = ((key, (a, b)) for key, values in left.items() for a in values for b in right.get(key, unmatched))
    rest = ((key, (None, b)) for key, values in right.items() if key not in left for b in values)
    return chain(matched, rest) if keeps_right else matched


class PairFunctions(Actions):
    def _default_partitions(self, *others: RDD) -> int:
        if self.ctx.getConf().contains("spark.default.parallelism"):
            return self.ctx.defaultParallelism
        partitioners = [rdd.partitioner for rdd in (self, *others)]
        if partitioners[0] and len(set(partitioners)) == 1:
            return partitioners[0].numPartitions
        return sum(rdd.getNumPartitions() for rdd in (self, *others))

    def _within_memory(self, merge: Callable[[list[Pairs]], Pairs]) -> Callable[[list[Pairs]], Pairs]:
        limit = bytes_of(self.ctx.getConf().get("spark.python.worker.memory") or "512m")
        return lambda sides: chain.from_iterable(map(merge, in_parts(limit, sides)))

    def _each_key(self, merge: Callable[[list[Pairs]], Pairs]) -> RDD:
        bounded = self._within_memory(merge)
        return self.mapPartitions(lambda pairs: bounded([pairs]), True)

    def keys(self) -> RDD:
        return self.mapPartitions(partial(map, itemgetter(0)))

    def values(self) -> RDD:
        return self.mapPartitions(partial(map, itemgetter(1)))

    def mapValues(self, f: Callable[[Any], Any]) -> RDD:
        return self.mapPartitions(lambda pairs: ((pair[0], f(pair[1])) for pair in pairs), True)

    def flatMapValues(self, f: Callable[[Any], Iterable[Any]]) -> RDD:
        return self.mapPartitions(lambda pairs: ((pair[0], value) for pair in pairs for value in f(pair[1])), True)

    def partitionBy(self, numPartitions: int | None, partitionFunc: Hash = portable_hash) -> RDD:
        partitioner = Partitioner(numPartitions or self._default_partitions(), partitionFunc)
        if self.partitioner == partitioner:
            return self  # type: ignore[return-value]
        shuffled = self._exchange(partitioner.numPartitions, partial(_route, partitioner))
        shuffled.partitioner = partitioner
        return shuffled

    def combineByKey(
        self,
        createCombiner: Callable[[Any], Any],
        mergeValue: Merge,
        mergeCombiners: Merge,
        numPartitions: int | None = None,
        partitionFunc: Hash = portable_hash,
    ) -> RDD:
        local = self.mapPartitions(partial(_combine_in_parts, createCombiner, mergeValue), True)
        shuffled = local.partitionBy(numPartitions, partitionFunc)
        return shuffled._each_key(lambda sides: _combine(_same, mergeCombiners, sides[0]).items())

    def reduceByKey(self, func: Merge, numPartitions: int | None = None, partitionFunc: Hash = portable_hash) -> RDD:
        return self.combineByKey(_same, func, func, numPartitions, partitionFunc)

    def aggregateByKey(
        self,
        zeroValue: Any,
        seqFunc: Merge,
        combFunc: Merge,
        numPartitions: int | None = None,
        partitionFunc: Hash = portable_hash,
    ) -> RDD:
        def create(value: Any) -> Any:
            return seqFunc(copy.deepcopy(zeroValue), value)

        return self.combineByKey(create, seqFunc, combFunc, numPartitions, partitionFunc)

    def foldByKey(
        self, zeroValue: Any, func: Merge, numPartitions: int | None = None, partitionFunc: Hash = portable_hash
    ) -> RDD:
        return self.aggregateByKey(zeroValue, func, func, numPartitions, partitionFunc)

    def groupByKey(self, numPartitions: int | None = None, partitionFunc: Hash = portable_hash) -> RDD:
        shuffled = self.partitionBy(numPartitions, partitionFunc)
        return shuffled._each_key(lambda sides: _group(sides[0]).items()).mapValues(ResultIterable)

    def groupBy(
        self, f: Callable[[Any], Any], numPartitions: int | None = None, partitionFunc: Hash = portable_hash
    ) -> RDD:
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def distinct(self, numPartitions: int | None = None) -> RDD:
        return self.map(lambda element: (element, None)).reduceByKey(lambda first, _: first, numPartitions).keys()

    def countApproxDistinct(self, relativeSD: float = 0.05) -> int:
        return self.distinct().count()

    def _by_key(self, others: Iterable[RDD], numPartitions: int | None, merge: Callable[[list[Pairs]], Pairs]) -> RDD:
        """Sides that are partitioned alike already are not shuffled by key again."""
        count = numPartitions or self._default_partitions(*others)
        sides = [rdd.partitionBy(count) for rdd in (self, *others)]
        bounded = self._within_memory(merge)
        combined = self._side_by_side(sides, count, lambda _, pairs: bounded(pairs))
        combined.partitioner = sides[0].partitioner
        return combined

    def cogroup(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, _cogroup)

    def groupWith(self, *others: RDD) -> RDD:
        return self._by_key(others, None, _cogroup)

    def join(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(_join, False, False))

    def leftOuterJoin(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(_join, True, False))

    def rightOuterJoin(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(_join, False, True))

    def fullOuterJoin(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(_join, True, True))

    def subtractByKey(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self.cogroup(other, numPartitions).flatMapValues(lambda sides: () if sides[1] else sides[0])

    def subtract(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return (
            self.map(lambda item: (item, None))
            .subtractByKey(other.map(lambda item: (item, None)), numPartitions)
            .keys()
        )

    def intersection(self, other: RDD) -> RDD:
        both = self.map(lambda item: (item, None)).cogroup(other.map(lambda item: (item, None)))
        return both.filter(lambda pair: all(pair[1])).keys()

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: int | None = None,
        partitionFunc: Hash = portable_hash,
        ascending: bool = True,
        keyfunc: Callable[[Any], Any] = _same,
    ) -> RDD:
        shuffled = self.partitionBy(numPartitions, partitionFunc)
        return shuffled.mapPartitions(
            lambda pairs: sorted(pairs, key=lambda pair: keyfunc(pair[0]), reverse=not ascending), True
        )

    def sortByKey(
        self, ascending: bool = True, numPartitions: int | None = None, keyfunc: Callable[[Any], Any] = _same
    ) -> RDD:
        count = numPartitions or self._default_partitions()
        fraction = min(1.0, count * _SAMPLES_PER_RANGE / max(self.count(), 1)) if count > 1 else 0
        keys = sorted(map(keyfunc, self.sample(False, fraction, 1).keys().collect())) if fraction else []
        limits = [keys[len(keys) * index // count] for index in range(1, count) if keys]

        def place(key: Any) -> int:
            index = bisect.bisect_left(limits, keyfunc(key))
            return index if ascending else count - 1 - index

        return self.repartitionAndSortWithinPartitions(count, place, ascending, keyfunc)

    def sortBy(self, keyfunc: Callable[[Any], Any], ascending: bool = True, numPartitions: int | None = None) -> RDD:
        return self.keyBy(keyfunc).sortByKey(ascending, numPartitions).values()

    def sampleByKey(self, withReplacement: bool, fractions: Mapping[Any, float], seed: int | None = None) -> RDD:
        return self.mapPartitionsWithIndex(RDDStratifiedSampler(withReplacement, dict(fractions), seed).func, True)

    def collectAsMap(self) -> dict[Any, Any]:
        return dict(self.collect())

    def reduceByKeyLocally(self, func: Merge) -> dict[Any, Any]:
        return _combine(_same, func, self.mapPartitions(partial(_combine_in_parts, _same, func)).collect())

    def countByKey(self) -> dict[Any, int]:
        return self.keys().countByValue()

    def lookup(self, key: Any) -> list[Any]:
        return self.filter(lambda pair: pair[0] == key).values().collect()
