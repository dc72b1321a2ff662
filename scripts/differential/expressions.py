"""Typed random expressions over awkward values."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass
from pathlib import Path

# For each type of `forms.txt`: its SQL type, and values in the form that a cast from STRING or a constructor takes.
VALUES: dict[str, tuple[str, list[str]]] = {
    "bool": ("BOOLEAN", ["true", "false"]),
    "tiny": ("TINYINT", ["0", "1", "-1", "7", "127", "-128"]),
    "small": ("INT", ["0", "1", "-1", "2", "3", "-2", "5", "12"]),
    "int": ("INT", ["0", "1", "-1", "2", "25", "-35", "1000", "65", "2147483647", "-2147483648"]),
    "long": (
        "BIGINT",
        ["0", "1", "-7", "4294967296", "9007199254740993", "9223372036854775807", "'-9223372036854775808'"],
    ),
    "float": ("FLOAT", ["0", "'-0.0'", "0.1", "2.5", "-3.5", "'NaN'", "'Infinity'", "3.4e38", "1e-10", "16777217"]),
    "double": (
        "DOUBLE",
        ["0", "'-0.0'", "0.1", "0.5", "2.5", "-1", "1234.5678", "'NaN'", "'-Infinity'", "1e308", "1e7", "1e-5"],
    ),
    "dec": ("DECIMAL(10,2)", ["0", "0.01", "0.5", "2.5", "-2.55", "3", "100", "99999999.99", "-99999999.99"]),
    "big": (
        "DECIMAL(38,10)",
        ["0", "0.0000000001", "1.5", "-123456789.987654321", "9999999999999999999999999999.9999999999"],
    ),
    "str": (
        "STRING",
        [
            "''",
            "' '",
            "'a'",
            "'ab'",
            "'Abc abC'",
            "' a,b '",
            "'a:1,b:2'",
            "'b12'",
            "'Straße'",
            "'ÉÇ日本'",
            "'😀b'",
            "'%_\\\\'",
            "'true'",
            "'1,x'",
        ],
    ),
    "digits": (
        "STRING",
        [
            "'0'",
            "'12'",
            "' 7 '",
            "'-3'",
            "'+4'",
            "'1.5'",
            "'1e2'",
            "'.5'",
            "'2147483648'",
            "'1d'",
            "''",
            "'NaN'",
            "'0x1F'",
        ],
    ),
    "daytext": (
        "STRING",
        [
            "'2020-02-29'",
            "'2021-02-29'",
            "'2021'",
            "'2021-3-4'",
            "'2021-03-14 02:30:00'",
            "'2021-11-07T01:30:00Z'",
            "'2020-01-01 1:2:3.456 +05:30'",
            "' 2020-01-01 '",
            "'x'",
        ],
    ),
    "json": (
        "STRING",
        [
            '\'{"a":1,"b":[2,3]}\'',
            '\'{"a":"x","b":"y"}\'',
            "'{\"a\":1.50}'",
            "'[1,{\"a\":2}]'",
            "'{\"a\":null}'",
            "'{a'",
            "''",
            "'{}'",
        ],
    ),
    "bin": ("BINARY", ["X''", "X'00'", "X'6162'", "X'C3A9'"]),
    "date": (
        "DATE",
        [
            "'1970-01-01'",
            "'2020-02-29'",
            "'2021-01-31'",
            "'2021-03-14'",
            "'2021-01-03'",
            "'1969-12-31'",
            "'1582-10-10'",
            "'9999-12-31'",
        ],
    ),
    "ts": (
        "TIMESTAMP",
        [
            "'2021-03-14 01:59:59.999999'",
            "'2021-03-14 03:00:00'",
            "'2021-11-07 01:30:00-08:00'",
            "'1969-12-31 23:59:59.5'",
            "'2020-01-31 12:00:00'",
            "'1900-01-01'",
        ],
    ),
    "ntz": (
        "TIMESTAMP_NTZ",
        ["'2021-03-14 02:30:00'", "'2021-11-07 01:30:00'", "'1969-12-31 23:59:59.5'", "'2000-02-29'"],
    ),
    "span": ("INTERVAL DAY TO SECOND", ["'0 0:0:0'", "'1 0:0:0'", "'-0 1:2:3.456789'", "'400 23:59:59'"]),
    "months": ("INTERVAL YEAR TO MONTH", ["'0-0'", "'0-1'", "'-1-1'", "'100-11'"]),
    "ints": ("ARRAY<INT>", ["array()", "array(1)", "array(3, 1, 2, 1)", "array(NULL)", "array(2, NULL, 2147483647)"]),
    "strs": ("ARRAY<STRING>", ["array()", "array('')", "array('a', NULL, 'é')", "array('1', '2')"]),
    "map": ("MAP<STRING, INT>", ["map()", "map('a', 1)", "map('b', NULL, 'a', -2, '', 3)"]),
    "row": ("STRUCT<a: INT, b: STRING>", ["struct(1, 'x')", "struct(NULL, NULL)", "struct(-1, 'a,\"b')"]),
}
NUMBERS = ["tiny", "int", "long", "float", "double", "dec", "big"]
COMPARABLE = [*NUMBERS, "bool", "str", "bin", "date", "ts", "ntz", "span", "months"]
HOLE = re.compile(r"\{(\w+)\}")
ROWS = 48


def forms() -> list[tuple[str, str]]:
    lines = (
        line.split(": ", 1) for line in Path(__file__).with_name("forms.txt").read_text().splitlines() if line[0] != "#"
    )
    return [(kind, form) for kind, listed in lines for form in listed.split("; ")]


def literal(kind: str, draws: random.Random) -> str:
    sql_type, values = VALUES[kind]
    return f"CAST({'NULL' if draws.random() < 0.08 else draws.choice(values)} AS {sql_type})"


def table(draws: random.Random) -> str:
    """A query with an id, and two columns of each type."""
    rows = (", ".join([str(row), *(literal(kind, draws) for kind in VALUES for _ in "12")]) for row in range(ROWS))
    names = ", ".join(f"{kind}_{n}" for kind in VALUES for n in "12")
    return f"SELECT * FROM VALUES ({'), ('.join(rows)}) AS t(id, {names})"


@dataclass(frozen=True)
class Expression:
    sql: str
    parts: tuple[Expression, ...] = ()


class Generator:
    def __init__(self, draws: random.Random) -> None:
        self.draws, self.forms = draws, forms()

    def fill(self, form: str, depth: int, same: str = "") -> Expression:
        same, parts = same or self.draws.choice(COMPARABLE), []

        def hole(found: re.Match[str]) -> str:
            kind = {"any": same, "number": self.draws.choice(NUMBERS)}.get(found[1], found[1])
            parts.append(self.of_type(kind, depth))
            return parts[-1].sql

        return Expression(f"({HOLE.sub(hole, form)})", tuple(parts))

    def of_type(self, kind: str, depth: int) -> Expression:
        if kind == "places":
            return Expression(str(self.draws.randint(-2, 3)))
        made = [form for result, form in self.forms if result == kind or (result == "same" and kind in COMPARABLE)]
        if depth > 0 and made and self.draws.random() < 0.5:
            form = self.draws.choice(made)
            return self.fill(form, depth - 1, kind if ("same", form) in self.forms else "")
        return Expression(
            literal(kind, self.draws) if self.draws.random() < 0.25 else f"{kind}_{self.draws.choice('12')}"
        )

    def expression(self) -> Expression:
        return self.fill(self.draws.choice(self.forms)[1], self.draws.choice([0, 0, 1, 2]))
