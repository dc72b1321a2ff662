"""Groups, and then sorts, an RDD of four times the memory budget, and fails if an answer is wrong.

    firesteel submit --driver-memory 512m --conf spark.python.worker.memory=128m bench/rdd_budget.py

Prints the seconds of each, and the peak resident memory of the engine and of the largest worker.
"""

from __future__ import annotations

import re
import sys
import time
from pathlib import Path

import psutil
from pyspark import SparkContext

from firesteel.rdd.spilling import bytes_of

VALUE_BYTES = 1000
KEYS = 50_021


def peak_megabytes(process: psutil.Process) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) >> 10


def main() -> bool:
    context = SparkContext.getOrCreate()
    count = 4 * bytes_of(context.getConf().get("spark.driver.memory") or "512m") // VALUE_BYTES
    pairs = context.range(count, numSlices=4).map(lambda number: (number % KEYS, f"{number:{VALUE_BYTES}}"))
    engine, is_right = psutil.Process().children()[0], True
    for name, values in {
        "groupByKey": lambda: pairs.groupByKey().values().flatMap(iter),
        "sortByKey": lambda: pairs.sortByKey().values(),
    }.items():
        start = time.perf_counter()
        is_right &= values().map(int).sum() == count * (count - 1) // 2
        workers = max(map(peak_megabytes, engine.children()))
        print(f"{name}: {time.perf_counter() - start:.1f} s, engine {peak_megabytes(engine)} MB, worker {workers} MB")
    return is_right


if __name__ == "__main__":
    sys.exit(not main())
