"""Makes the benchmark's data: TPC-H, TPC-DS, and a city's bicycle rides as Parquet, CSV, JSON and a log."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

import duckdb

DEFAULT_ROOT = Path.home() / ".cache" / "firesteel" / "bench"
RIDES_PER_SCALE = 4_000_000
FILES = 8

# Every value is a hash of the row's number, so the data is the same on every run.
RIDES = """
    SELECT timestamp '2025-03-01' + to_seconds(i * 2592000 // $rides) AS started,
           floor(300000 * pow(hash(i, 1) % 1000003 / 1000003, 2))::BIGINT AS rider,
           ['north', 'south', 'harbour', 'old-town'][1 + (hash(i, 2) % 4)::INT] || '-' || hash(i, 3) % 9000 AS dock,
           ['member', 'member', 'day-pass', 'single'][1 + (hash(i, 4) % 4)::INT] AS fare,
           (60 + hash(i, 5) % 3000)::BIGINT AS seconds
    FROM range($first, $last) AS numbers(i)
"""
LOG_LINE = "concat(started, ' INFO rider=', rider, ' dock=', dock, ' fare=', fare, ' took ', seconds, 's')"


def _write_tpc(name: str, folder: Path, scale: float) -> None:
    generator = shutil.which("tpcgen-cli", path=Path(sys.executable).parent) or "tpcgen-cli"
    subprocess.run([generator, name, "parquet", "-s", f"{scale:g}", "--output-dir", folder], check=True)


def _write_rides(folder: Path, scale: float) -> None:
    rides = int(RIDES_PER_SCALE * scale)
    outputs = {
        "parquet": ("rides", "FORMAT parquet"),
        "csv": ("rides", "FORMAT csv, HEADER"),
        "json": ("rides", "FORMAT json"),
        "log": (f"(SELECT {LOG_LINE} FROM rides)", "FORMAT csv, HEADER false"),
    }
    with duckdb.connect() as database:
        for part in range(FILES):
            span = {"rides": rides, "first": rides * part // FILES, "last": rides * (part + 1) // FILES}
            database.execute(f"CREATE OR REPLACE TABLE rides AS {RIDES}", span)
            for kind, (rows, options) in outputs.items():
                (folder / kind).mkdir(parents=True, exist_ok=True)
                database.execute(f"COPY {rows} TO ? ({options})", [str(folder / kind / f"{part}.{kind}")])


def make(root: Path, name: str, scale: float) -> Path:
    """The folder of `tpch`, `tpcds` or `rides` at this scale, which is written only the first time."""
    folder = root / f"scale-{scale:g}" / name
    if not folder.exists():
        print(f"Writing data to {folder}", file=sys.stderr)
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        if name == "rides":
            _write_rides(draft, scale)
        else:
            _write_tpc(name, draft, scale)
        draft.rename(folder)
    return folder


def warm(folder: Path) -> None:
    """Brings the files into the system's page cache, so that the first engine does not pay for the disk."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
