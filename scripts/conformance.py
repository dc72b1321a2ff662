"""Scores Firesteel on Spark's own SQL tests and documentation examples, and fails if a score is under its floor.

python scripts/conformance.py FOLDER, where FOLDER holds `sql.py` and `doctests.py`.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# For each suite, the least percentage after each word of its last line.
FLOORS = {
    ("sql.py",): {"answers": 99.0, "refusals": 94.0},
    ("sql.py", "--cases", "{folder}/files"): {"answers": 99.0},
    ("doctests.py", "dataframe"): {"all": 97.0},
    ("doctests.py", "functions"): {"all": 98.0},
    ("doctests.py", "udf"): {"all": 100.0},
    ("doctests.py", "rdd"): {"all": 98.0},
    ("doctests.py", "streaming"): {"all": 95.0},
    ("doctests.py", "io"): {"all": 96.0},
    ("doctests.py", "ml"): {"all": 90.0},
}


def passes(folder: Path, suite: tuple[str, ...]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        command = ["firesteel", "submit", str(folder / suite[0]), *(word.format(folder=folder) for word in suite[1:])]
        run = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    summary = run.stdout.strip().rpartition("\n")[2] or run.stderr[-2000:]
    scores = {word: re.search(rf"{word} [^%]*?([\d.]+)%", summary) for word in FLOORS[suite]}
    good = all(score and float(score[1]) >= FLOORS[suite][word] for word, score in scores.items())
    print(f"{' '.join(suite)}: {summary}" + ("" if good else f"\n  under the floor: {FLOORS[suite]}"))
    return good


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        sys.exit(not all(list(pool.map(lambda suite: passes(Path(sys.argv[1]).resolve(), suite), FLOORS))))
