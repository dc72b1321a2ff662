"""Times unusual shapes of data and plans at two sizes, on Firesteel and on Spark, and checks that their answers agree.

    python bench/shapes.py [--alone] [NAME ...]      (with `pyspark`, Java and `firesteel` at hand)

The second size is ten times the first. Spark runs only the first, and `--alone` leaves it out. Prints a Markdown
table. Fails if an answer differs, if Firesteel is slower than Spark, or if its time grows much faster than its input.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

# Ten times the input may take this many times as long, or else these few seconds.
MOST_GROWTH, NEGLIGIBLE = 25, 0.25

Shape = Callable[[SparkSession, int], Any]
# By name, the work and its larger size.
SHAPES: dict[str, tuple[Shape, int]] = {}


def shape(size: int) -> Callable[[Shape], Shape]:
    return lambda work: SHAPES.setdefault(work.__name__, (work, size))[0]


def digest(frame: DataFrame) -> Any:
    """Reads every value."""
    return list(frame.selectExpr("count(*)", "sum(hash(*))").collect()[0])


def through(frame: DataFrame, kind: str, *folders: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        frame.write.format(kind).option("header", True).partitionBy(*folders).mode("overwrite").save(folder)
        return digest(frame.sparkSession.read.format(kind).option("header", True).load(folder))


def wide(spark: SparkSession, columns: int) -> DataFrame:
    return spark.range(10_000).selectExpr("id", *(f"id * {index} % 1009 AS c{index}" for index in range(columns)))


def long_strings(spark: SparkSession, length: int) -> DataFrame:
    return spark.range(2000).selectExpr("id", f"concat(repeat('lorem ipsum ', {length // 12}), id * 7 % 500) AS text")


def nested(spark: SparkSession, depth: int) -> DataFrame:
    value = reduce(
        lambda inner, level: f"named_struct('n', id % {level + 2}, 'inner', {inner})", range(depth), "id % 99"
    )
    return spark.range(100_000).selectExpr(f"{value} AS value")


def skewed(spark: SparkSession, rows: int) -> DataFrame:
    """Nine rows in ten have one key."""
    return spark.range(rows).selectExpr("id", "if(id % 10 = 0, id, -1) AS key", "xxhash64(id) % 1000000 AS value")


def scattered(spark: SparkSession, rows: int) -> DataFrame:
    return spark.range(rows).selectExpr("id", "xxhash64(id) AS key", "concat('customer-', hash(id)) AS name")


@shape(2000)
def columns_in_parquet(spark: SparkSession, size: int) -> Any:
    return through(wide(spark, size), "parquet")


@shape(2000)
def columns_in_csv(spark: SparkSession, size: int) -> Any:
    return through(wide(spark, size), "csv")


@shape(2000)
def columns_in_json(spark: SparkSession, size: int) -> Any:
    return through(wide(spark, size), "json")


@shape(2000)
def columns_summed(spark: SparkSession, size: int) -> Any:
    return digest(wide(spark, size).groupBy("c7").sum())


@shape(2000)
def columns_joined_and_sorted(spark: SparkSession, size: int) -> Any:
    frame = wide(spark, size)
    return digest(frame.join(frame.toDF("id", *map("d{}".format, range(size))), "id").orderBy("c3", "id").limit(5000))


@shape(2000)
def columns_cached_and_distinct(spark: SparkSession, size: int) -> Any:
    return digest(wide(spark, size).drop("id").cache().fillna(0).distinct())


@shape(2000)
def columns_added_one_by_one(spark: SparkSession, size: int) -> Any:
    frame = spark.range(1000)
    return digest(reduce(lambda it, index: it.withColumn(f"c{index}", F.col("id") + index), range(size), frame))


@shape(2000)
def columns_from_a_pivot(spark: SparkSession, size: int) -> Any:
    rows = spark.range(200 * size).selectExpr("id % 199 AS row", f"id % {size} AS name", "id")
    return digest(rows.groupBy("row").pivot("name").sum("id"))


@shape(100_000)
def long_strings_grouped_and_joined(spark: SparkSession, size: int) -> Any:
    frame = long_strings(spark, size)
    return digest(frame.join(frame.groupBy("text").count(), "text"))


@shape(100_000)
def long_strings_sorted(spark: SparkSession, size: int) -> Any:
    return digest(long_strings(spark, size).withColumn("rank", F.rank().over(Window.orderBy("text"))))


@shape(100_000)
def long_strings_searched(spark: SparkSession, size: int) -> Any:
    searches = "text LIKE '%m 12%'", "regexp_extract(text, '([0-9]+)', 1)", "size(split(text, ' '))", "right(text, 9)"
    return digest(long_strings(spark, size).selectExpr(*searches))


@shape(100_000)
def long_strings_in_parquet(spark: SparkSession, size: int) -> Any:
    return through(long_strings(spark, size), "parquet")


@shape(50)
def nesting_in_parquet(spark: SparkSession, size: int) -> Any:
    return through(nested(spark, size), "parquet")


@shape(50)
def nesting_in_json(spark: SparkSession, size: int) -> Any:
    return through(nested(spark, size), "json")


@shape(50)
def nesting_grouped(spark: SparkSession, size: int) -> Any:
    return digest(nested(spark, size).groupBy("value").count())


@shape(50_000)
def long_arrays(spark: SparkSession, size: int) -> Any:
    arrays = spark.range(100).selectExpr(f"transform(sequence(1, {size}), x -> hash(x, id) % {size}) AS a")
    return digest(arrays.selectExpr("size(a)", "explode(array_intersect(array_sort(a), array_distinct(reverse(a))))"))


@shape(1000)
def many_unions(spark: SparkSession, size: int) -> Any:
    parts = (spark.range(0, 100, 1, 1).withColumn("part", F.lit(index)) for index in range(size))
    return digest(reduce(lambda a, b: a.unionByName(b), parts))


@shape(200)
def many_joins(spark: SparkSession, size: int) -> Any:
    parts = (spark.range(10_000).selectExpr("id", f"id % {index + 2} AS c{index}") for index in range(size))
    return digest(reduce(lambda a, b: a.join(b, "id"), parts))


@shape(2000)
def many_branches(spark: SparkSession, size: int) -> Any:
    branches = " ".join(f"WHEN {index} THEN 'name number {index}'" for index in range(size))
    return digest(spark.range(500_000).selectExpr(f"CASE id % {size} {branches} END"))


@shape(50_000)
def long_in_list(spark: SparkSession, size: int) -> Any:
    return digest(spark.range(1_000_000).where(f"id IN ({', '.join(map(str, range(0, 7 * size, 7)))})"))


@shape(2000)
def many_small_files(spark: SparkSession, size: int) -> Any:
    return through(spark.range(20 * size).withColumn("part", F.col("id") % size), "parquet", "part")


@shape(2000)
def many_rdd_partitions(spark: SparkSession, size: int) -> Any:
    pairs = spark.sparkContext.parallelize(range(5 * size), size).map(lambda number: (number % 97, number))
    return pairs.join(pairs.reduceByKey(max), size).distinct().count()


@shape(10_000_000)
def skewed_groups(spark: SparkSession, size: int) -> Any:
    calls = F.countDistinct("value"), F.size(F.collect_list("id")), F.median("value")
    return digest(skewed(spark, size).groupBy("key").agg(*calls))


@shape(10_000_000)
def skewed_join(spark: SparkSession, size: int) -> Any:
    return digest(skewed(spark, size).join(spark.range(-1, size).toDF("key"), "key", "full"))


@shape(10_000_000)
def skewed_window(spark: SparkSession, size: int) -> Any:
    window = Window.partitionBy("key").orderBy("value", "id")
    return digest(skewed(spark, size).select(F.sum("id").over(window.rowsBetween(-50, 50)), F.rank().over(window)))


@shape(10_000_000)
def large_sort_written(spark: SparkSession, size: int) -> Any:
    return through(scattered(spark, size).orderBy("name", "id"), "parquet")


@shape(10_000_000)
def large_join_on_strings(spark: SparkSession, size: int) -> Any:
    return digest(scattered(spark, size).join(scattered(spark, size).toDF("other", "hash", "name"), "name"))


@shape(10_000_000)
def large_set_operations(spark: SparkSession, size: int) -> Any:
    return digest(scattered(spark, size).select("key").exceptAll(scattered(spark, size // 2).select("key")).distinct())


@shape(100_000)
def join_on_ranges(spark: SparkSession, size: int) -> Any:
    spans = spark.range(size // 10).selectExpr("id * 10 AS first", "id * 10 + 14 AS last")
    return digest(spark.range(size).join(spans, F.expr("id BETWEEN first AND last")))


def measure(names: list[str], divisors: list[int]) -> dict[str, list[tuple[float, Any]]]:
    """Seconds and an answer for each shape and size, on whichever engine runs this script."""
    settings = {"spark.ui.enabled": False, "spark.driver.memory": "8g", "spark.sql.shuffle.partitions": 4}
    spark = SparkSession.builder.master("local[*]").config(map=dict(settings)).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    through(spark.range(1000).distinct(), "parquet")
    spark.sparkContext.range(10).count()
    results: dict[str, list[tuple[float, Any]]] = {}
    for name in names or SHAPES:
        work, size = SHAPES[name]
        for divisor in divisors:
            start = time.perf_counter()
            answer = work(spark, size // divisor)
            results.setdefault(name, []).append((time.perf_counter() - start, answer))
            spark.catalog.clearCache()
    return results


def run(launcher: list[str], names: list[str], divisors: list[int]) -> Any:
    command = [*launcher, __file__, "--measure", json.dumps([names, divisors])]
    environment = {**os.environ, "PYSPARK_PYTHON": sys.executable}
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
    return json.loads(output.splitlines()[-1])


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--measure"]:
        print(json.dumps(measure(*json.loads(arguments[1]))))
        return 0
    names, is_good = [name for name in arguments if name != "--alone"], True
    ours = run([os.environ.get("FIRESTEEL", "firesteel"), "submit"], names, [10, 1])
    theirs = {} if "--alone" in arguments else run([sys.executable], names, [10])
    print("| Shape, in seconds | Size | Spark | Firesteel | At ten times the size | |\n|---|--:|--:|--:|--:|---|")
    for name, ((small, answer), (large, _)) in ours.items():
        [(other, expected)] = theirs.get(name, [(None, answer)])
        faults = {
            "answers differ": answer != expected,
            "slower": other is not None and other < small,
            "grows too fast": large > max(MOST_GROWTH * small, NEGLIGIBLE),
        }
        is_good &= not any(faults.values())
        cells = name.replace("_", " "), f"{SHAPES[name][1] // 10:,}", f"{other:.2f}" if other else ""
        print("|", " | ".join(cells), f"| {small:.2f} | {large:.2f} |", ", ".join(filter(faults.get, faults)), "|")
    return 0 if is_good else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
