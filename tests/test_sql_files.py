"""Each `.slt` file gives what Spark gave."""

from pathlib import Path

import pytest
import slt

FILES = sorted((Path(__file__).parent / "sql").rglob("*.slt"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_file(engine, path):
    session = slt.new_session(engine)
    outcomes = [(expected, slt.run(session, expected)) for expected in slt.read(path)]
    misses = [f"Spark:\n{expected}\nFiresteel:\n{got}" for expected, got in outcomes if got != expected]
    assert outcomes
    if misses:
        pytest.fail("\n\n".join(misses), pytrace=False)
