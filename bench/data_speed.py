"""Times a partitioned write, PostgreSQL reads and writes, and folders of small files, on Firesteel and on Spark.

    python bench/data_speed.py [--engines spark,firesteel] [--rows 2000000]

Prints a Markdown table of the best of three runs. Fails if the engines' answers differ.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

COLUMNS = """id, CAST(abs(hash(id)) % 24 AS INT) AS hour, abs(hash(id, 1)) % 100000 / 100 AS amount,
    CAST(id % 9973 / 7 AS DECIMAL(12, 2)) AS price, concat('station ', abs(hash(id, 2)) % 600) AS station,
    timestamp_seconds(1600000000 + id * 3) AS started"""
FILE_COUNTS = (2_500, 5_000, 10_000)


def measure(folder: str, rows: int, database: dict[str, str]) -> None:
    """Runs on either engine."""
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate()
    spark.sql(f"SELECT {COLUMNS} FROM range({rows})").write.mode("ignore").parquet(f"{folder}/input")
    frame, table = spark.read.parquet(f"{folder}/input"), {**database, "dbtable": "rides"}
    ranges = {"partitionColumn": "id", "lowerBound": "0", "upperBound": str(rows), "numPartitions": "2"}

    def checksum(found: Any) -> Any:
        return found.selectExpr(f"sum(hash({', '.join(frame.columns)}))").head()[0]

    def lines(count: int) -> Callable[[], Any]:
        return lambda: spark.read.csv(f"{folder}/small{count}", "n BIGINT").groupBy().sum().head()[0]

    steps: dict[str, Callable[[], Any]] = {
        "Partitioned write": lambda: frame.write.partitionBy("hour").parquet(f"{folder}/{time.time_ns()}"),
        "PostgreSQL write": lambda: frame.write.format("jdbc").options(**table).mode("overwrite").save(),
        "PostgreSQL read": lambda: checksum(spark.read.format("jdbc").options(**table).load()),
        "PostgreSQL read, 2 ranges": lambda: checksum(spark.read.format("jdbc").options(**table, **ranges).load()),
        **{f"{count:,} small files": lines(count) for count in FILE_COUNTS},
    }
    results: dict[str, tuple[float, Any]] = {}
    for name, step in steps.items():
        for _ in range(3):
            started, answer = time.perf_counter(), step()
            results[name] = min(results.get(name, (1e9, None)), (time.perf_counter() - started, answer))
    print(json.dumps(results))


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import services

    from firesteel.engine import binary

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", default="spark,firesteel")
    parser.add_argument("--rows", type=int, default=2_000_000)
    arguments, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder, services.Postgres() as postgres:
        for count in FILE_COUNTS:
            Path(folder, f"small{count}").mkdir()
            for index in range(count):
                Path(folder, f"small{count}", f"{index}.csv").write_text(f"{index}\n" * 10)
        database = {**postgres.options, "sslmode": "disable", "driver": "org.postgresql.Driver"}
        program = ["--master", "local[*]", __file__, "measure", folder, str(arguments.rows), json.dumps(database)]
        for engine in arguments.engines.split(","):
            if engine == "spark":
                driver = services.debian("/usr/share/java/postgresql.jar", "libpostgresql-jdbc-java")
                output = services.run_spark(folder, "--driver-memory", "4g", "--driver-class-path", driver, *program)
            else:
                output = subprocess.check_output([binary(), "submit", *program], cwd=folder, text=True)
            results[engine] = json.loads(output.splitlines()[-1])
    print(f"| Seconds | {' | '.join(results)} | First / last |\n|---|{'---:|' * (len(results) + 1)}")
    for name in next(iter(results.values())):
        seconds, answers = zip(*(found[name] for found in results.values()), strict=True)
        print(f"| {name} | {' | '.join(f'{it:.2f}' for it in seconds)} | {seconds[0] / seconds[-1]:.1f} |")
        assert len(set(answers)) == 1, f"the engines disagree: {answers}"


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4]))
    else:
        main()
