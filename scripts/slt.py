"""Reads and runs `.slt` files, and records their expected results from real Spark.

    python scripts/slt.py tests/sql/FILE.slt ...      (with `pyspark` and Java, not under Firesteel)

A file is one session. Its records are separated by blank lines, and lines that start with `#` before one are comments:

    statement ok            query T rowsort         query error DIVIDE_BY_ZERO
    SET a = b               SELECT 1, ''            SELECT 1 / 0
                            ----
                            1 (empty)

Values are as `show` prints them. The letters after `query` are not checked. The time zone starts as UTC.
"""

from __future__ import annotations

import re
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

MAX_ROWS = 10_000


@dataclass(frozen=True)
class Record:
    comments: str
    header: str
    sql: str
    rows: tuple[str, ...]

    @property
    def condition(self) -> str | None:
        words = self.header.split()
        return "".join(words[2:3]) if words[1:2] == ["error"] else None

    def __str__(self) -> str:
        result = ["----", *self.rows] if self.header.startswith("query") and self.condition is None else []
        return self.comments + "\n".join([self.header, self.sql, *result]).rstrip()


def read(path: Path) -> list[Record]:
    records, comments = [], ""
    for block in path.read_text().strip().split("\n\n"):
        lines = block.strip("\n").split("\n")
        while lines and lines[0].startswith("#"):
            comments += lines.pop(0) + "\n"
        if not lines:
            comments += "\n"
            continue
        split = lines.index("----") if "----" in lines else len(lines)
        records.append(Record(comments, lines[0], "\n".join(lines[1:split]), tuple(lines[split + 1 :])))
        comments = ""
    return records


def new_session(spark: SparkSession) -> SparkSession:
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "UTC")
    return session


def _rows(frame: DataFrame) -> list[str]:
    """In the vertical layout each value has a line of its own, so none can be mistaken for a border."""
    if not frame.columns:
        return []
    shown = frame.toDF(*["col"] * len(frame.columns))._show_string(MAX_ROWS, False, True)  # type: ignore[operator]
    records = [record.split("\n")[1:] for record in ("\n" + shown.rstrip("\n")).split("\n-RECORD ")[1:]]
    return [" ".join(line.removeprefix(" col | ").rstrip() or "(empty)" for line in lines) for lines in records]


def run(session: SparkSession, record: Record) -> Record:
    """The record as this engine would have it. An expected condition also stands for its sub-conditions."""
    kind = record.header.split()[0]
    try:
        rows = _rows(session.sql(record.sql))
    except Exception as error:
        # A failed Spark job arrives as a plain Java error, with the condition in its text.
        named = re.search(r"\[([A-Z][A-Z_.]+)\]", str(error))
        condition = getattr(error, "getCondition", str)() or (named[1] if named else "UNKNOWN")
        if record.condition and condition.startswith(record.condition + "."):
            condition = record.condition
        return replace(record, header=f"{kind} error {condition}", rows=())
    if kind == "statement":
        return replace(record, header="statement ok", rows=())
    header = record.header if record.condition is None else "query T"
    return replace(record, header=header, rows=tuple(sorted(rows) if "rowsort" in header else rows))


def main() -> None:
    with tempfile.TemporaryDirectory() as warehouse:
        builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
        builder = builder.config("spark.sql.shuffle.partitions", "2").config("spark.sql.warehouse.dir", warehouse)
        spark = builder.getOrCreate()
        if type(spark).__module__.startswith("firesteel"):
            sys.exit("Expected results come from Spark, and this is Firesteel.")
        spark.sparkContext.setLogLevel("OFF")
        for path in map(Path, sys.argv[1:]):
            session = new_session(spark)
            path.write_text("\n\n".join(str(run(session, record)) for record in read(path)) + "\n")


if __name__ == "__main__":
    main()
