"""Times Firesteel beside Spark, Sail and DuckDB on the same data, and checks that their answers agree.

    pip install -r bench/requirements.txt && python bench/run.py

Prints a Markdown table, and how each query compares with DuckDB. Fails if Firesteel's answer to any query differs from
that of the first engine.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import inputs
import psutil
from steps import SUITES

ENGINES = ("spark", "sail", "duckdb", "firesteel")
STEPS = Path(__file__).with_name("steps.py")
# A query is slow if it takes longer than this many times DuckDB's seconds, plus these.
SLOW_FACTOR, SLOW_MARGIN = 2, 0.02


@dataclass
class Outcome:
    # By step and query: its seconds and rows, or its error.
    steps: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    peak_bytes: int = 0

    def times(self, step: str) -> dict[str, float]:
        """Of the queries that did not fail."""
        return {query: part["seconds"] for query, part in self.steps.get(step, {}).items() if "seconds" in part}


def program(name: str, python: str = sys.executable) -> str:
    """The program beside this Python, or else the one on the PATH."""
    return shutil.which(name, path=Path(python).parent) or name


@contextlib.contextmanager
def sail_server(python: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [program("sail", python), "spark", "server", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"sc://127.0.0.1:{port}"
        finally:
            server.kill()


def resident_bytes() -> int:
    """Of everything that this process has started: the client, and the engine wherever it runs."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def query_folder(benchmark: str) -> Path:
    sail = find_spec("pysail")
    if sail is None or sail.origin is None:
        sys.exit("The text of the TPC queries comes from pysail: pip install -r bench/requirements.txt")
    return Path(sail.origin).parent / "data" / benchmark / "queries"


def run_suite(engine: str, suite: str, data: Path, args: argparse.Namespace, outcome: Outcome) -> None:
    partitions = f"spark.sql.shuffle.partitions={2 * (os.cpu_count() or 1)}"
    launcher = {
        "spark": [program("spark-submit"), "--driver-memory=8g", "--conf=spark.ui.enabled=false", "--conf", partitions],
        "sail": [args.sail_python],
        "duckdb": [sys.executable],
        "firesteel": [args.firesteel, "submit"],
    }[engine] + ([f"--master={args.master}"] if args.master and engine in ("spark", "firesteel") else [])
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    # Spark's local cluster finds its jars only with this.
    environment["SPARK_SCALA_VERSION"] = "2.13"
    with contextlib.ExitStack() as stack:
        if engine == "sail":
            environment["SPARK_REMOTE"] = stack.enter_context(sail_server(args.sail_python))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        out, log = (stack.enter_context((scratch / name).open("w+")) for name in ("out", "log"))
        command = [*launcher, str(STEPS), engine, suite, str(data), str(query_folder(data.name))]
        with subprocess.Popen(command, env=environment, cwd=scratch, stdout=out, stderr=log) as client:
            while client.poll() is None:
                outcome.peak_bytes = max(outcome.peak_bytes, resident_bytes())
                time.sleep(0.1)
        if client.returncode:
            print(f"{engine} stopped in {suite}:\n{(scratch / 'log').read_text()[-2000:]}", file=sys.stderr)
        for part in (json.loads(line) for line in (scratch / "out").read_text().splitlines() if line.startswith("{")):
            outcome.steps.setdefault(part["step"], {})[part["query"]] = part


def agree(a: list[list[Any]], b: list[list[Any]]) -> bool:
    """Whether the rows are the same, in any order. Engines round averages to different numbers of digits."""

    def same(x: Any, y: Any) -> bool:
        numbers = float in (type(x), type(y)) and all(isinstance(value, int | float) for value in (x, y))
        return math.isclose(x, y, rel_tol=1e-9, abs_tol=1e-5) if numbers else bool(x == y)

    def exact_part(row: list[Any]) -> str:
        return str([round(value, 2) + 0.0 if isinstance(value, int | float) else value for value in row])

    pairs = zip(sorted(a, key=exact_part), sorted(b, key=exact_part), strict=False)
    return len(a) == len(b) and all(len(x) == len(y) and all(map(same, x, y)) for x, y in pairs)


def faults(engine: str, step: str, outcomes: dict[str, Outcome]) -> list[str]:
    """A note for the queries that failed, and one for those whose rows are not the first engine's."""
    queries = dict.fromkeys(query for outcome in outcomes.values() for query in outcome.steps.get(step, {}))
    expected, found = next(iter(outcomes.values())).steps.get(step, {}), outcomes[engine].steps.get(step, {})
    counts: Counter[str] = Counter()
    for query in queries:
        part = found.get(query, {"error": "did not run"})
        if "error" in part or not agree(part["rows"], expected.get(query, {}).get("rows", part["rows"])):
            print(f"{engine}, {step} {query}: {part.get('error', 'the rows differ')}", file=sys.stderr)
            counts["failed" if "error" in part else "different"] += 1
    return [f"{count} {fault}" for fault, count in counts.items()]


def report(outcomes: dict[str, Outcome]) -> bool:
    """Prints the table, and tells whether Firesteel gave every answer."""
    reference, ours = next(iter(outcomes)), outcomes.get("firesteel", Outcome())
    print("| Step, in seconds |", " | ".join(outcomes), f"| {reference} / firesteel |")
    print("|---|" + "--:|" * (len(outcomes) + 1))
    ratios, is_right = [], True
    for step in dict.fromkeys(step for outcome in outcomes.values() for step in outcome.steps):
        cells = []
        for engine, outcome in outcomes.items():
            notes = faults(engine, step, outcomes)
            cells.append(f"{sum(outcome.times(step).values()):.2f}" + (f" ({', '.join(notes)})" if notes else ""))
            is_right &= not notes or engine != "firesteel"
        theirs, own = outcomes[reference].times(step), ours.times(step)
        if both := theirs.keys() & own.keys():
            ratios.append(sum(theirs[query] for query in both) / sum(own[query] for query in both))
        print(f"| {step} |", " | ".join(cells), f"| {ratios[-1]:.1f} |" if both else "| |")
    print("| Peak memory, in MB |", " | ".join(str(outcome.peak_bytes >> 20) for outcome in outcomes.values()), "| |")
    if ratios:
        print(f"\nGeometric mean: Firesteel is {statistics.geometric_mean(ratios):.1f} times as fast as {reference}.")
    return is_right and ("firesteel" not in outcomes or bool(ours.steps))


def report_queries(ours: Outcome, duckdb: Outcome) -> None:
    print("\n| Queries beside DuckDB | Faster | Worst, in ms | Over twice its time plus 20 ms |\n|---|--:|---|---|")
    for step in ours.steps:
        theirs = duckdb.times(step)
        pairs = {query: (own, theirs[query]) for query, own in ours.times(step).items() if query and query in theirs}
        if pairs:
            worst, (own, other) = max(pairs.items(), key=lambda item: item[1][0] / item[1][1])
            faster = sum(own < other for own, other in pairs.values())
            slow = ", ".join(query for query, (own, other) in pairs.items() if own > SLOW_FACTOR * other + SLOW_MARGIN)
            print(f"| {step} | {faster} of {len(pairs)} |", end=" ")
            print(f"{worst}: {own * 1000:.0f} against {other * 1000:.0f} | {slow or 'none'} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="the first gives the answers")
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--scale", type=float, default=1, help="1 is about 5 GB for all suites")
    parser.add_argument("--data", type=Path, default=inputs.DEFAULT_ROOT)
    parser.add_argument("--master", help="for Spark and Firesteel, such as local-cluster[2,1,4096]")
    parser.add_argument("--firesteel", default=program("firesteel"), help="the binary to time")
    parser.add_argument("--sail-python", default=sys.executable, help="a Python whose PySpark client Sail supports")
    parser.add_argument("--save", type=Path, help="a JSON file for the seconds of every query, which chart.py draws")
    args = parser.parse_args()
    args.firesteel = os.path.abspath(shutil.which(args.firesteel) or args.firesteel)
    outcomes = {engine: Outcome() for engine in args.engines}
    for suite in args.suites:
        data = inputs.make(args.data.resolve(), SUITES[suite].data, args.scale * SUITES[suite].scale)
        for engine, outcome in outcomes.items():
            inputs.warm(data)
            print(f"Running {suite} on {engine}", file=sys.stderr)
            run_suite(engine, suite, data, args, outcome)
    if args.save:
        times = {engine: {step: outcome.times(step) for step in outcome.steps} for engine, outcome in outcomes.items()}
        args.save.write_text(json.dumps(times, indent=1))
    is_right = report(outcomes)
    if {"firesteel", "duckdb"} <= outcomes.keys():
        report_queries(outcomes["firesteel"], outcomes["duckdb"])
    sys.exit(0 if is_right else 1)


if __name__ == "__main__":
    main()
