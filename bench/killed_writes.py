"""Kills an overwrite with SIGKILL at random moments, and checks that the table is then wholly old or wholly new.

python bench/killed_writes.py [--kills 50] [--seed 0] [--format parquet] [local] [s3] [hdfs]
"""

from __future__ import annotations

import argparse
import contextlib
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import firesteel

ROWS, PARTITIONS = 60_000, 30


def overwrite(spark: Any, url: str, form: str, generation: int) -> None:
    rows = spark.range(0, ROWS, 1, 2).selectExpr("id", f"{generation} AS generation", f"id % {PARTITIONS} AS part")
    rows.write.format(form).partitionBy("part").mode("overwrite").save(url)


def generation_of(spark: Any, url: str, form: str) -> int:
    found = spark.read.format(form).load(url).groupBy("generation").agg({"id": "sum"}).collect()
    assert [row[1] for row in found] == [sum(range(ROWS))], f"the table is torn: {found}"
    return int(found[0][0])


def doomed(spark: Any, url: str, form: str, generation: int) -> None:
    with contextlib.suppress(Exception):
        overwrite(spark, url, form, generation)


def is_mid_commit(spark: Any, url: str) -> bool:
    hadoop = spark._jvm.org.apache.hadoop.fs
    return bool(hadoop.FileSystem.get(None).globStatus(hadoop.Path(url, "_firesteel_commits/*.json")))


def prove(url: str, settings: dict[str, str], kills: int, seed: int, form: str = "parquet") -> Counter[str]:
    """How often the table was found old, new, and new only once its commit had been finished by the reader."""
    chance, outcomes, current = random.Random(seed), Counter[str](), 0
    spark = firesteel.session({"spark.master": "local[2]", **settings})
    try:
        overwrite(spark, url, form, current)
        started = time.monotonic()
        overwrite(spark, url, form, current)
        usual = time.monotonic() - started
        for generation in range(1, kills + 1):
            writer = threading.Thread(target=doomed, args=(spark, url, form, generation))
            writer.start()
            time.sleep(chance.uniform(0, 1.2 * usual))
            spark.sparkContext.engine._process.kill()
            writer.join()
            with contextlib.suppress(Exception):
                spark.stop()
            spark = firesteel.session({"spark.master": "local[2]", **settings})
            was_interrupted, found = is_mid_commit(spark, url), generation_of(spark, url, form)
            assert found in (current, generation)
            outcomes["old" if found == current else "finished by the reader" if was_interrupted else "new"] += 1
            current = found
    finally:
        spark.stop()
    return outcomes


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import services

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=["local", "s3"])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", default="parquet")
    arguments = parser.parse_args()
    for store in arguments.stores:
        with {"local": tempfile.TemporaryDirectory, "s3": services.S3, "hdfs": services.Hdfs}[store]() as place:
            url, settings = f"{place}/table" if store == "local" else place.url(), getattr(place, "settings", {})
            print(store, dict(prove(url, settings, arguments.kills, arguments.seed, arguments.format)), flush=True)


if __name__ == "__main__":
    main()
