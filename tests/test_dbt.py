"""dbt-spark's `session` method, on the project in `examples/dbt`."""

import json
import shutil
import sys

from conftest import ROOT
from services import CACHE, _run

# Later versions of dbt-core download a parser from GitHub as they are installed.
PACKAGES = ["dbt-core==1.11.17", "dbt-spark==1.11.0", "pyspark-client==4.3.0", "pandas<3"]
QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_VERSION_CHECK": "false"}
# dbt takes seconds to start, so one process runs several commands.
COMMANDS = """
    import sys
    from dbt.cli.main import dbtRunner
    for command in sys.argv[1:]:
        assert dbtRunner().invoke(command.split()).success, command
"""


def installed():
    """Apart from the tests' own packages, since it pins protobuf."""
    programs, note = CACHE / "dbt/bin", CACHE / "dbt/packages"
    if not note.exists() or note.read_text().split() != PACKAGES:
        _run(sys.executable, "-m", "venv", programs.parent)
        _run(programs / "pip", "install", "--disable-pip-version-check", *PACKAGES)
        note.write_text(" ".join(PACKAGES))
    return programs


def test_a_project_is_built_and_built_again_and_described(shell):
    programs = installed()
    environment = {**QUIET, "PYSPARK_PYTHON": str(programs / "python"), "HOME": str(shell.temporary)}
    shutil.copytree(ROOT / "examples/dbt", shell.folder, dirs_exist_ok=True)
    assert "PASS=10 WARN=0 ERROR=0" in shell.run("firesteel", "submit", programs / "dbt", "build", **environment)
    # Order 2 is gone from the source. What is incremental keeps it, unless its partition is written again.
    orders = (shell.folder / "seeds/orders.csv").read_text().splitlines()
    shell.write("seeds/orders.csv", "\n".join([*orders[:2], *orders[3:], "6,Cy,2024-03-04,1.5,true"]))
    commands = ["seed", "run", "test --select customers", "docs generate"]
    shell.run("firesteel", "submit", shell.write("commands.py", COMMANDS), *commands, **environment)

    def rows(table):
        return shell.run("firesteel", "sql", "--format=csv", "-e", f"TABLE shop.{table} ORDER BY ALL").splitlines()[1:]

    assert rows("customers") == ["Ann,2,32.5", "Cy,2,6.5"]
    assert rows("ledger") == ["1,12.5", "2,30.0", "4,20.0", "5,5.0", "6,1.5"]
    assert rows("days") == ["1.5,2024-03-04", "5.0,2024-03-03", "12.5,2024-03-01", "20.0,2024-03-02"]
    assert rows("last_orders") == ["Ann,4", "Cy,6", '"Neil, Bo",2']
    paid = json.loads((shell.folder / "target/catalog.json").read_text())["nodes"]["model.shop.paid"]
    assert (paid["metadata"]["type"], paid["columns"]["day"]["type"]) == ("view", "date")
