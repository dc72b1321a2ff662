"""Runs jobs on a cluster while its executors are killed, frozen, cut off and damaged, and checks every answer.

    python bench/chaos.py --runs 100 --namespaces

Each run is one job, repeated for as long as one fault lasts. Its seed chooses the fault, the victim and the moment.
The right answers come from NumPy.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from clusters import Cluster, Hosts, running, wait_until

import firesteel

EXECUTORS = 3
ROWS = 600_000
KEYS = 50_021
IDS = np.arange(ROWS, dtype=np.int64)
# Longer than the driver waits for a silent executor.
LONG_SILENCE = 7.5


def shuffle_join(spark: Any, _: Path) -> bool:
    left = spark.range(ROWS, numPartitions=9).selectExpr(f"id * 7 % {KEYS} AS key", "id AS a", "repeat('x', 20) AS pad")
    right = spark.range(KEYS, numPartitions=4).selectExpr("id AS key", "id % 13 AS b")
    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    sums = left.join(right, "key").groupBy("key").agg({"a": "sum", "b": "sum", "pad": "max"})
    row = sums.selectExpr("sum(`sum(a)` * `sum(b)`)", "count(`max(pad)`)").first()
    spark.conf.unset("spark.sql.autoBroadcastJoinThreshold")
    keys = IDS * 7 % KEYS
    totals = [np.bincount(keys, weights).astype(np.int64) for weights in (IDS, keys % 13)]
    return tuple(row) == (int((totals[0] * totals[1]).sum()), KEYS)


def cached_iterations(spark: Any, _: Path) -> bool:
    from pyspark import StorageLevel

    edges = spark.range(ROWS, numPartitions=6).selectExpr(f"id % {KEYS} AS src", f"id * id % {KEYS} AS dst")
    edges = edges.repartition(5, "src").persist(StorageLevel.DISK_ONLY)
    values, expected = spark.range(KEYS).selectExpr("id AS src", "id % 10 AS value"), np.arange(KEYS) % 10
    for _round in range(4):
        spread = edges.join(values, "src").groupBy("dst").sum("value")
        values = spread.selectExpr("dst AS src", "`sum(value)` % 1000 AS value").cache()
        values.count()
        expected = np.bincount(IDS * IDS % KEYS, expected[IDS % KEYS], KEYS).astype(np.int64) % 1000
    total = values.selectExpr("sum(src * value)").first()[0]
    spark.catalog.clearCache()
    return bool(total == (np.arange(KEYS) * expected).sum())


def random_write(spark: Any, folder: Path) -> bool:
    """Where a row goes depends on the order of a grouping's results, and on a function that never repeats itself."""
    from pyspark.sql import functions as F

    coin = F.pandas_udf(lambda ids: ids * 0 + np.random.randint(0, 99, len(ids)), "long").asNondeterministic()
    rows = spark.range(ROWS, numPartitions=5).distinct().repartition(7).withColumn("luck", F.rand())
    parts = rows.randomSplit([1.0], 3)[0].withColumn("coin", coin("id")).repartition(4, "coin", "luck")
    parts.write.mode("overwrite").parquet(str(folder / "written"))
    return np.array_equal(np.sort(pq.read_table(folder / "written")["id"].to_numpy()), IDS)


def broadcast_variable(spark: Any, _: Path) -> bool:
    context, value = spark.sparkContext, os.urandom(40 << 20)
    shared, count = context.broadcast(value), context.accumulator(0)

    def look(number: int) -> tuple[int, int]:
        count.add(1)
        return zlib.crc32(shared.value), number

    sums = context.parallelize(range(6), 6).map(look).reduceByKey(lambda a, b: a + b, 2).collect()
    shared.destroy()
    return bool(sums == [(zlib.crc32(value), 15)] and count.value >= 6)


def kill(cluster: Cluster, host: int, _: random.Random) -> None:
    cluster.end_executor(host)
    cluster.start_executor(host)


def freeze(cluster: Cluster, host: int, chance: random.Random) -> None:
    cluster.executors[host].send_signal(signal.SIGSTOP)
    time.sleep(chance.choice([1, LONG_SILENCE]))
    cluster.executors[host].send_signal(signal.SIGCONT)


def cut_off(cluster: Cluster, host: int, chance: random.Random) -> None:
    assert cluster.hosts
    cluster.hosts.connect(host, False)
    time.sleep(chance.choice([1, LONG_SILENCE]))
    cluster.hosts.connect(host, True)


def damage(cluster: Cluster, host: int, chance: random.Random) -> None:
    """Overwrites bytes in the executor's nameless files, which hold its blocks, outputs and pieces."""
    for _ in range(20):
        for handle in Path(f"/proc/{cluster.executors[host].pid}/fd").iterdir():
            with contextlib.suppress(OSError, ValueError):
                if os.readlink(handle).endswith("(deleted)") and chance.random() < 0.2:
                    with open(handle, "r+b") as file:
                        file.seek(chance.randrange(handle.stat().st_size))
                        file.write(b"\xa5\x5a")
        time.sleep(0.02)


Fault = Callable[[Cluster, int, random.Random], None]
JOBS = (shuffle_join, cached_iterations, random_write, broadcast_variable)


def run(seed: int, spark: Any, cluster: Cluster, faults: list[Fault]) -> tuple[str, bool]:
    chance = random.Random(seed)
    job, fault, host = JOBS[seed % len(JOBS)], chance.choice(faults), chance.randint(1, EXECUTORS)
    wait_until(lambda: spark.sparkContext.defaultParallelism == EXECUTORS)

    def strike() -> None:
        time.sleep(chance.uniform(0, 0.6))
        fault(cluster, host, chance)

    with ThreadPoolExecutor(1) as pool:
        striking, answers = pool.submit(strike), []
        while not answers or not striking.done():
            answers.append(job(spark, cluster.folder))
        striking.result()
    return f"{job.__name__}, {fault.__name__}", all(answers)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--namespaces", action="store_true", help="also cut hosts off the network; needs root")
    options, right = parser.parse_args(), 0
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(contextlib.closing(Hosts(1 + EXECUTORS))) if options.namespaces else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(running(Cluster(folder, memory="64m", hosts=hosts), EXECUTORS))
        os.environ["FIRESTEEL_CLUSTER_SECRET"] = cluster.secret
        spark = firesteel.session({"spark.master": cluster.master, "spark.firesteel.cluster.driverRows": 100})
        stack.callback(spark.stop)
        for seed in range(options.first_seed, options.first_seed + options.runs):
            name, is_right = run(seed, spark, cluster, [kill, freeze, damage, *([cut_off] if hosts else [])])
            right += is_right
            print(f"seed {seed}: {name}: {'right' if is_right else 'WRONG'}", flush=True)
    print(f"{right} of {options.runs} runs gave the right answers")
    return right == options.runs


if __name__ == "__main__":
    sys.exit(not main())
