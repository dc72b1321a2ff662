"""The long proofs of streaming. Each prints its figures, and fails if it misses its mark.

    firesteel submit bench/streams.py latency [--rate 100000] [--seconds 30]
    firesteel submit bench/streams.py crashes [--kills 50] [--seed 1] [--cluster]
    firesteel submit bench/streams.py soak [--minutes 20] [--keys 10000000]

The first two run the stream of `examples/log_aggregation`, and need PostgreSQL and `confluent-kafka`.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "log_aggregation"))
from aggregate import traffic
from demo import USERS, start_stream, write_users
from servers import Kafka, Postgres

PARTITIONS = 16
TICK_SECONDS = 0.005
WARM_UP_SECONDS = 3
LATENCY_MARK_MS = 250
# No event of a row is older than its window's start, so this is at least the latency of each.
LATENCIES = """
    SELECT since, hits, extract(epoch FROM pg_xact_commit_timestamp(xmin) - since::timestamptz)::float8 * 1000 AS ms
    FROM traffic
"""
# Batch time, memory and checkpoint size may be this many times as great at the end as they were once settled.
FLAT_RATIO = 1.5

spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()


class Logs(threading.Thread):
    """Sends lines at a steady rate, each stamped with the time at which it was due. One in a thousand is garbage."""

    def __init__(self, brokers: str, rate: int) -> None:
        from confluent_kafka import Producer

        super().__init__(daemon=True)
        settings = {"enable.idempotence": True, "linger.ms": 5, "log_level": 0, "reconnect.backoff.max.ms": 200}
        self._producer, self._rate = Producer({"bootstrap.servers": brokers, **settings}), rate
        self._stopping, self.good_lines = threading.Event(), 0

    def run(self) -> None:
        chance, count = random.Random(0), round(self._rate * TICK_SECONDS)
        tails = [
            f" {chance.randrange(USERS)} /shop/{n % 50} {503 if n % 97 == 0 else 200} {n % 9000}".encode()
            for n in range(1 << 17)
        ]
        due, sent, produce = time.time(), 0, self._producer.produce
        while not self._stopping.wait(due - time.time()):
            stamp = datetime.fromtimestamp(due, UTC).isoformat(timespec="milliseconds")[:-6].encode()
            for n in range(sent, sent + count):
                produce("logs", stamp + tails[n % len(tails)] if n % 1000 else b"garbage", partition=n % PARTITIONS)
            self._producer.poll(0)
            due, sent = due + TICK_SECONDS, sent + count
        self.good_lines = sent - len(range(0, sent, 1000))

    def finish(self) -> None:
        self._stopping.set()
        self.join()
        self._producer.flush()


@contextlib.contextmanager
def pipeline() -> Iterator[tuple[Kafka, Postgres, str]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Kafka()) as kafka,
        contextlib.closing(Postgres()) as postgres,
    ):
        kafka.ask(f"topic logs {PARTITIONS}")
        write_users(spark, folder)
        yield kafka, postgres, folder


@contextlib.contextmanager
def killed_afterwards(stream: Any) -> Iterator[psutil.Process]:
    """Gives the stream's engine once the query has started, and ends it with SIGKILL."""
    with stream:
        try:
            if stream.stdout.readline() != "started\n":
                sys.exit("The stream did not start.")
            yield psutil.Process(stream.pid).children()[0]
            if stream.poll() is not None:
                sys.exit("The stream failed by itself.")
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                children = psutil.Process(stream.pid).children(recursive=True)
                stream.kill()
                for process in children:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                while any(is_alive(process) for process in children):
                    time.sleep(0.01)


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def ask(postgres: Postgres, query: str) -> Any:
    return spark.read.format("jdbc").load(url=postgres.url, query=query)


def await_hits(postgres: Postgres, hits: int) -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        exists = ask(postgres, "SELECT to_regclass('traffic')::text").first()[0]
        if exists and (ask(postgres, "SELECT sum(hits)::bigint FROM traffic").first()[0] or 0) >= hits:
            return
        time.sleep(0.1)
    sys.exit(f"The table never had all {hits} lines.")


def latency(rate: int, seconds: int) -> None:
    with pipeline() as (kafka, postgres, folder):
        with killed_afterwards(start_stream(kafka.brokers, postgres.url, folder, "20 milliseconds")) as engine:
            logs = Logs(kafka.brokers, rate)
            logs.start()
            time.sleep(WARM_UP_SECONDS + seconds)
            logs.finish()
            await_hits(postgres, logs.good_lines)
            cores = sum(engine.cpu_times()[:2]) / (WARM_UP_SECONDS + seconds)
        rows = ask(postgres, LATENCIES).cache()
        rows = rows.where(
            F.col("since") > F.lit(rows.agg(F.min("since")).first()[0]) + F.expr(f"INTERVAL {WARM_UP_SECONDS} SECONDS")
        )
        (median, high, worst), events = rows.agg(
            F.percentile("ms", [0.5, 0.99, 1.0], F.col("hits")), F.sum("hits")
        ).first()
    print(
        f"{events / seconds:,.0f} events a second on {cores:.2f} cores:",
        f"median {median:.0f} ms, 99% {high:.0f} ms, worst {worst:.0f} ms",
    )
    sys.exit(high >= LATENCY_MARK_MS)


def disturb(kind: str, kafka: Kafka, postgres: Postgres, engine: psutil.Process, chance: random.Random) -> None:
    if kind == "broker outages":
        kafka.ask("down")
        time.sleep(chance.uniform(0.2, 1.5))
        kafka.ask("up")
    elif kind == "database crashes":
        postgres.crash()
        time.sleep(chance.uniform(0, 0.5))
        postgres.start()
    else:
        chance.choice([child for child in engine.children() if is_alive(child)]).kill()
    # Long enough for a stream that cannot recover to fail.
    time.sleep(chance.uniform(1, 2))


def crashes(kills: int, seed: int, cluster: bool) -> None:
    chance, kinds = random.Random(seed), ["broker outages", "database crashes", *["lost executors"] * cluster]
    flags = ("--master", "local-cluster[2,1,1024]", "--conf", "spark.firesteel.cluster.driverRows=0") * cluster
    troubles = [kinds[kill // 2 % len(kinds)] if kill % 2 == 0 else "" for kill in range(kills)]
    with pipeline() as (kafka, postgres, folder):
        logs = Logs(kafka.brokers, 3000)
        logs.start()
        for trouble in troubles:
            with killed_afterwards(
                start_stream(kafka.brokers, postgres.url, folder, "1 second", flags=flags)
            ) as engine:
                time.sleep(chance.uniform(0, 1))
                if trouble:
                    disturb(trouble, kafka, postgres, engine, chance)
        logs.finish()
        # The stand-in for Kafka stores a line twice if an outage cuts off its answer, so the topic is what counts.
        records = spark.read.format("kafka").option("kafka.bootstrap.servers", kafka.brokers).load(subscribe="logs")
        expected = Counter(traffic(records, spark.read.parquet(f"{folder}/users"), "1 second").collect())
        lines = sum(row.hits for row in expected)
        with killed_afterwards(start_stream(kafka.brokers, postgres.url, folder, "1 second", flags=flags)):
            await_hits(postgres, lines)
            # A line that counts twice ends that wait early.
            time.sleep(5)
        found = Counter(ask(postgres, "SELECT * FROM traffic").collect())
        batches = max(int(file.name) for file in Path(folder, "checkpoint", "committed").glob("[0-9]*")) + 1
    print(
        f"{kills} kills,",
        *(f"{troubles.count(kind)} {kind}," for kind in kinds),
        f"{batches} batches, {logs.good_lines} lines sent, {lines} in the topic:",
    )
    print(f"the table's {found.total()} rows {'equal' if found == expected else 'DIFFER FROM'} the batch query's")
    for place, rows in ("table", found - expected), ("batch query", expected - found):
        for row in sorted(rows)[:10]:
            print(f"Only in the {place}: {row}")
    sys.exit(found != expected)


def folder_megabytes(folder: str) -> float:
    total = 0
    for file in Path(folder).rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 1e6


def soak(minutes: float, keys: int) -> None:
    """Every row has a new key, which stays for a twentieth of the run. The figures are medians of each tenth."""
    seconds, engine, lines = minutes * 60, psutil.Process().children()[0], []
    source = spark.readStream.format("rate-micro-batch").options(
        rowsPerBatch=round(keys / seconds / 4), advanceMillisPerBatch=250
    )
    rows = source.load().withWatermark("timestamp", f"{round(seconds * 50)} milliseconds")
    counts = rows.groupBy(F.window("timestamp", "1 second"), F.md5(F.col("value").cast("string"))).count()
    print("| Minute | Keys so far | Keys held | Batch, ms | Memory, MB | Checkpoint, MB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        query = (
            counts.writeStream.format("noop")
            .trigger(processingTime="250 milliseconds")
            .start(checkpointLocation=folder)
        )
        for tenth in range(1, 11):
            samples = []
            while not query.awaitTermination(seconds / 200):
                last = query.lastProgress
                passed = (last.batchId + 1) * last.numInputRows
                times = statistics.median(progress.batchDuration for progress in query.recentProgress[-20:])
                samples.append(
                    (
                        last.stateOperators[0].numRowsTotal,
                        times,
                        engine.memory_info().rss / 1e6,
                        folder_megabytes(folder),
                    )
                )
                if passed >= keys * tenth / 10:
                    break
            lines.append([statistics.median(column) for column in zip(*samples, strict=True)])
            print(
                f"| {minutes * tenth / 10:g} | {passed:,} |", *(f"{figure:,.0f} |" for figure in lines[-1]), flush=True
            )
        query.stop()
    sys.exit(
        any(
            min(late) > FLAT_RATIO * max(early)
            for early, late in ((column[1:4], column[-2:]) for column in zip(*lines, strict=True))
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    proofs = parser.add_subparsers(required=True)
    defaults: dict[Any, dict[str, Any]] = {
        latency: {"rate": 100_000, "seconds": 30},
        crashes: {"kills": 50, "seed": 1, "cluster": False},
        soak: {"minutes": 20.0, "keys": 10_000_000},
    }
    for proof, options in defaults.items():
        own = proofs.add_parser(proof.__name__)
        own.set_defaults(proof=proof)
        for name, default in options.items():
            own.add_argument(
                f"--{name}",
                **({"action": "store_true"} if default is False else {"type": type(default), "default": default}),
            )
    arguments = vars(parser.parse_args())
    arguments.pop("proof")(**arguments)


main()
