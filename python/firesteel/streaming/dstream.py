"""A DStream gives an RDD for each batch. Batches are numbered from 1, and a stream makes each RDD once.

A stream keeps its RDDs for as many batches as the windows over it reach back, and then lets them go.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pyspark.resultiterable import ResultIterable
from pyspark.storagelevel import StorageLevel

from firesteel.rdd import RDD

if TYPE_CHECKING:
    from firesteel.streaming.context import StreamingContext

Function = Callable[..., Any]

# As in Spark, a shorter window is reduced afresh even where there is an inverse.
_SLIDES_WORTH_INVERTING = 5


def _with_time(function: Function, rdds: int) -> Function:
    """The function, taking the batch's time first whether it wants that or not."""
    parameters = inspect.signature(function).parameters.values()
    needed = [it for it in parameters if it.default is it.empty and it.kind <= it.POSITIONAL_OR_KEYWORD]
    return function if len(needed) > rdds else lambda _time, *args: function(*args)


def _like_rdd(name: str) -> Function:
    """The method that calls the RDD's method of this name in each batch, on other streams' RDDs if it is given any."""

    def method(self: DStream, *args: Any, **kwargs: Any) -> DStream:
        others = [arg for arg in args[:1] if isinstance(arg, DStream)]
        rest = args[len(others) :]
        return combine([self, *others], lambda _time, rdds: getattr(rdds[0], name)(*rdds[1:], *rest, **kwargs))

    method.__name__ = name
    return method


def combine(streams: list[DStream], function: Callable[[datetime, list[RDD]], RDD | None]) -> DStream:
    first = streams[0]
    if any(stream.slide != first.slide for stream in streams):
        raise ValueError("The DStreams must have the same slide duration.")

    def compute(stream: DStream, batch: int) -> RDD | None:
        return function(stream.ssc.time_of(batch), [parent.rdd(batch) for parent in streams])

    return DStream(first.ssc, compute, first.slide, streams)


class DStream:
    def __init__(
        self,
        ssc: StreamingContext,
        compute: Callable[[DStream, int], RDD | None],
        slide: int = 1,
        parents: Iterable[DStream] = (),
    ) -> None:
        self.ssc, self._compute, self.slide, self.parents = ssc, compute, slide, list(parents)
        self.rdds: dict[int, RDD] = {}
        # How many of the latest batches later ones need.
        self.reach = 0
        self.level: StorageLevel | None = None
        self.number = ssc.add_stream(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "rdds": {}}

    def __class_getitem__(cls, _item: object) -> type:
        return cls

    def rdd(self, batch: int) -> RDD:
        if batch not in self.rdds:
            rdd = self._compute(self, batch)
            rdd = self.ssc.sparkContext.emptyRDD() if rdd is None else rdd
            self.rdds[batch] = rdd.persist(self.level) if self.level and not rdd.is_cached else rdd
        return self.rdds[batch]

    def forget(self, batch: int) -> None:
        """Lets go of what neither a later batch nor `slice` will ask for."""
        for old in [old for old in self.rdds if old <= batch - max(self.reach, self.ssc.remembered)]:
            rdd = self.rdds.pop(old)
            if self.level:
                rdd.unpersist()

    def _between(self, after: int, last: int) -> RDD:
        rdds = [self.rdds[batch] for batch in range(after + 1, last + 1) if batch in self.rdds]
        return self.ssc.sparkContext.union(rdds) if rdds else self.ssc.sparkContext.emptyRDD()

    def context(self) -> StreamingContext:
        return self.ssc

    map, flatMap, filter, glom = _like_rdd("map"), _like_rdd("flatMap"), _like_rdd("filter"), _like_rdd("glom")
    mapPartitions, mapPartitionsWithIndex = _like_rdd("mapPartitions"), _like_rdd("mapPartitionsWithIndex")
    mapValues, flatMapValues = _like_rdd("mapValues"), _like_rdd("flatMapValues")
    reduceByKey, combineByKey, groupByKey = _like_rdd("reduceByKey"), _like_rdd("combineByKey"), _like_rdd("groupByKey")
    partitionBy, repartition, union = _like_rdd("partitionBy"), _like_rdd("repartition"), _like_rdd("union")
    cogroup, join, fullOuterJoin = _like_rdd("cogroup"), _like_rdd("join"), _like_rdd("fullOuterJoin")
    leftOuterJoin, rightOuterJoin = _like_rdd("leftOuterJoin"), _like_rdd("rightOuterJoin")

    def transform(self, func: Function) -> DStream:
        timed = _with_time(func, 1)
        return combine([self], lambda time, rdds: timed(time, *rdds))

    def transformWith(self, func: Function, other: DStream, keepSerializer: bool = False) -> DStream:
        timed = _with_time(func, 2)
        return combine([self, other], lambda time, rdds: timed(time, *rdds))

    def reduce(self, func: Function) -> DStream:
        return self.map(lambda item: (None, item)).reduceByKey(func, 1).map(operator.itemgetter(1))  # type: ignore[no-any-return]

    def count(self) -> DStream:
        return self.transform(lambda rdd: rdd.context.parallelize([rdd.count()], 1))

    def countByValue(self) -> DStream:
        return self.map(lambda item: (item, 1)).reduceByKey(operator.add)  # type: ignore[no-any-return]

    def persist(self, storageLevel: StorageLevel) -> DStream:
        self.level = storageLevel
        return self

    def cache(self) -> DStream:
        return self.persist(StorageLevel.MEMORY_ONLY)

    def checkpoint(self, interval: float) -> DStream:
        """What later batches need is saved after every batch, whatever the interval."""
        return self

    def foreachRDD(self, func: Function) -> None:
        self.ssc.add_output(self, _with_time(func, 1))

    def pprint(self, num: int = 10) -> None:
        def show(time: datetime, rdd: RDD) -> None:
            taken, rule = rdd.take(num + 1), "-" * 43
            print(rule, f"Time: {time}", rule, *taken[:num], *["..."] * (len(taken) > num), "", sep="\n")

        self.foreachRDD(show)

    def saveAsTextFiles(self, prefix: str, suffix: str | None = None) -> None:
        def save(time: datetime, rdd: RDD) -> None:
            try:
                rdd.saveAsTextFile(f"{prefix}-{round(time.timestamp() * 1000)}" + (f".{suffix}" if suffix else ""))
            except Exception as error:
                # A batch that runs again after a restart finds its own folder.
                if "ALREADY_EXISTS" not in str(error):
                    raise

        self.foreachRDD(save)

    def slice(self, begin: datetime | float, end: datetime | float) -> list[RDD]:
        first, last = (it if isinstance(it, datetime) else datetime.fromtimestamp(it) for it in (begin, end))
        return [rdd for batch, rdd in sorted(self.rdds.items()) if first <= self.ssc.time_of(batch) <= last]

    def _window_in_batches(self, window: float, slide: float | None) -> tuple[int, int]:
        """Also has this stream keep its RDDs for that window."""
        step = self.slide * self.ssc.interval
        millis = round(window * 1000), round(slide * 1000) if slide else step
        if any(duration <= 0 or duration % step for duration in millis):
            raise ValueError(f"A window and its slide must be multiples of the stream's own slide, {step} ms.")
        length, stride = (duration // self.ssc.interval for duration in millis)
        self.reach, self.level = max(self.reach, length + stride), self.level or StorageLevel.MEMORY_AND_DISK
        return length, stride

    def window(self, windowDuration: float, slideDuration: float | None = None) -> DStream:
        length, slide = self._window_in_batches(windowDuration, slideDuration)
        return DStream(self.ssc, lambda _, batch: self._between(batch - length, batch), slide, [self])

    def _running(self, step: Callable[[RDD | None, int], RDD], slide: int) -> DStream:
        """Each RDD is made from the one before, and then cut loose from it."""

        def compute(stream: DStream, batch: int) -> RDD:
            rdd = step(stream.rdds.get(batch - slide), batch)
            rdd.localCheckpoint()
            rdd.count()
            return rdd

        stream = DStream(self.ssc, compute, slide, [self])
        stream.reach = slide
        return stream

    def reduceByKeyAndWindow(
        self,
        func: Function,
        invFunc: Function | None,
        windowDuration: float,
        slideDuration: float | None = None,
        numPartitions: int | None = None,
        filterFunc: Function | None = None,
    ) -> DStream:
        count = numPartitions or self.ssc.sparkContext.defaultParallelism
        reduced: DStream = self.reduceByKey(func, count)
        if invFunc is None:
            return reduced.window(windowDuration, slideDuration).reduceByKey(func, count)  # type: ignore[no-any-return]
        (length, slide), undo = reduced._window_in_batches(windowDuration, slideDuration), invFunc

        def step(before: RDD | None, batch: int) -> RDD:
            if before is None or length < _SLIDES_WORTH_INVERTING * slide:
                rows = reduced._between(batch - length, batch)
            else:
                leaving = reduced._between(batch - length - slide, batch - length).reduceByKey(func, count)
                stays = before.leftOuterJoin(leaving, count).mapValues(lambda it: it[0] if it[1] is None else undo(*it))
                rows = stays.union(reduced._between(batch - slide, batch))
            rows = rows.reduceByKey(func, count)
            return rows.filter(filterFunc) if filterFunc else rows

        return reduced._running(step, slide)

    def reduceByWindow(
        self, reduceFunc: Function, invReduceFunc: Function | None, windowDuration: float, slideDuration: float
    ) -> DStream:
        keyed = self.map(lambda item: (1, item))
        reduced = keyed.reduceByKeyAndWindow(reduceFunc, invReduceFunc, windowDuration, slideDuration, 1)
        return reduced.map(operator.itemgetter(1))  # type: ignore[no-any-return]

    def countByWindow(self, windowDuration: float, slideDuration: float) -> DStream:
        return self.map(lambda _: 1).reduceByWindow(operator.add, operator.sub, windowDuration, slideDuration)  # type: ignore[no-any-return]

    def countByValueAndWindow(
        self, windowDuration: float, slideDuration: float, numPartitions: int | None = None
    ) -> DStream:
        ones = self.map(lambda item: (item, 1))
        return ones.reduceByKeyAndWindow(operator.add, None, windowDuration, slideDuration, numPartitions)  # type: ignore[no-any-return]

    def groupByKeyAndWindow(
        self, windowDuration: float, slideDuration: float, numPartitions: int | None = None
    ) -> DStream:
        grouped = self.window(windowDuration, slideDuration).groupByKey(numPartitions)
        return grouped.mapValues(lambda values: ResultIterable(list(values)))  # type: ignore[no-any-return]

    def updateStateByKey(
        self, updateFunc: Function, numPartitions: int | None = None, initialRDD: Any = None
    ) -> DStream:
        count = numPartitions or self.ssc.sparkContext.defaultParallelism
        # Taken by the first batch, so that a checkpoint never has to hold it.
        initial = [
            initialRDD if isinstance(initialRDD, RDD) else self.ssc.sparkContext.parallelize(initialRDD or [], 1)
        ]

        def step(before: RDD | None, batch: int) -> RDD:
            groups = (initial.pop() if before is None else before).cogroup(self.rdd(batch), count)
            states = groups.mapValues(lambda both: updateFunc(list(both[1]), next(iter(both[0]), None)))
            return states.filter(lambda pair: pair[1] is not None)

        return self._running(step, self.slide)
