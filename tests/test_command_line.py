"""`firesteel sql`, and the example."""

import pytest
from conftest import ROOT

QUERY = "SELECT * FROM VALUES (1, 'a,b'), (2, ''), (3, NULL) AS t(n, s)"
LOGS = ROOT.parent / "shared/files/logs"
REPORTS = sorted((ROOT / "tests/log_reports").glob("*.txt"))


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("table", "+---+----+\n|n  |s   |\n+---+----+\n|1  |a,b |\n|2  |    |\n|3  |NULL|\n+---+----+\n"),
        ("csv", 'n,s\n1,"a,b"\n2,""\n3,\n'),
        ("json", '{"n":1,"s":"a,b"}\n{"n":2,"s":""}\n{"n":3}\n'),
    ],
)
def test_formats(shell, layout, expected):
    assert shell.run("firesteel", "sql", "-e", QUERY, "--format", layout) == expected
    assert list(shell.folder.iterdir()) == []


def test_a_file_runs_until_its_first_error(shell):
    shell.write("script.sql", "CREATE TABLE t AS SELECT ';' AS s; -- a note; really\nSELECT oops FROM t; DROP TABLE t")
    assert shell.run("firesteel", "sql", "-f", "script.sql", expect=1).endswith("SELECT oops FROM t\n         ^^^^\n")
    assert shell.run("firesteel", "sql", "-e", "TABLE t", "--format", "csv") == "s\n;\n"


def test_a_script_with_variables_in_a_database(shell):
    shell.run("firesteel", "sql", "-e", "CREATE DATABASE d")
    script = "BEGIN DECLARE n = ${hivevar:a}; IF n > ${b} THEN SELECT n, current_database() d; END IF; END; SELECT 1 m"
    flags = "--hivevar", "a=2", "-d", "b=1", "--database", "d", "--format", "json"
    assert shell.run("firesteel", "sql", "-e", script, *flags) == '{"n":2,"d":"d"}\n{"m":1}\n'


def test_the_example_makes_a_log_and_mines_it(shell):
    assert "Lines read into memory:\n2000000\n" in shell.run("firesteel", "submit", ROOT / "examples/log_mining.py")


@pytest.mark.skipif(not LOGS.is_dir(), reason="the Loghub samples are not beside the checkout")
@pytest.mark.parametrize("report", REPORTS, ids=lambda path: path.stem)
def test_the_example_reports_on_a_real_log_as_spark_does(shell, report):
    """Each report is the output of `spark-submit examples/log_mining.py LOG`."""
    output = shell.run("firesteel", "submit", ROOT / "examples/log_mining.py", LOGS / f"{report.stem}.log")
    assert output == report.read_text()
