"""One engine, as a process that answers SQL sent on its standard input. Run as a script, it is that process."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
from typing import Any

# `spark-submit` does not pass its standard input on.
SPARK = [sys.executable]
# Interpreting spares Spark a compilation for each tiny query.
SETTINGS = {
    "spark.master": "local[1]",
    "spark.ui.enabled": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.shuffle.partitions": "1",
}
FIRESTEEL = [os.environ.get("FIRESTEEL", "firesteel"), "submit"]
MARK = "answer "


class Engine:
    def __init__(self, launcher: list[str]) -> None:
        self._process = subprocess.Popen(
            [*launcher, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )

    def run(self, sql: str, view: str = "") -> dict[str, Any]:
        """`rows`, or `error`. A query that becomes a view is analyzed only now, and not at each use."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps([sql, view]), file=self._process.stdin, flush=True)
        return dict(json.loads(next(line for line in self._process.stdout if line.startswith(MARK)).removeprefix(MARK)))

    def stop(self) -> None:
        self._process.communicate()


def serve() -> None:
    from pyspark.sql import SparkSession

    logging.disable(logging.CRITICAL)
    spark = SparkSession.builder.config(map=dict(SETTINGS)).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    for line in sys.stdin:
        try:
            sql, view = json.loads(line)
            frame = spark.sql(sql)
            if view:
                frame.createOrReplaceTempView(view)
            answer: dict[str, Any] = {"rows": [] if view else [list(row) for row in frame.collect()]}
        except Exception as error:
            answer = {"error": getattr(error, "getCondition", str)() or type(error).__name__}
        print(MARK + json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    serve()
