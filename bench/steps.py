"""The benchmark's steps. `run.py` runs this once for each engine, and reads a line of JSON for each step.

Every engine gets the same SQL. They differ only in how a folder becomes a view, and how one is cached or written.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

Rows = list[list[Any]]

TPCH_TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")
LOG_PATTERN = "^([^ ]+ [^ ]+) INFO rider=([0-9]+) dock=([^ ]+) fare=([^ ]+) took ([0-9]+)s$"
LOG_FIELDS = {"started": "TIMESTAMP", "rider": "BIGINT", "dock": "STRING", "fare": "STRING", "seconds": "BIGINT"}
QUESTIONS = (
    "SELECT count(*) FROM log WHERE dock LIKE '%{}%' AND seconds > 3000",
    "SELECT dock, count(*) AS n FROM log WHERE dock LIKE '%{}%' GROUP BY dock ORDER BY n DESC, dock LIMIT 5",
    "SELECT hour(started) AS h, sum(seconds) FROM log WHERE dock LIKE '%{}%' GROUP BY h ORDER BY h",
    "SELECT count(DISTINCT rider) FROM log WHERE dock LIKE '%{}%'",
    "SELECT fare, avg(seconds) FROM log WHERE dock LIKE '%{}%' GROUP BY fare ORDER BY fare",
)
WINDOWS = """
    SELECT count(*), sum(total), count(CASE WHEN previous = dock THEN 1 END) FROM (
        SELECT dock, lag(dock) OVER w AS previous, sum(seconds) OVER w AS total
        FROM rides WINDOW w AS (PARTITION BY rider ORDER BY started, dock, seconds)
    ) AS ordered
"""
SMALL_QUERY = """
    SELECT name, sum(price) FROM (VALUES (1, {0}), (2, 5), (1, 7), (3, 9)) AS sales(shop, price)
    JOIN (VALUES (1, 'north'), (2, 'south')) AS shops(shop, name) USING (shop) GROUP BY name ORDER BY name
"""


class Spark:
    """Spark itself, or anything that PySpark is connected to."""

    def __init__(self) -> None:
        from pyspark.sql import SparkSession

        self.session = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()

    def sql(self, text: str) -> Rows:
        return [list(row) for row in self.session.sql(text).collect()]

    def view(self, name: str, kind: str, path: Path) -> None:
        options = {"header": "true", "inferSchema": "true"} if kind == "csv" else {}
        self.session.read.format(kind).options(**options).load(str(path)).createOrReplaceTempView(name)

    def cache(self, name: str, query: str) -> None:
        self.session.sql(query).cache().createOrReplaceTempView(name)

    def write(self, query: str, column: str, path: Path) -> None:
        self.session.sql(query).write.partitionBy(column).parquet(str(path))


class DuckDB:
    def __init__(self) -> None:
        import duckdb

        self.database = duckdb.connect()

    def sql(self, text: str) -> Rows:
        return [list(row) for row in self.database.execute(text).fetchall()]

    def view(self, name: str, kind: str, path: Path) -> None:
        files = str(path / "**" / "*" if path.is_dir() else path)
        if kind == "text":
            rows = self.database.read_csv(files, header=False, sep="\t", names=["value"])
        else:
            rows = getattr(self.database, f"read_{kind}")(files)
        rows.create_view(name)

    def cache(self, name: str, query: str) -> None:
        self.database.execute(f"CREATE TEMP TABLE {name} AS {query}")

    def write(self, query: str, column: str, path: Path) -> None:
        self.database.execute(f"COPY ({query}) TO ? (FORMAT parquet, PARTITION_BY ({column}))", [str(path)])


def tpch(engine: Spark | DuckDB, data: Path, queries: Path) -> Iterator[tuple[str, Callable[[], Rows]]]:
    def all_queries() -> Rows:
        texts = [(queries / f"q{number}.sql").read_text() for number in range(1, 23)]
        statements = ";".join(texts).replace("create view", "create temporary view").split(";")
        selects = [(text, engine.sql(text)) for text in statements if "select" in text or "drop" in text]
        return [row for text, rows in selects if " view " not in text for row in rows]

    def fill_cache() -> Rows:
        for table in TPCH_TABLES:
            engine.sql(f"DROP VIEW {table}")
            engine.view(f"{table}_files", "parquet", data / "tpch" / f"{table}.parquet")
            engine.cache(table, f"SELECT * FROM {table}_files")
        return [engine.sql(f"SELECT count(*) FROM {table}")[0] for table in TPCH_TABLES]

    for table in TPCH_TABLES:
        engine.view(table, "parquet", data / "tpch" / f"{table}.parquet")
    yield "TPC-H from Parquet, first pass", all_queries
    yield "TPC-H from Parquet, second pass", all_queries
    yield "TPC-H, fill the cache", fill_cache
    yield "TPC-H from the cache", all_queries


def rides(engine: Spark | DuckDB, data: Path, _: Path) -> Iterator[tuple[str, Callable[[], Rows]]]:
    def parse_log() -> Rows:
        engine.view("lines", "text", data / "log")
        parsed = (
            f"CAST(regexp_extract(value, '{LOG_PATTERN}', {group}) AS {kind}) AS {name}"
            for group, (name, kind) in enumerate(LOG_FIELDS.items(), start=1)
        )
        engine.cache("log", f"SELECT {', '.join(parsed)} FROM lines")
        return engine.sql("SELECT count(*) FROM log")

    def question_log() -> Rows:
        areas = ("north", "south", "harbour", "town")
        return [row for area in areas for question in QUESTIONS for row in engine.sql(question.format(area))]

    def infer_and_group(kind: str) -> Rows:
        engine.view("inferred", kind, data / kind)
        return engine.sql("SELECT fare, sum(seconds), max(dock) FROM inferred GROUP BY fare ORDER BY fare")

    def write_partitioned() -> Rows:
        with tempfile.TemporaryDirectory() as folder:
            engine.write("SELECT DISTINCT rider, dock, day(started) AS d FROM rides", "d", Path(folder) / "rides")
            engine.view("written", "parquet", Path(folder) / "rides")
            return engine.sql("SELECT count(*), sum(rider) FROM written")

    engine.view("rides", "parquet", data / "parquet")
    yield "Parse a log and cache it", parse_log
    yield "20 questions of the cached log", question_log
    yield "CSV: infer and group", lambda: infer_and_group("csv")
    yield "JSON: infer and group", lambda: infer_and_group("json")
    yield "Windows over 300,000 partitions", lambda: engine.sql(WINDOWS)
    yield "Deduplicate and write partitions", write_partitioned
    yield "200 tiny joins", lambda: [row for index in range(200) for row in engine.sql(SMALL_QUERY.format(index))]


SUITES = {"tpch": tpch, "rides": rides}


def plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def main(engine_name: str, suite: str, data: str, queries: str) -> None:
    engine = DuckDB() if engine_name == "duckdb" else Spark()
    engine.sql(SMALL_QUERY.format(0))
    for name, work in SUITES[suite](engine, Path(data), Path(queries)):
        start = time.perf_counter()
        try:
            outcome = {"rows": work(), "seconds": time.perf_counter() - start}
        except Exception as error:  # One engine's failure is a result, and the other steps still count.
            outcome = {"error": str(error)[:300]}
        print(json.dumps({"step": name, **outcome}, default=plain), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
