"""Runs large work under a small and a large memory budget, and fails if the answers differ.

    tpcgen-cli tpch parquet -s 10 --output-dir DATA/tpch && firesteel submit bench/budgets.py DATA

Prints a Markdown table of seconds, and of the engine's peak resident memory.
"""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from pyspark.sql import SparkSession
from run import agree, query_folder
from steps import Rows, Spark, parquet_queries

BUDGETS = ("16g", "512m")
# About 4 GB.
WIDE = "SELECT id, xxhash64(id) AS h, repeat('x', 50) || xxhash64(id, 1) AS s FROM range(40000000)"
WINDOW = """
    SELECT sum(hash(before, total))
    FROM (SELECT lag(s) OVER w AS before, sum(id) OVER w AS total FROM wide WINDOW w AS ({} ORDER BY h))
"""
QUERIES = {
    "Sort of 40 million rows, 4 GB": """
        SELECT sum(hash(s, place))
        FROM (SELECT s, monotonically_increasing_id() AS place FROM (SELECT * FROM wide ORDER BY h OFFSET 1))
    """,
    "Window over those rows, a million partitions": WINDOW.format("PARTITION BY id % 1000003"),
    "Window over those rows, one partition": WINDOW.format(""),
    "Join of those rows with themselves, half on one key": """
        SELECT count(*), sum(hash(a.s, b.s))
        FROM (SELECT if(id < 3, 0, id) AS k, s FROM wide) AS a
        JOIN (SELECT if(id % 2 = 0, 0, id) AS k, s FROM wide) AS b USING (k)
    """,
}


def measure(work: Callable[[Spark], Rows], budget: str) -> tuple[Rows, str]:
    """Each piece of work has an engine of its own, since a process's peak never falls."""
    SparkSession.builder.config("spark.driver.memory", budget).getOrCreate()
    engine = Spark()
    engine.sql(f"CREATE TEMP VIEW wide AS {WIDE}")
    start = time.perf_counter()
    rows = work(engine)
    seconds = time.perf_counter() - start
    status = Path(f"/proc/{psutil.Process().children()[0].pid}/status").read_text()
    engine.session.stop()
    peak_kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    return rows, f"{seconds:.1f} s, {peak_kilobytes >> 10:,} MB"


def main(data: Path) -> bool:
    def all_queries(engine: Spark) -> Rows:
        return [row for work in parquet_queries(engine, data / "tpch", query_folder("tpch")).values() for row in work()]

    works: dict[str, Callable[[Spark], Rows]] = {"The 22 TPC-H queries, from Parquet": all_queries}
    works |= {name: lambda engine, text=text: engine.sql(text) for name, text in QUERIES.items()}
    print("| Work |", " | ".join(f"{budget} budget" for budget in BUDGETS), "|\n|---|--:|--:|")
    is_right = True
    for name, work in works.items():
        answers, cells = zip(*(measure(work, budget) for budget in BUDGETS), strict=True)
        is_right &= (is_same := agree(*answers))
        print(f"| {name} |", " | ".join(cells), "|" if is_same else "(differs) |", flush=True)
    return is_right


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
