"""Real-time log aggregation, whole: a log generator, Kafka, the stream, PostgreSQL, and an alert on the error rate.

    firesteel submit examples/log_aggregation/demo.py [SECONDS]

PostgreSQL must be installed. Halfway through, one region's servers begin to fail.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from servers import Kafka, Postgres

from firesteel.engine import binary

USERS = 100_000
LINES_PER_SECOND = 10_000
ALERT_RATE = 0.1
# Of the last window that has rows.
DASHBOARD = """
    SELECT region, sum(hits)::bigint AS hits, sum(errors)::float8 / sum(hits) AS error_rate FROM traffic
    WHERE since = (SELECT max(since) FROM traffic) GROUP BY region
"""


def write_users(spark: SparkSession, folder: str) -> None:
    region = "elt(int(id % 4) + 1, 'north', 'east', 'south', 'west') AS region"
    spark.range(USERS).selectExpr("id AS user", region, "18 + id % 61 AS age").write.parquet(f"{folder}/users")


def start_stream(
    brokers: str, database: str, folder: str, *window: str, flags: tuple[str, ...] = ()
) -> subprocess.Popen[str]:
    command = [
        binary(),
        "submit",
        *flags,
        str(Path(__file__).with_name("aggregate.py")),
        brokers,
        database,
        folder,
        *window,
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def generate(spark: SparkSession, brokers: str, folder: str, healthy_seconds: int) -> None:
    """One line in a thousand is garbage."""
    user = F.pmod(F.xxhash64("value"), F.lit(USERS))
    in_trouble = (F.col("value") >= healthy_seconds * LINES_PER_SECOND) & (user % 4 == 3)
    status = F.when(F.rand() < F.when(in_trouble, 0.4).otherwise(0.01), 503).otherwise(200)
    moment, page = F.date_format("timestamp", "yyyy-MM-dd'T'HH:mm:ss.SSS"), F.concat(F.lit("/shop/"), user % 50)
    line = F.when(F.col("value") % 1000 == 0, "garbage").otherwise(
        F.concat_ws(" ", moment, user, page, status, user % 9000)
    )
    ticks = spark.readStream.format("rate").option("rowsPerSecond", LINES_PER_SECOND).load()
    writer = ticks.select(line.alias("value")).writeStream.format("kafka").option("kafka.bootstrap.servers", brokers)
    writer.start(topic="logs", checkpointLocation=f"{folder}/generator")


def watch(spark: SparkSession, database: str, seconds: int) -> None:
    for _ in range(seconds):
        time.sleep(1)
        if spark.read.format("jdbc").load(url=database, query="SELECT to_regclass('traffic')::text").first() == (None,):
            continue
        regions = spark.read.format("jdbc").load(url=database, query=DASHBOARD).orderBy("region").collect()
        print(time.strftime("%X"), *(f"{it.region} {it.hits:>6} hits {it.error_rate:5.1%} errors " for it in regions))
        for region in regions:
            if region.error_rate > ALERT_RATE and region.hits >= 100:
                print(f"ALERT: {region.error_rate:.0%} of the requests from the {region.region} fail")


def main(seconds: int) -> None:
    with ExitStack() as running:
        folder = running.enter_context(tempfile.TemporaryDirectory())
        kafka, postgres = running.enter_context(closing(Kafka())), running.enter_context(closing(Postgres()))
        kafka.ask("topic logs 8")
        spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
        running.callback(spark.stop)
        write_users(spark, folder)
        stream = running.enter_context(start_stream(kafka.brokers, postgres.url, folder))
        running.callback(stream.terminate)
        generate(spark, kafka.brokers, folder, seconds // 2)
        watch(spark, postgres.url, seconds)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30)
