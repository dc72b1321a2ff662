"""Actions: each reduces every partition to little in a worker, and the driver merges what is left."""

from __future__ import annotations

import bisect
import copy
import functools
import heapq
import math
import operator
import random
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from pyspark.statcounter import StatCounter

from firesteel.rdd import chunks, shuffle
from firesteel.rdd.narrow import Narrow, each
from firesteel.rdd.shuffle import Merge

Key = Callable[[Any], Any] | None

_MOST_SAMPLED = sys.maxsize - int(10 * math.sqrt(sys.maxsize))


def _reduced(f: Merge, elements: Iterator[Any]) -> list[Any]:
    return [functools.reduce(f, elements, first) for first in islice(elements, 1)]


def _length(elements: Iterable[Any]) -> list[int]:
    return [count for count, _ in deque(enumerate(elements, 1), maxlen=1)]


def _exhaust(elements: Iterable[Any]) -> list[Any]:
    return list(deque(elements, maxlen=0))


def _ample_fraction(wanted: int, total: int, with_replacement: bool) -> float:
    """A sample of this fraction falls short about once in ten thousand draws."""
    share = wanted / total
    if with_replacement:
        return share + (9 if wanted < 12 else 5) * math.sqrt(share / total)
    slack = -math.log(0.00005) / total
    return min(1.0, share + slack + math.sqrt(slack * slack + 2 * slack * share))


class BoundedFloat(float):
    """An estimate with its bounds. Ours are exact."""

    confidence: float
    low: float
    high: float

    def __new__(cls, mean: float, confidence: float, low: float, high: float) -> BoundedFloat:
        estimate = super().__new__(cls, mean)
        estimate.confidence, estimate.low, estimate.high = confidence, low, high
        return estimate


class Actions(Narrow):
    def _of_partitions(self, summarize: Callable[[Any], Any]) -> list[Any]:
        return self.mapPartitionsWithIndex(lambda _, elements: [summarize(elements)]).collect()

    def foreach(self, f: Callable[[Any], Any]) -> None:
        self._elementwise(lambda elements: _exhaust(each(f, elements))).collect()

    def foreachPartition(self, f: Callable[[Any], Any]) -> None:
        self.mapPartitions(
            lambda elements: _exhaust(done if isinstance(done := f(elements), Iterable) else ())
        ).collect()

    def reduce(self, f: Merge) -> Any:
        partial = self._elementwise(functools.partial(_reduced, f)).collect()
        if not partial:
            raise ValueError("Can not reduce() empty RDD")
        return functools.reduce(f, partial)

    def aggregate(self, zeroValue: Any, seqOp: Merge, combOp: Merge) -> Any:
        partial = self._of_partitions(lambda elements: functools.reduce(seqOp, elements, zeroValue))
        return functools.reduce(combOp, partial, copy.deepcopy(zeroValue))

    def fold(self, zeroValue: Any, op: Merge) -> Any:
        return self.aggregate(zeroValue, op, op)

    def treeReduce(self, f: Merge, depth: int = 2) -> Any:
        return self.reduce(f)

    def treeAggregate(self, zeroValue: Any, seqOp: Merge, combOp: Merge, depth: int = 2) -> Any:
        return functools.reduce(combOp, self._of_partitions(lambda items: functools.reduce(seqOp, items, zeroValue)))

    def count(self) -> int:
        return self._count() if self._count and not self.is_cached else int(sum(self._elementwise(_length).collect()))

    def sum(self) -> Any:
        return functools.reduce(operator.add, self._of_partitions(sum), 0)

    def max(self, key: Key = None) -> Any:
        return self.reduce(functools.partial(max, key=key))

    def min(self, key: Key = None) -> Any:
        return self.reduce(functools.partial(min, key=key))

    def stats(self) -> StatCounter:
        return functools.reduce(StatCounter.mergeStats, self._of_partitions(StatCounter), StatCounter())

    def mean(self) -> float:
        return self.stats().mean()

    def variance(self) -> float:
        return self.stats().variance()

    def stdev(self) -> float:
        return self.stats().stdev()

    def sampleVariance(self) -> float:
        return self.stats().sampleVariance()

    def sampleStdev(self) -> float:
        return self.stats().sampleStdev()

    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        values = self.filter(lambda value: value is not None and value == value)
        if isinstance(buckets, int):
            if buckets < 1:
                raise ValueError("There must be at least one bucket.")
            least, most = values.min(), values.max()
            if least == most or buckets == 1:
                return [least, most], [values.count()]
            width = (most - least) / buckets
            width = int(width) if width == int(width) else width
            buckets = [least + index * width for index in range(buckets)] + [most]
        edges = list(buckets)
        if len(edges) < 2 or edges != sorted(set(edges)):
            raise ValueError("The buckets' edges must be two or more, sorted and distinct.")
        inside = values.filter(lambda value: edges[0] <= value <= edges[-1])
        counts = inside.map(lambda value: bisect.bisect_right(edges, value, hi=len(edges) - 1) - 1).countByValue()
        return buckets, [counts[index] for index in range(len(edges) - 1)]

    def countByValue(self) -> dict[Any, int]:
        if counted := self._counted():
            return defaultdict(int, shuffle.merged(shuffle.filler(None, operator.add), [counted.collect()]))
        total: Counter[Any] = Counter()
        for counts in self._of_partitions(Counter):
            total.update(counts)
        return defaultdict(int, total)

    def top(self, num: int, key: Key = None) -> list[Any]:
        return heapq.nlargest(num, chain(*self._of_partitions(lambda items: heapq.nlargest(num, items, key))), key)

    def takeOrdered(self, num: int, key: Key = None) -> list[Any]:
        return heapq.nsmallest(num, chain(*self._of_partitions(lambda items: heapq.nsmallest(num, items, key))), key)

    def take(self, num: int) -> list[Any]:
        if num <= 0:
            return []
        # No chunk is empty, so this many are enough.
        heads = self._elementwise(lambda elements: islice(elements, num))._chunk_frame().limit(num)
        return list(islice(chunks.load_all(row[1] for row in heads.collect()), num))

    def first(self) -> Any:
        for element in self.take(1):
            return element
        raise ValueError("RDD is empty")

    def isEmpty(self) -> bool:
        return not self.take(1)

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[Any]:
        """Draws as PySpark does, so that a seed gives the same elements."""
        if not 0 <= num <= _MOST_SAMPLED:
            raise ValueError(f"A sample's size is from 0 to {_MOST_SAMPLED}, not {num}.")
        total, draws = self.count() if num else 0, random.Random(seed)
        if not total:
            return []
        drawn = self.collect() if num >= total and not withReplacement else []
        while len(drawn) < (num if withReplacement else min(num, total)):
            drawn = self.sample(withReplacement, _ample_fraction(num, total, withReplacement), seed).collect()
            seed = draws.randint(0, sys.maxsize) if len(drawn) < num else seed
        draws.shuffle(drawn)
        return drawn[:num]

    def countApprox(self, timeout: int, confidence: float = 0.95) -> int:
        return self.count()

    def sumApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat(total := float(self.sum()), confidence, total, total)

    def meanApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat(mean := self.mean(), confidence, mean, mean)
