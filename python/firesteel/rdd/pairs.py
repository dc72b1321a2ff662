"""Transformations of key and value pairs. Keys follow Python's equality, and are partitioned as in PySpark."""

from __future__ import annotations

import bisect
import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import accumulate, chain, islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from pyspark.rddsampler import RDDStratifiedSampler

from firesteel.rdd import idioms, shuffle, spilling
from firesteel.rdd.actions import Actions
from firesteel.rdd.narrow import with_ones
from firesteel.rdd.shuffle import Filler, Merge, Partitioner, portable_hash
from firesteel.rdd.spilling import Pairs

if TYPE_CHECKING:
    from firesteel.rdd import RDD

Hash = Callable[[Any], int]

_SAMPLES_PER_RANGE = 20


def _same(value: Any) -> Any:
    return value


def _sample(room: int, keys: Iterable[Any]) -> list[tuple[Any, int]]:
    """Evenly spaced keys, each with the number of keys that it stands for. The spacing doubles as more come."""
    kept: list[Any] = []
    remaining, stride = iter(keys), 1
    while True:
        kept += islice(remaining, stride - 1, stride * (2 * room - len(kept)), stride)
        if len(kept) < 2 * room:
            return [(key, stride) for key in kept]
        kept, stride = kept[1::2], 2 * stride


def _limits(ranges: int, samples: list[tuple[Any, int]]) -> list[Any]:
    """The greatest key of each range but the last."""
    samples.sort(key=itemgetter(0))
    ends = list(accumulate(weight for _, weight in samples))
    return [samples[bisect.bisect_left(ends, ends[-1] * index / ranges)][0] for index in range(1, ranges) if ends]


class PairFunctions(Actions):
    def _default_partitions(self, *others: RDD) -> int:
        if self.ctx.getConf().contains("spark.default.parallelism"):
            return self.ctx.defaultParallelism
        partitioners = [rdd.partitioner for rdd in (self, *others)]
        if partitioners[0] and len(set(partitioners)) == 1:
            return partitioners[0].numPartitions
        return sum(rdd.getNumPartitions() for rdd in (self, *others))

    def _worker_bytes(self) -> int:
        return spilling.bytes_of(self.ctx.getConf().get("spark.python.worker.memory") or "512m")

    def _each_key(self, merge: Callable[[list[Pairs]], Pairs]) -> RDD:
        limit = self._worker_bytes()
        return self._elementwise(lambda pairs: shuffle.within_memory(limit, merge, [pairs]), True)

    def _combined_locally(self, fill: Filler) -> RDD:
        tables = partial(shuffle.combined, self._worker_bytes(), fill)
        return self._elementwise(lambda elements: chain.from_iterable(map(dict.items, tables(elements))))

    def _combined(self, partitioner: Partitioner, before: Filler, after: Filler) -> RDD:
        """`before` takes this RDD's elements, and `after` the pairs that it has made of them in all partitions."""
        shuffled = self._exchange(
            partitioner.numPartitions, partial(shuffle.route_combined, partitioner, self._worker_bytes(), before)
        )
        shuffled.partitioner = partitioner
        return shuffled._each_key(partial(shuffle.merged, after))

    def _partitioner(self, count: int | None, place: Hash = portable_hash) -> Partitioner:
        return Partitioner(count or self._default_partitions(), place)

    def keys(self) -> RDD:
        return self._elementwise(partial(map, itemgetter(0)))

    def values(self) -> RDD:
        return self._elementwise(partial(map, itemgetter(1)))

    def mapValues(self, f: Callable[[Any], Any]) -> RDD:
        return self._elementwise(lambda pairs: ((pair[0], f(pair[1])) for pair in pairs), True)

    def flatMapValues(self, f: Callable[[Any], Iterable[Any]]) -> RDD:
        return self._elementwise(lambda pairs: ((pair[0], value) for pair in pairs for value in f(pair[1])), True)

    def partitionBy(self, numPartitions: int | None, partitionFunc: Hash = portable_hash) -> RDD:
        partitioner = self._partitioner(numPartitions, partitionFunc)
        if self.partitioner == partitioner:
            return self  # type: ignore[return-value]
        shuffled = self._exchange(partitioner.numPartitions, partial(shuffle.route_pairs, partitioner))
        shuffled.partitioner = partitioner
        return shuffled

    def combineByKey(
        self,
        createCombiner: Callable[[Any], Any] | None,
        mergeValue: Merge,
        mergeCombiners: Merge,
        numPartitions: int | None = None,
        partitionFunc: Hash = portable_hash,
    ) -> RDD:
        partitioner = self._partitioner(numPartitions, partitionFunc)
        before, after = shuffle.filler(createCombiner, mergeValue), shuffle.filler(None, mergeCombiners)
        if self.partitioner == partitioner:
            return self._each_key(partial(shuffle.merged, before))
        return self._combined(partitioner, before, after)

    def reduceByKey(self, func: Merge, numPartitions: int | None = None, partitionFunc: Hash = portable_hash) -> RDD:
        keys = self._source
        if self._step is with_ones and idioms.adds(func) and not self.is_cached and isinstance(keys, PairFunctions):
            partitioner, add = self._partitioner(numPartitions, partitionFunc), shuffle.filler(None, func)
            if counted := keys._counted():
                return counted.partitionBy(partitioner.numPartitions, partitionFunc)._each_key(
                    partial(shuffle.merged, add)
                )
            return keys._combined(partitioner, shuffle.count_keys, add)
        return self.combineByKey(None, func, func, numPartitions, partitionFunc)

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
        return shuffled._each_key(shuffle.group)

    def groupBy(
        self, f: Callable[[Any], Any], numPartitions: int | None = None, partitionFunc: Hash = portable_hash
    ) -> RDD:
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def distinct(self, numPartitions: int | None = None) -> RDD:
        if counted := self._counted():
            return counted.partitionBy(numPartitions)._each_key(partial(shuffle.merged, shuffle.note_first)).keys()
        return self._combined(self._partitioner(numPartitions), shuffle.note_keys, shuffle.note_first).keys()

    def countApproxDistinct(self, relativeSD: float = 0.05) -> int:
        return self.distinct().count()

    def _by_key(self, others: Iterable[RDD], numPartitions: int | None, merge: Callable[[list[Pairs]], Pairs]) -> RDD:
        """Sides that are partitioned alike already are not shuffled by key again."""
        count = numPartitions or self._default_partitions(*others)
        sides = [rdd.partitionBy(count) for rdd in (self, *others)]
        bounded = partial(shuffle.within_memory, self._worker_bytes(), merge)
        combined = self._side_by_side(sides, count, lambda _, pairs: bounded(pairs))
        combined.partitioner = sides[0].partitioner
        return combined

    def cogroup(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, shuffle.cogroup)

    def groupWith(self, *others: RDD) -> RDD:
        return self._by_key(others, None, shuffle.cogroup)

    def join(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(shuffle.join, False, False))

    def leftOuterJoin(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(shuffle.join, True, False))

    def rightOuterJoin(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(shuffle.join, False, True))

    def fullOuterJoin(self, other: RDD, numPartitions: int | None = None) -> RDD:
        return self._by_key([other], numPartitions, partial(shuffle.join, True, True))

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
        key = itemgetter(0) if keyfunc is _same else lambda pair: keyfunc(pair[0])
        return shuffled._elementwise(partial(spilling.sort, self._worker_bytes(), key, not ascending), True)

    def sortByKey(
        self, ascending: bool = True, numPartitions: int | None = None, keyfunc: Callable[[Any], Any] = _same
    ) -> RDD:
        count = numPartitions or self._default_partitions()
        room = _SAMPLES_PER_RANGE * (1 + count // self.getNumPartitions())
        samples = self.keys()._elementwise(partial(_sample, room)).collect() if count > 1 else []
        limits = _limits(count, [(keyfunc(key), weight) for key, weight in samples])

        def place(key: Any) -> int:
            index = bisect.bisect_left(limits, keyfunc(key))
            return index if ascending else count - 1 - index

        quickest = partial(bisect.bisect_left, limits) if ascending and keyfunc is _same else place
        return self.repartitionAndSortWithinPartitions(count, quickest, ascending, keyfunc)

    def sortBy(self, keyfunc: Callable[[Any], Any], ascending: bool = True, numPartitions: int | None = None) -> RDD:
        return self.keyBy(keyfunc).sortByKey(ascending, numPartitions).values()

    def sampleByKey(self, withReplacement: bool, fractions: Mapping[Any, float], seed: int | None = None) -> RDD:
        return self.mapPartitionsWithIndex(RDDStratifiedSampler(withReplacement, dict(fractions), seed).func, True)

    def collectAsMap(self) -> dict[Any, Any]:
        return dict(self.collect())

    def reduceByKeyLocally(self, func: Merge) -> dict[Any, Any]:
        fill = shuffle.filler(None, func)
        return dict(shuffle.merged(fill, [self._combined_locally(fill).collect()]))

    def countByKey(self) -> dict[Any, int]:
        return self.keys().countByValue()

    def lookup(self, key: Any) -> list[Any]:
        return self.filter(lambda pair: pair[0] == key).values().collect()
