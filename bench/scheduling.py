"""Measures how pools share the cores, and what a small job and a round of an iteration cost.

firesteel submit --master MASTER bench/scheduling.py
"""

from __future__ import annotations

import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyspark.sql import SparkSession

POOLS = "<allocations><pool name='three'><weight>3</weight></pool><pool name='one'/></allocations>"
SECONDS = 15


def median_milliseconds(work: Callable[[], object], times: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(times))


def busy(spark: Any, rows: int) -> None:
    spark.range(rows, numPartitions=16).selectExpr("max(xxhash64(id))").collect()


def queries_done(spark: Any, pool: str, end: float) -> float:
    """The last one counts for the part of it that came before the end."""
    spark.sparkContext.setLocalProperty("spark.scheduler.pool", pool)
    done = 0.0
    while (start := time.perf_counter()) < end:
        busy(spark, 400_000_000)
        done += min(1, (end - start) / (time.perf_counter() - start))
    return done


def main(spark: Any) -> None:
    end = time.perf_counter() + SECONDS
    with ThreadPoolExecutor(2) as threads:
        three, one = threads.map(lambda pool: queries_done(spark, pool, end), ("three", "one"))
    print(f"Work done by pools of weight 3 and 1: {three / one:.2f} to 1")

    alone, other = median_milliseconds(lambda: busy(spark, 30_000_000), 21), spark.newSession()
    threading.Thread(target=lambda: quietly(lambda: busy(other, 10**14)), daemon=True).start()
    time.sleep(0.5)
    beside = median_milliseconds(lambda: busy(spark, 30_000_000), 21)
    other.interruptAll()
    print(f"A short query alone, and beside a long one: {alone:.0f} ms, {beside:.0f} ms")

    spark.conf.set("spark.firesteel.cluster.driverRows", "0")
    small = spark.range(1000, numPartitions=4).selectExpr("id % 10 AS key").groupBy("key").count()
    print(f"A small job with a shuffle: {median_milliseconds(small.collect, 201):.1f} ms")
    spark.conf.unset("spark.firesteel.cluster.driverRows")
    cached = spark.range(200_000, numPartitions=4).cache().selectExpr("sum(id)")
    print(f"A round over cached partitions, merged on the driver: {median_milliseconds(cached.collect, 201):.1f} ms")


def quietly(cancelled: Callable[[], object]) -> None:
    try:
        cancelled()
    except Exception as error:
        assert "OPERATION_CANCELED" in str(error)


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile("w", suffix=".xml") as pools:
        print(POOLS, file=pools, flush=True)
        settings = {"spark.scheduler.mode": "FAIR", "spark.scheduler.allocation.file": pools.name}
        main(SparkSession.builder.config(map=dict(settings)).getOrCreate())
