"""Runs random calls of functions, operators and casts on Spark and on Firesteel, and prints those that differ.

    python scripts/compare_functions.py [--seed 1] [--cases 2000] [--no-ansi]     (with `pyspark`, Java and `firesteel`)

A call starts as one of the examples that Spark gives for a function, and some arguments are swapped for awkward values
of their kind. Each is run on constants and, on Firesteel, on columns too. A call that differs is shrunk by putting the
example's arguments back. Only a *silent* difference, in which both engines answer, makes the run fail.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import random
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

VALUES = {
    "integer": "0; 1; -1; 2; -13; 64; 255; 2147483647; -2147483648; -128Y; 32767S; 9223372036854775807L; int(NULL)",
    "real": "0.5; -2.675; 123456.789; 1e10D; -0.0D; 1.005D; 0.1F; 1e-7D; 1e308D; double('nan'); float('-inf'); "
    "99999999999999999999999999999999999999BD; cast(1.25 AS decimal(38, 18)); double(NULL)",
    "datetime": "'2020-02-29'; '2021-03-14 02:30:00'; '2020-1-5'; '0001-01-01'; '2020-01-01T10:00:00Z'; date(NULL); "
    "date'1582-10-10'; timestamp'2021-11-07 01:30:00-08:00'; timestamp_ntz'2021-03-14 02:30:00.123456'",
    "interval": "interval -14 months; interval 1 day; interval 25 hours; make_interval(1, 2, 0, 3, 4, 5, 6.7)",
    "array": "array(); array(1, 2, 2, NULL); array('b', 'a', NULL, ''); array(0D, -0.0D, double('nan')); "
    "array(array(1), array(), NULL); cast(NULL AS array<int>); array(struct(1, 'a'), struct(1, NULL))",
    "map": "map(); map(1, 'a', 2, NULL); map('a', 1, 'b', 2); cast(NULL AS map<int, string>)",
    "binary": "x''; x'616263'",
    "string": r"''; ' '; 'abc'; ' a b '; 'ÄßÇ 日本😀'; 'a,b,,c'; '12'; '-1.5'; '%'; 'aXbXc'; 'a\nb\n'; string(NULL)",
}
KINDS = {
    "integer": r"-?\d+l?$",
    "real": r"-?[\d.]+[fd]?$",
    "datetime": r"(date|timestamp\w*)? ?'\d{4}-",
    "interval": "interval",
    "array": r"array\(",
    "map": r"map\(",
    "binary": "x'",
    "string": "['\"]",
}
OPERATORS = ["+", "-", "*", "/", "%", "div", "=", "<", "<=>"]
TYPES = ["tinyint", "int", "bigint", "float", "double", "decimal(5, 2)", "string", "boolean", "date", "timestamp"]
# Answers that change from run to run, calls that can be asked for gigabytes, and functions that give many rows.
LEFT_OUT = re.compile(
    r"rand|uuid|shuffle|uniform|current|local|aes_enc|reflect|java_|repeat|space|pad|sequence|array_insert"
    r"|explode|inline|stack|=>| (from|in|as|placing) ",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Case:
    form: str
    args: tuple[str, ...]
    plain_args: tuple[str, ...]

    def on_constants(self) -> str:
        return "SELECT " + self.form.format(*self.args)

    def on_columns(self) -> str:
        args = (arg if "->" in arg else f"if(id = 0, {arg}, NULL)" for arg in self.args)
        return f"SELECT {self.form.format(*args)} FROM range(1)"


class Engine:
    """A process of this script that answers one statement a line."""

    def __init__(self, launcher: list[str], ansi: bool) -> None:
        command, environment = [*launcher, __file__, "--serve"], {**os.environ, "PYSPARK_PYTHON": sys.executable}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        self.ask(f"SET spark.sql.ansi.enabled = {ansi}")
        self.ask("SET TIME ZONE 'America/Los_Angeles'")

    def ask(self, sql: str) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(sql), file=self.process.stdin, flush=True)
        answer: dict[str, Any] = json.loads(self.process.stdout.readline())
        return answer


def serve() -> None:
    from pyspark.sql import SparkSession

    logging.disable(logging.CRITICAL)
    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    for line in sys.stdin:
        try:
            frame = spark.sql(json.loads(line))
            shown = frame.toDF(*["c"] * len(frame.columns))._show_string(10_000, False)  # type: ignore[operator]
            rows = [row.strip("|").rstrip() for row in shown.split("\n")[3:] if row.startswith("|")]
            answer: dict[str, Any] = {"type": frame.schema[0].dataType.simpleString(), "rows": rows}
        except Exception as error:
            answer = {"error": (getattr(error, "getCondition", str)() or "").split(".")[0]}
        print(json.dumps(answer), flush=True)


def split_arguments(text: str) -> list[str] | None:
    """The arguments between a call's parentheses, unless the text closes those."""
    args, depth = [""], 0
    for token in re.findall(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|.""", text):
        depth += (token == "(") - (token == ")")
        if depth < 0:
            return None
        if token == "," and depth == 0:
            args.append("")
        else:
            args[-1] += token
    return [arg.strip() for arg in args]


def examples(spark: Engine, ours: Engine) -> list[Case]:
    """Spark's examples that are one call, and on which the engines agree."""
    cases = []
    for function in spark.ask("SHOW FUNCTIONS")["rows"]:
        description = "\n".join(spark.ask(f"DESCRIBE FUNCTION EXTENDED `{function}`").get("rows", []))
        for name, inside in re.findall(r"> SELECT (\w+)\((.+?)\);", description):
            if (args := split_arguments(inside)) and not LEFT_OUT.search(f"{name}({inside})"):
                cases.append(Case(f"{name}({', '.join(['{}'] * len(args))})", tuple(args), tuple(args)))
    return [case for case in cases if "rows" in ours.ask(case.on_constants()) and not difference(case, spark, ours)]


def random_case(rng: random.Random, templates: list[Case]) -> Case:
    def value(kind: str | None = None) -> str:
        return rng.choice(VALUES[kind or rng.choice(list(VALUES))].split("; "))

    def swap(arg: str) -> str:
        kind = next((kind for kind, pattern in KINDS.items() if re.match(pattern, arg.lower())), None)
        return arg if kind is None or "->" in arg or rng.random() < 0.3 else value(kind if rng.random() < 0.9 else None)

    if rng.random() < 0.15:
        kinds = rng.choices(["integer", "real", "real", "datetime", "interval", "string"], k=2)
        return Case(f"({{}}) {rng.choice(OPERATORS)} ({{}})", tuple(map(value, kinds)), ("1", "1"))
    if rng.random() < 0.15:
        return Case(f"{rng.choice(['cast', 'try_cast'])}({{}} AS {rng.choice(TYPES)})", (value(),), ("1",))
    template = rng.choice(templates)
    return replace(template, args=tuple(map(swap, template.args)))


def difference(case: Case, spark: Engine, ours: Engine) -> tuple[str, str] | None:
    """How the engines differ on a case, and their answers."""
    expected, got = spark.ask(case.on_constants()), ours.ask(case.on_constants())
    if expected == got:
        by_column = ours.ask(case.on_columns())
        same = "rows" not in got or by_column.get("type") != got["type"] or by_column == got
        return None if same else ("silent", f"{got} on constants, {by_column} on columns")
    kinds = {(True, True): "silent", (True, False): "refused", (False, True): "accepted", (False, False): "other error"}
    return kinds["rows" in expected, "rows" in got], f"Spark {expected}, Firesteel {got}"


def shrink(case: Case, kind: str, spark: Engine, ours: Engine) -> Case:
    for place, plain in enumerate(case.plain_args):
        simpler = replace(case, args=(*case.args[:place], plain, *case.args[place + 1 :]))
        if (found := difference(simpler, spark, ours)) and found[0] == kind:
            case = simpler
    return case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--ansi", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    spark = Engine([sys.executable], options.ansi)
    ours = Engine([os.environ.get("FIRESTEEL", "firesteel"), "submit"], options.ansi)
    rng, templates, tally = random.Random(options.seed), examples(spark, ours), Counter[str]()
    for _ in range(options.cases):
        case = random_case(rng, templates)
        kind, _answers = difference(case, spark, ours) or ("same", "")
        tally[kind] += 1
        if kind != "same":
            case = shrink(case, kind, spark, ours)
            print(case.on_constants(), "--", *difference(case, spark, ours) or (), flush=True)
    for engine in (spark, ours):
        engine.process.communicate()
    print(dict(tally))
    return 1 if tally["silent"] else 0


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve()
    else:
        sys.exit(main())
