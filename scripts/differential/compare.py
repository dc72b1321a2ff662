"""Runs seeded random calls, expressions and queries on Spark and on Firesteel, and prints what differs, shrunk.

    python scripts/differential/compare.py --seed 1 --calls 2000 --expressions 5000 --queries 500

It needs `pyspark` and Java, and `firesteel` on the path. A difference is *silent* when both engines give rows and those
differ, or when only Firesteel gives any. It exits with 1 if there is one.
"""

from __future__ import annotations

import argparse
import math
import random
import sys
from collections import Counter
from typing import Any

import calls
import expressions
import queries
from calls import Call
from engine import FIRESTEEL, SPARK, Engine
from expressions import Expression

ZONES = ["UTC", "America/Los_Angeles", "Asia/Kathmandu"]
# So many expressions share a query, and so many queries share their settings and data.
TOGETHER = 16
ROUND = 100
ROWS_PER_CASE = 4


def close(a: Any, b: Any) -> bool:
    """Java's and Rust's mathematical functions may differ in the last digit."""
    try:
        return bool(
            a == b
            or ("." in a and "." in b and float(a) != float(b) and math.isclose(float(a), float(b), rel_tol=1e-14))
        )
    except (TypeError, ValueError):
        return False


def type_and_text(sql: str) -> str:
    return f"typeof({sql}), CAST({sql} AS STRING)"


class Comparison:
    def __init__(self) -> None:
        self.spark, self.ours = Engine(SPARK), Engine(FIRESTEEL)
        self.tally: Counter[str] = Counter()
        self.settings = ""

    def both(self, sql: str, view: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
        return self.spark.run(sql, view), self.ours.run(sql, view)

    def configure(self, ansi: bool, zone: str) -> None:
        self.settings = f"ANSI {'on' if ansi else 'off'}, {zone}"
        self.both(f"SET spark.sql.ansi.enabled = {ansi}")
        self.both(f"SET TIME ZONE '{zone}'")

    def verdict(self, want: dict[str, Any], got: dict[str, Any]) -> str:
        if "error" in want:
            return "same" if "error" in got else "silent: only Spark fails"
        if "error" in got:
            return "only Firesteel fails"
        same = len(want["rows"]) == len(got["rows"]) and all(
            all(map(close, a, b)) for a, b in zip(want["rows"], got["rows"], strict=True)
        )
        return "same" if same else "silent: other values"

    def report(self, verdict: str, sql: str, want: dict[str, Any], got: dict[str, Any]) -> None:
        print(f"{verdict} ({self.settings})\n  {sql}\n  Spark:     {want}\n  Firesteel: {got}", flush=True)

    def try_call(self, call: Call) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """Constants are folded and columns are not, so Firesteel is asked both ways."""
        want, got = self.both(f"SELECT {type_and_text(call.on_constants())}")
        if "error" in want and "error" in got:
            return "same" if want["error"].split(".")[0] == got["error"].split(".")[0] else "other error", want, got
        if self.verdict(want, got) == "same":
            by_column = self.ours.run(f"SELECT {type_and_text(call.on_columns())} FROM range(1)")
            if "rows" in by_column and by_column["rows"][0][0] == got["rows"][0][0] and by_column != got:
                return "silent: other values on columns", want, by_column
        return self.verdict(want, got), want, got

    def call(self, call: Call) -> None:
        verdict, want, got = self.try_call(call)
        self.tally[verdict] += 1
        if verdict != "same":
            for place in range(len(call.args)):
                if (plainer := self.try_call(call.plainer(place)))[0] == verdict:
                    call, (_, want, got) = call.plainer(place), plainer
            self.report(verdict, call.on_constants(), want, got)

    def select(self, cases: list[Expression], rows: range) -> str:
        columns = ", ".join(type_and_text(case.sql) for case in cases)
        return f"SELECT {columns} FROM awkward WHERE id BETWEEN {rows[0]} AND {rows[-1]}"

    def expressions(self, cases: list[Expression], rows: range) -> None:
        """Spark is slow to ask, so the cases that Firesteel answers go to it together."""
        answered = [case for case in cases if "rows" in self.ours.run(self.select([case], rows))]
        if answered and self.verdict(*self.both(self.select(answered, rows))) == "same":
            self.tally["same"] += len(answered)
            cases = [case for case in cases if case not in answered]
        for case in cases:
            verdict = self.verdict(*self.both(self.select([case], rows)))
            self.tally[verdict] += 1
            if verdict != "same":
                self.shrink(case, rows)

    def shrink(self, case: Expression, rows: range) -> None:
        smaller = [(part, rows) for part in case.parts if part.parts] + [
            (case, range(row, row + 1)) for row in rows if len(rows) > 1
        ]
        for part, some in smaller:
            if self.verdict(*self.both(self.select([part], some))) != "same":
                return self.shrink(part, some)
        want, got = self.both(self.select([case], rows))
        operands = self.spark.run(self.select(list(case.parts), rows)).get("rows", [[]])[0][1::2]
        return self.report(self.verdict(want, got), f"{case.sql} on {operands}", want, got)

    def query(self, sql: str) -> None:
        want, got = self.both(f"SELECT * FROM ({sql}) ORDER BY a, b, c")
        # Spark refuses some shapes of subquery that have one right answer.
        verdict = "not run by Spark" if "error" in want and "error" not in got else self.verdict(want, got)
        self.tally[verdict] += 1
        if verdict not in ("same", "not run by Spark"):
            self.report(verdict, sql, want, got)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--expressions", type=int, default=1000)
    parser.add_argument("--queries", type=int, default=100)
    args = parser.parse_args()
    draws, comparison = random.Random(args.seed), Comparison()
    generator = expressions.Generator(draws)
    for number in range(math.ceil(args.expressions / TOGETHER)):
        if number % ROUND == 0:
            comparison.configure(number // ROUND % 2 == 0, draws.choice(ZONES))
            comparison.both(expressions.table(draws), "awkward")
        first = draws.randrange(expressions.ROWS - ROWS_PER_CASE)
        comparison.expressions([generator.expression() for _ in range(TOGETHER)], range(first, first + ROWS_PER_CASE))
    for number in range(args.queries):
        if number % 50 == 0:
            tables = {name: queries.table(draws) for name in queries.TABLES}
            comparison.settings = str(tables)
            for name, rows in tables.items():
                comparison.both(rows, name)
        comparison.query(queries.Generator(draws).query())
    examples = calls.examples(comparison.spark) if args.calls else []
    templates = [call for call in examples if "rows" in comparison.try_call(call)[1]]
    for number in range(args.calls):
        if number % ROUND == 0:
            comparison.configure(number // ROUND % 2 == 0, draws.choice(ZONES))
        comparison.call(calls.random_call(draws, templates))
    comparison.spark.stop()
    comparison.ours.stop()
    print(dict(comparison.tally))
    sys.exit(any(verdict.startswith("silent") for verdict in comparison.tally))


if __name__ == "__main__":
    main()
