"""Draws the times that `run.py --save` kept, as one dot for each engine and step on a logarithmic scale.

    python bench/chart.py docs/performance.svg RESULTS.json [MORE.json ...]

An engine has no dot for a step in which one of its queries failed.
"""

from __future__ import annotations

import json
import math
import sys
from html import escape
from pathlib import Path

# By engine, its name and colour. The last is drawn on top.
ENGINES = {
    "spark": ("Spark", "#666666"),
    "sail": ("Sail", "#1f77b4"),
    "duckdb": ("DuckDB", "#e6ab02"),
    "firesteel": ("Firesteel", "#d7301f"),
}
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 250, 730, 50, 24


def totals(files: list[Path]) -> dict[str, dict[str, float]]:
    """Seconds by step and engine."""
    steps: dict[str, dict[str, dict[str, float]]] = {}
    for file in files:
        for engine, own in json.loads(file.read_text()).items():
            for step, queries in own.items():
                steps.setdefault(step, {})[engine] = queries
    most = {step: max(1, *map(len, engines.values())) for step, engines in steps.items()}
    return {
        step: {engine: sum(queries.values()) for engine, queries in engines.items() if len(queries) == most[step]}
        for step, engines in steps.items()
    }


def plot(steps: dict[str, dict[str, float]]) -> str:
    powers = [math.log10(seconds) for engines in steps.values() for seconds in engines.values()]
    least, most, bottom = math.floor(min(powers)), math.floor(max(powers)) + 1, TOP + ROW * len(steps)

    def x_of(seconds: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log10(seconds) - least) / (most - least))

    def dot(engine: str, x: int, y: int) -> str:
        return f'<circle cx="{x}" cy="{y}" r="5" fill="{ENGINES[engine][1]}" fill-opacity="0.85"/>'

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for place, (engine, (name, _)) in enumerate(ENGINES.items()):
        parts += [dot(engine, LEFT + 110 * place, 16), f'<text x="{LEFT + 110 * place + 10}" y="20">{name}</text>']
    for seconds in (10.0**power for power in range(least, most + 1)):
        parts.append(f'<path d="M{x_of(seconds)} {TOP - 14}V{bottom - 8}" stroke="#cccccc"/>')
        parts.append(f'<text x="{x_of(seconds)}" y="{bottom + 8}" text-anchor="middle">{seconds:g} s</text>')
    for y, (step, engines) in zip(range(TOP, bottom, ROW), steps.items(), strict=True):
        parts.append(f'<text x="{LEFT - 12}" y="{y + 4}" text-anchor="end">{escape(step)}</text>')
        parts.append(f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#eeeeee"/>')
        parts += [dot(engine, x_of(engines[engine]), y) for engine in ENGINES if engine in engines]
    size = f'width="{WIDTH}" height="{bottom + 20}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    Path(sys.argv[1]).write_text(plot(totals([Path(name) for name in sys.argv[2:]])))
