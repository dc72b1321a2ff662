"""pyspark.ml gives what Spark 4.3 gave for the same calls. data/ml_cases.py has them, and says how to record them."""

import json
import math
import sys
from pathlib import Path

import pytest
from services import JAVA, run_spark

DATA = Path(__file__).parent / "data"
RECORDED = json.loads((DATA / "ml.json").read_text())


@pytest.fixture(scope="module")
def cases(engine):
    sys.path.insert(0, str(DATA))
    import ml_cases

    sys.path.remove(str(DATA))
    return ml_cases


@pytest.fixture(scope="module")
def table(cases, engine):
    rows = cases.table(engine)
    yield rows
    rows.unpersist()


def differences(ours, theirs, place=""):
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        return [found for key in ours for found in differences(ours[key], theirs[key], f"{place} {key}")]
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return [found for at in range(len(ours)) for found in differences(ours[at], theirs[at], f"{place}[{at}]")]
    if isinstance(ours, float) and isinstance(theirs, float):
        same = math.isclose(ours, theirs, rel_tol=1e-4, abs_tol=1e-4) or (math.isnan(ours) and math.isnan(theirs))
    else:
        same = ours == theirs
    return [] if same else [f"{place}: {ours}, but Spark has {theirs}"]


def test_every_case_is_recorded(cases):
    assert list(cases.CASES) == list(RECORDED)


@pytest.mark.parametrize("name", RECORDED)
def test_as_in_spark(name, cases, table):
    assert not differences(json.loads(json.dumps(cases.plain(cases.CASES[name](table)))), RECORDED[name])


def test_models_move_to_spark_and_back(shell):
    program, quick = (
        DATA / "ml_exchange.py",
        ["--driver-java-options", " ".join(JAVA), "--conf", "spark.log.level=ERROR"],
    )
    quick += ["--conf", "spark.sql.codegen.wholeStage=false", "--conf", "spark.sql.codegen.factoryMode=NO_CODEGEN"]
    fitted = json.loads(shell.run("firesteel", "submit", program, "-", "ours"))
    by_spark = json.loads(run_spark(shell.folder, *quick, program, "ours", "theirs").splitlines()[-1])
    assert not differences(fitted, by_spark)
    assert not differences(json.loads(shell.run("firesteel", "submit", program, "theirs", "ours")), by_spark)
