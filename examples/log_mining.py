"""Loads a log into memory once, then asks it one question after another.

    firesteel submit examples/log_mining.py [LOG]

It is an ordinary PySpark program, and runs under spark-submit too. A line's status is the code of an HTTP request, or
else a level such as ERROR. Without a log, it makes a web server's log of two million lines.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

HTTP_STATUS = r'HTTP/[\d.]+" (\d{3})'
LEVEL = r"(?i)\b(fatal|error|failure|failed|warn|warning|notice|info|debug)\b"
TROUBLE = r"^([45]\d\d|FATAL|ERROR|FAIL|WARN)"
TIME_OF_DAY = r"(?:^|[ T:])(\d\d):\d\d:\d\d(?:[ ,.\]]|$)"


@contextmanager
def timed(title: str) -> Iterator[None]:
    print(f"{title}:")
    start = time.perf_counter()
    yield
    print(f"({time.perf_counter() - start:.2f} s)", file=sys.stderr)


def make_log(spark: SparkSession, path: str) -> None:
    def pick(salt: int, *choices: object) -> Column:
        return F.get(F.array(*map(F.lit, choices)), F.pmod(F.hash("id", F.lit(salt)), F.lit(len(choices))))

    line = F.format_string(
        '10.0.0.%d - - [01/Mar/2026:%02d:%02d:00 +0000] "GET /%s/%d HTTP/1.1" %d',
        F.col("id") % 251,
        F.pmod(F.hash("id"), F.lit(24)),
        F.col("id") % 60,
        pick(1, "news", "news", "shop", "video", "search"),
        F.col("id") % 997,
        pick(2, *[200] * 40, 304, 304, 304, 404, 404, 500, 503),
    )
    spark.range(2_000_000).select(line).write.text(path)


def mine(spark: SparkSession, path: str) -> None:
    def part(pattern: str) -> Column:
        return F.nullif(F.regexp_extract("value", pattern, 1), F.lit(""))

    status = F.coalesce(part(HTTP_STATUS), F.upper(part(LEVEL)), F.lit("none"))
    log = spark.read.text(path).withColumns({"status": status, "hour": part(TIME_OF_DAY)}).cache()
    errors = log.where(F.col("status").rlike(TROUBLE))

    with timed("Lines read into memory"):
        print(log.count())
    with timed("Lines by status"):
        log.groupBy("status").count().orderBy(F.desc("count"), "status").show()
    with timed("Errors by status, in the worst hours"):
        errors.groupBy("hour", "status").count().orderBy(F.desc("count"), "hour", "status").show(5)
    with timed("Commonest errors, with their numbers masked"):
        shape = F.substring(F.regexp_replace("value", r"\d+", "#"), -70, 70).alias("message")
        errors.groupBy("status", shape).count().orderBy(F.desc("count"), "status", "message").show(5, truncate=False)


def main() -> None:
    spark = SparkSession.builder.master("local[*]").appName("log mining").getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    with tempfile.TemporaryDirectory() as scratch:
        path = sys.argv[1] if len(sys.argv) > 1 else f"{scratch}/log"
        if len(sys.argv) == 1:
            make_log(spark, path)
        mine(spark, path)
    spark.stop()


if __name__ == "__main__":
    main()
