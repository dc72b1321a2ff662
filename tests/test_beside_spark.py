"""Files and a Hive metastore, shared with Apache Spark itself. Spark reading its own writes sets the answers."""

import json
from pathlib import Path

import pytest
from pyspark.errors import PySparkException
from services import JAVA, run_spark

PROGRAM = Path(__file__).parent / "data/exchange.py"
# It repeats an hour each autumn, and two of the program's timestamps are that hour's two passes.
ZONE = {"TZ": "America/New_York"}
QUICK = ["--driver-java-options", " ".join(JAVA), "--conf", "spark.log.level=ERROR"]
QUICK += ["--conf", "spark.sql.codegen.wholeStage=false", "--conf", "spark.sql.codegen.factoryMode=NO_CODEGEN"]


@pytest.fixture
def hive(spark, metastore):
    for key, value in metastore.settings.items():
        spark.conf.set(key, value)
    return spark


def rows(frame):
    return sorted(map(tuple, frame.collect()), key=repr)


def test_each_reads_what_the_other_wrote(shell, metastore):
    flags = [word for key, value in metastore.settings.items() for word in ("--conf", f"{key}={value}")]
    shell.run("firesteel", "submit", *flags, PROGRAM, shell.folder, "ours", **ZONE)
    program = [PROGRAM, shell.folder, "theirs", "theirs", "ours"]
    by_spark = json.loads(run_spark(shell.folder, *QUICK, *flags, *program, **ZONE).splitlines()[-1])
    by_us = json.loads(shell.run("firesteel", "submit", *flags, PROGRAM, shell.folder, "-", "theirs", "ours", **ZONE))
    for name, expected in by_spark["theirs"].items():
        assert by_spark["ours"][name] == expected, f"Spark misreads our {name}"
        assert by_us["theirs"][name] == expected, f"we misread Spark's {name}"
        assert by_us["ours"][name] == expected, f"we misread our own {name}"


def test_only_listed_partitions_count(hive, tmp_path):
    hive.range(2).selectExpr("id", "id AS k").write.partitionBy("k").parquet(f"{tmp_path}/t")
    hive.range(7, 8).write.parquet(f"{tmp_path}/elsewhere")
    hive.sql(
        f"CREATE EXTERNAL TABLE listed (id BIGINT) PARTITIONED BY (k INT) STORED AS parquet LOCATION '{tmp_path}/t'"
    )
    assert hive.table("listed").count() == 0
    hive.sql("MSCK REPAIR TABLE listed")
    hive.sql("INSERT OVERWRITE listed VALUES (5, 1), (6, 2)")
    hive.sql(f"ALTER TABLE listed ADD PARTITION (k = 9) LOCATION '{tmp_path}/elsewhere'")
    hive.sql("ALTER TABLE listed DROP PARTITION (k = 2)")
    hive.sql("INSERT OVERWRITE listed PARTITION (k = 3) VALUES (8)")
    hive.sql("ALTER TABLE listed ADD COLUMNS (Note STRING)")
    assert rows(hive.table("listed")) == [(0, None, 0), (5, None, 1), (7, None, 9), (8, None, 3)]
    with pytest.raises(PySparkException, match="a location of its own"):
        hive.sql("INSERT INTO listed VALUES (1, '', 9)")
    hive.sql("DROP TABLE listed")
    assert hive.sql(f"SELECT * FROM parquet.`{tmp_path}/elsewhere`").count() == 1
    assert (tmp_path / "t/k=2").is_dir()


def test_managed_tables_move_and_go(hive, metastore):
    hive.sql("CREATE DATABASE shop COMMENT 'goods'")
    hive.range(4).selectExpr("id", "id % 2 AS k").write.partitionBy("k").saveAsTable("shop.a")
    hive.range(3).selectExpr("id", "id + 1 AS k").write.partitionBy("k").saveAsTable("shop.a", mode="overwrite")
    hive.sql("ALTER TABLE shop.a RENAME TO shop.b")
    hive.sql("CREATE TABLE shop.log USING delta PARTITIONED BY (id) AS SELECT * FROM shop.b")
    hive.sql("DELETE FROM shop.log WHERE k = 1")
    assert rows(hive.sql("SHOW PARTITIONS shop.b")) == [("k=1",), ("k=2",), ("k=3",)]
    assert [(it.name, hive.table(f"shop.{it.name}").count()) for it in hive.catalog.listTables("shop")] == [
        ("b", 3),
        ("log", 2),
    ]
    hive.sql("DROP DATABASE shop CASCADE")
    assert not (metastore.folder / "warehouse/shop.db").exists()


@pytest.mark.parametrize(
    ("key", "value", "refusal"),
    [
        ("hive.metastore.client.factory.class", "com.amazonaws.glue.AWSGlueDataCatalogHiveClientFactory", "Glue"),
        ("hive.metastore.sasl.enabled", "true", "Kerberos"),
        ("hive.metastore.uris", "127.0.0.1", "thrift://"),
    ],
)
def test_a_catalog_that_is_lacking_is_not_replaced(hive, key, value, refusal):
    hive.conf.set(f"spark.hadoop.{key}", value)
    with pytest.raises(PySparkException, match=refusal):
        hive.sql("CREATE TABLE never (id INT)")
