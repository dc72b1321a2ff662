"""Random calls of every function, operator and cast.

A call starts as one of the examples that Spark gives for a function, and some arguments are swapped for awkward values
of their kind. It is shrunk by putting the example's arguments back.
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from engine import Engine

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
class Call:
    form: str
    args: tuple[str, ...]
    plain_args: tuple[str, ...]

    def on_constants(self) -> str:
        return self.form.format(*self.args)

    def on_columns(self) -> str:
        """Over `range(1)`."""
        return self.form.format(*(arg if "->" in arg else f"if(id = 0, {arg}, NULL)" for arg in self.args))

    def plainer(self, place: int) -> Call:
        return replace(self, args=(*self.args[:place], self.plain_args[place], *self.args[place + 1 :]))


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


def examples(spark: Engine) -> Iterator[Call]:
    """Spark's examples that are one call."""
    for (function,) in spark.run("SHOW FUNCTIONS")["rows"]:
        description = "\n".join(row[0] for row in spark.run(f"DESCRIBE FUNCTION EXTENDED `{function}`").get("rows", []))
        for name, inside in re.findall(r"> SELECT (\w+)\((.+?)\);", description):
            if (args := split_arguments(inside)) and not LEFT_OUT.search(f"{name}({inside})"):
                yield Call(f"{name}({', '.join(['{}'] * len(args))})", tuple(args), tuple(args))


def random_call(draws: random.Random, templates: list[Call]) -> Call:
    def value(kind: str | None = None) -> str:
        return draws.choice(VALUES[kind or draws.choice(list(VALUES))].split("; "))

    def swap(arg: str) -> str:
        kind = next((kind for kind, pattern in KINDS.items() if re.match(pattern, arg.lower())), None)
        return (
            arg
            if kind is None or "->" in arg or draws.random() < 0.3
            else value(kind if draws.random() < 0.9 else None)
        )

    if draws.random() < 0.15:
        kinds = draws.choices(["integer", "real", "real", "datetime", "interval", "string"], k=2)
        return Call(f"({{}}) {draws.choice(OPERATORS)} ({{}})", tuple(map(value, kinds)), ("1", "1"))
    if draws.random() < 0.15:
        return Call(f"{draws.choice(['cast', 'try_cast'])}({{}} AS {draws.choice(TYPES)})", (value(),), ("1",))
    template = draws.choice(templates)
    return replace(template, args=tuple(map(swap, template.args)))
