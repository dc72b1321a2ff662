"""Plots the time of one pass over a cached dataset as less and less of it fits in memory.

    firesteel submit bench/cache_curve.py docs/cache-curve.svg

The share is set through the budget, of which cached blocks may take three quarters.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

import inputs
from pyspark import StorageLevel
from pyspark.sql import SparkSession

SHARES = (100, 75, 50, 25, 0)
LEVELS = {"MEMORY_AND_DISK": StorageLevel.MEMORY_AND_DISK_DESER, "MEMORY_ONLY": StorageLevel(False, True, False, True)}
COLOURS = ("#1f77b4", "#d95f02")
# What all of lineitem takes as cached blocks, and the least budget in which a query has room to work.
CACHED_MB, LEAST_MB = 400, 8
PASS = "SELECT l_returnflag, sum(l_extendedprice * l_discount), max(l_shipdate), max(l_comment) FROM items GROUP BY 1"


def pass_seconds(table: Path, level: StorageLevel, share: int) -> float:
    budget = max(CACHED_MB * share // 75, LEAST_MB)
    spark = SparkSession.builder.config("spark.driver.memory", f"{budget}m").getOrCreate()
    items = spark.read.parquet(str(table)).persist(level)
    items.createOrReplaceTempView("items")
    times = []
    for _ in range(5):
        start = time.perf_counter()
        spark.sql(PASS).collect()
        times.append(time.perf_counter() - start)
    spark.stop()
    return min(times[1:])


def plot(curves: dict[str, list[float]]) -> str:
    most = max(map(max, curves.values()))
    parts = ['<rect width="560" height="300" fill="white"/>', '<path d="M60 20V250H520" fill="none" stroke="#888"/>']
    parts += [f'<text x="{50 + 110 * step}" y="268">{share}%</text>' for step, share in enumerate(SHARES)]
    parts += [f'<text x="10" y="{254 - 220 * half / 2}">{most * half / 2:.2f} s</text>' for half in range(3)]
    parts.append('<text x="190" y="290">Share of the data that fits in memory</text>')
    for line, (name, times) in enumerate(curves.items()):
        points = " ".join(f"{60 + 110 * step},{250 - 220 * seconds / most:.0f}" for step, seconds in enumerate(times))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[line]}" stroke-width="2"/>')
        parts.append(f'<text x="75" y="{36 + 18 * line}" fill="{COLOURS[line]}">{name}</text>')
    opening = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="560" height="300" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def main(picture: str) -> None:
    table = inputs.make(inputs.DEFAULT_ROOT, "tpch", 1) / "lineitem.parquet"
    curves = {name: [pass_seconds(table, level, share) for share in SHARES] for name, level in LEVELS.items()}
    for name, times in curves.items():
        print(f"| {name} |", " | ".join(f"{seconds:.2f}" for seconds in times), "|")
    Path(picture).write_text(plot(curves))


if __name__ == "__main__":
    main(*sys.argv[1:])
