"""Other versions of the client, each in an environment of its own. Run with `--install`."""

import sys

import pytest

EVERYDAY = """
    import datetime
    from pyspark.errors import AnalysisException
    from pyspark.sql import SparkSession, Window, functions as F
    spark = SparkSession.builder.appName("everyday").getOrCreate()
    rows = [(n, "ab"[n % 2], datetime.date(2020, 1, 1 + n), [n, 1]) for n in range(6)]
    frame = spark.createDataFrame(rows, ["n", "k", "day", "list"])
    frame.write.mode("overwrite").partitionBy("k").parquet("out")
    frame = spark.read.parquet("out").cache()
    frame.createOrReplaceTempView("t")
    spark.sql("SET spark.sql.session.timeZone = Asia/Tokyo")
    totals = spark.sql("SELECT k, sum(n) AS total FROM t WHERE n >= :least GROUP BY k", {"least": 1})
    joined = frame.join(totals, frame.k == totals.k).drop(totals.k).where(F.col("n") != 0)
    ranked = joined.withColumn("rank", F.rank().over(Window.partitionBy("k").orderBy(F.desc("n"))))
    ranked = ranked.select("k", "total", F.col("list")[0].alias("n"), F.when(F.col("rank") == 1, F.year("day")))
    print(ranked.dropna().orderBy("k").toPandas().values.tolist(), spark.conf.get("spark.sql.session.timeZone"))
    try:
        frame.select("missing").collect()
    except AnalysisException as error:
        print(str(error).split()[0], spark.catalog.tableExists("t"))
    spark.stop()
"""
EXPECTED = "[['a', 6, 4, 2020], ['b', 9, 5, 2020]] Asia/Tokyo\n[UNRESOLVED_COLUMN.WITH_SUGGESTION] True\n"


@pytest.mark.parametrize(
    "requirements",
    [(), ("pyspark-client==4.0.*", "pandas<3"), ("pyspark[connect]==3.5.*", "pandas<3", "numpy<2", "pyarrow<21")],
    ids=["current", "4.0", "3.5"],
)
def test_everyday_operations(shell, server, request, requirements):
    python = sys.executable
    if requirements:
        if not request.config.getoption("--install"):
            pytest.skip("downloads a client: give --install")
        shell.run(sys.executable, "-m", "venv", "env")
        python = str(shell.folder / "env/bin/python")
        shell.run(python, "-m", "pip", "install", *requirements, timeout=1200)
    assert shell.submit(EVERYDAY, PYSPARK_PYTHON=python) == EXPECTED
    # The 3.5 client wants TLS once it is given `token`, so it sends the header itself.
    is_old = "pyspark[connect]==3.5.*" in requirements
    url = server.url.replace("token=", "authorization=Bearer%20") if is_old else server.url
    assert shell.run(python, "job.py", SPARK_REMOTE=url) == EXPECTED
