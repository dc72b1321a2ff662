"""The benchmark's steps. `run.py` runs this once for each engine, and reads a line of JSON for each query.

Every engine gets the same SQL. They differ only in how a folder becomes a view, and how one is cached or written.
"""

from __future__ import annotations

import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

Rows = list[list[Any]]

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

        self.database = duckdb.connect(config={"default_null_order": "nulls_first_on_asc_last_on_desc"})

    def sql(self, text: str) -> Rows:
        # It quotes names differently, and `at` is one of its keywords.
        quoted = re.sub(r"\) at,", ") `at`,", text).replace("`", '"')
        return [list(row) for row in self.database.execute(quoted).fetchall()]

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


Engine = Spark | DuckDB
Work = Callable[[], Rows]
# A step is one piece of work, or several queries that are also timed one by one.
Steps = Iterator[tuple[str, Work | dict[str, Work]]]


def parquet_queries(engine: Engine, data: Path, queries: Path) -> dict[str, Work]:
    """Makes a view of each file in one folder, and gives the queries in the other."""

    def run(text: str) -> Rows:
        statements = re.sub("--.*", "", text).replace("create view", "create temporary view").split(";")
        results = [(statement, engine.sql(statement)) for statement in statements if statement.strip()]
        return [row for statement, rows in results if " view " not in statement for row in rows]

    for table in data.glob("*.parquet"):
        engine.view(table.stem, "parquet", table)
    files = sorted(queries.glob("q*.sql"), key=lambda file: int(file.stem[1:]))
    return {file.stem: partial(run, file.read_text()) for file in files}


def tpch(engine: Engine, data: Path, queries: Path) -> Steps:
    def fill_cache() -> Rows:
        tables = sorted(data.glob("*.parquet"))
        for table in tables:
            engine.sql(f"DROP VIEW {table.stem}")
            engine.view(f"{table.stem}_files", "parquet", table)
            engine.cache(table.stem, f"SELECT * FROM {table.stem}_files")
        return [engine.sql(f"SELECT count(*) FROM {table.stem}")[0] for table in tables]

    all_queries = parquet_queries(engine, data, queries)
    yield "TPC-H from Parquet, first pass", all_queries
    yield "TPC-H from Parquet, second pass", all_queries
    yield "TPC-H, fill the cache", fill_cache
    yield "TPC-H from the cache", all_queries


def large_tpch(engine: Engine, data: Path, queries: Path) -> Steps:
    yield "TPC-H from Parquet, ten times the size", parquet_queries(engine, data, queries)


def tpcds(engine: Engine, data: Path, queries: Path) -> Steps:
    yield "TPC-DS from Parquet", parquet_queries(engine, data, queries)


def rides(engine: Engine, data: Path, _: Path) -> Steps:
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


class Suite(NamedTuple):
    steps: Callable[[Engine, Path, Path], Steps]
    data: str
    scale: int = 1


SUITES = {
    "tpch": Suite(tpch, "tpch"),
    "tpch10": Suite(large_tpch, "tpch", 10),
    "tpcds": Suite(tpcds, "tpcds"),
    "rides": Suite(rides, "rides"),
}


def plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def timed(work: Work) -> dict[str, Any]:
    start = time.perf_counter()
    try:
        return {"rows": work(), "seconds": time.perf_counter() - start}
    except Exception as error:  # One engine's failure is a result, and the other steps still count.
        return {"error": str(error)[:300]}


def main(engine_name: str, suite: str, data: str, queries: str) -> None:
    engine = DuckDB() if engine_name == "duckdb" else Spark()
    engine.sql(SMALL_QUERY.format(0))
    for name, work in SUITES[suite].steps(engine, Path(data), Path(queries)):
        for query, part in work.items() if isinstance(work, dict) else [("", work)]:
            print(json.dumps({"step": name, "query": query, **timed(part)}, default=plain), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
