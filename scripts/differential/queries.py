"""Random queries over small tables with nulls and repeats. Each has integer columns a, b and c, and one answer."""

from __future__ import annotations

import random
from itertools import count

TABLES = ["r", "s", "u"]
JOINS = ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
AGGREGATES = [
    "count(*)",
    "count({})",
    "sum({})",
    "min({})",
    "max({})",
    "count(DISTINCT {})",
    "sum(DISTINCT {})",
    "count_if({} > 1)",
]


def table(draws: random.Random) -> str:
    rows = (
        ", ".join(draws.choice(["CAST(NULL AS INT)", *"0112345"]) for _ in "abc") for _ in range(draws.randint(4, 9))
    )
    return f"SELECT * FROM VALUES ({'), ('.join(rows)}) AS t(a, b, c)"


class Generator:
    def __init__(self, draws: random.Random) -> None:
        self.draws, self.names = draws, (f"t{number}" for number in count())

    def value(self, tables: list[str]) -> str:
        column, other = (f"{self.draws.choice(tables)}.{self.draws.choice('abc')}" for _ in "12")
        return self.draws.choice([column] * 5 + [f"{column} + {other}", f"coalesce({column}, 0)", f"{column} % 2"])

    def aggregate(self, tables: list[str]) -> str:
        return self.draws.choice(AGGREGATES).format(self.value(tables))

    def comparison(self, left: list[str], right: list[str]) -> str:
        return f"{self.value(left)} {self.draws.choice(['=', '=', '=', '<=>', '<', '<>'])} {self.value(right)}"

    def source(self, depth: int) -> tuple[str, str]:
        name = next(self.names)
        table = f"({self.query(depth - 1)})" if depth > 0 and self.draws.random() < 0.4 else self.draws.choice(TABLES)
        return f"{table} {name}", name

    def correlated(self, outer: list[str], depth: int) -> tuple[str, list[str]]:
        source, name = self.source(depth - 1)
        ties = [self.comparison([name], outer) for _ in range(self.draws.randint(0, 2))] or ["true"]
        return f"FROM {source} WHERE {self.draws.choice([' AND ', ' AND ', ' OR ']).join(ties)}", [name]

    def condition(self, tables: list[str], depth: int) -> str:
        value, negation = self.value(tables), self.draws.choice(["", "NOT "])
        match self.draws.randrange(8 if depth > 0 else 3):
            case 0:
                return f"{value} {self.draws.choice(['<', '>', '='])} {self.draws.randrange(4)}"
            case 1:
                return f"{value} IS {negation}NULL"
            case 2:
                return self.comparison(tables, tables)
            case 3 | 4:
                left, operator = self.condition(tables, depth - 1), self.draws.choice(["AND", "OR"])
                return f"{negation}({left} {operator} {self.condition(tables, depth)})"
        body, inner = self.correlated(tables, depth)
        return self.draws.choice(
            [
                f"{negation}EXISTS (SELECT 1 {body})",
                f"{value} {negation}IN (SELECT {self.value(inner)} {body})",
                f"{value} < (SELECT {self.aggregate(inner)} {body})",
            ]
        )

    def joined(self, depth: int) -> tuple[str, list[str]]:
        text, name = self.source(depth)
        tables = [name]
        for _ in range(self.draws.choice([0, 0, 1, 1, 2, 3])):
            if self.draws.random() < 0.15:
                body, [inner] = self.correlated(tables, depth)
                name, limit = next(self.names), self.draws.choice(["", " ORDER BY a, b, c LIMIT 2"])
                join = self.draws.choice(["JOIN", "LEFT JOIN"])
                text += f" {join} LATERAL (SELECT {inner}.* {body}{limit}) {name} ON true"
            else:
                source, name = self.source(depth)
                extra = f" AND {self.condition([*tables, name], 0)}" if self.draws.random() < 0.4 else ""
                text += f" {self.draws.choice(JOINS)} {source} ON {self.comparison(tables, [name])}{extra}"
            tables.append(name)
        return text + (f" WHERE {self.condition(tables, depth)}" if self.draws.random() < 0.6 else ""), tables

    def query(self, depth: int = 2) -> str:
        source, tables = self.joined(depth)
        a, b, c = (self.value(tables) for _ in "abc")
        match self.draws.randrange(8):
            case 0 if depth > 0:
                operator = self.draws.choice(["UNION", "INTERSECT", "EXCEPT"]) + self.draws.choice(["", " ALL"])
                return f"({self.query(depth - 1)}) {operator} ({self.query(depth - 1)})"
            case 1 | 2:
                grouping = self.draws.choice(["{}", "{}", "ROLLUP({})", "CUBE({})"]).format(f"{a}, {b}")
                having = self.draws.choice(["", f" HAVING {self.aggregate(tables)} > 1"])
                return f"SELECT {a} a, {b} b, {self.aggregate(tables)} c FROM {source} GROUP BY {grouping}{having}"
            case 3:
                function = self.draws.choice(["rank()", "dense_rank()", f"sum({c})", f"count({c})", f"min({c})"])
                frame = (
                    "" if "rank" in function else self.draws.choice(["", " RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING"])
                )
                c = f"{function} OVER (PARTITION BY {a} ORDER BY {b}{self.draws.choice(['', ' DESC'])}{frame})"
            case 4 if depth > 0:
                body, inner = self.correlated(tables, depth)
                c = f"(SELECT {self.aggregate(inner)} {body})"
            case 5:
                return f"SELECT DISTINCT {a} a, {b} b, {c} c FROM {source} ORDER BY a, b DESC, c LIMIT 5"
        return f"SELECT {a} a, {b} b, {c} c FROM {source}"
