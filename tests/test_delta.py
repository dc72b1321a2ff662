"""Delta tables beside `deltalake`, and changes to their rows beside plain Python."""

import datetime
import json
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import deltalake
import pyarrow as pa
import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions

from firesteel.delta import DeltaTable

TYPES = """SELECT CAST(id AS BYTE) AS b, id AS l, id % 2 = 0 AS flag, id / 3 AS d, CAST(id / 7 AS DECIMAL(20, 5)) AS n,
    IF(id = 1, NULL, 'a/b %é=' || id % 2) AS s, CAST('x' AS BINARY) AS y, DATE'2020-01-01' + CAST(id AS INT) AS day,
    timestamp_micros(1600000000000001 + id % 2) AS instant, TIMESTAMP_NTZ'2020-01-02 03:04:05.6' AS clock,
    array(id, NULL) AS items, map('k', id) AS pairs, named_struct('a', id, 'b', array('z')) AS nested FROM range(4)"""


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "a table")


@pytest.fixture
def name(path):
    return f"delta.`{path}`"


def save(frame, path, mode="append", **options):
    frame.write.format("delta").options(**options).save(path, mode=mode, partitionBy=options.get("by"))


def rows(frame):
    return sorted(map(tuple, frame.collect()), key=repr)


def theirs(path, **options):
    table = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path, **options)).execute("SELECT * FROM t")
    return pa.table(table.read_all())


def both(spark, path):
    """The table's rows, on which the two readers agree."""
    ours = spark.read.format("delta").load(path)
    assert sorted((tuple(row.values()) for row in theirs(path).select(ours.columns).to_pylist()), key=repr) == rows(
        ours
    )
    return rows(ours)


@pytest.mark.parametrize("keys", [[], ["s", "day", "instant"]])
def test_every_type_goes_both_ways(spark, path, keys):
    frame = spark.sql(TYPES)
    frame.write.format("delta").partitionBy(*keys).save(path)
    expected = frame.toArrow()
    assert sorted(theirs(path).to_pylist(), key=lambda row: row["l"]) == expected.to_pylist()
    deltalake.write_deltalake(path + "2", expected, partition_by=keys)
    for place in (path, path + "2"):
        back = spark.read.format("delta").load(place)
        assert (back.dtypes, back.orderBy("l").collect()) == (frame.dtypes, frame.collect())
        assert back.where("instant = timestamp_micros(1600000000000002) AND l > 1").count() == 1
    spark.sql(f"DELETE FROM delta.`{path}2` WHERE l = 3")
    assert sorted(theirs(path + "2")["l"].to_pylist()) == [0, 1, 2]


def test_versions_checkpoints_and_restore(spark, path, name, tmp_path):
    for version in range(12):
        save(spark.range(version, version + 1), path, userMetadata=f"v{version}")
    assert list((tmp_path / "a table/_delta_log").glob("*10.checkpoint.parquet"))
    deltalake.write_deltalake(path, pa.table({"id": [12]}), mode="append")
    assert len(both(spark, path)) == 13
    history = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 11").collect()
    assert [(row.version, row.operation, row.userMetadata) for row in history[1:3]] == [
        (11, "WRITE", "v11"),
        (10, "WRITE", "v10"),
    ]
    assert spark.sql(f"SELECT * FROM {name} VERSION AS OF 10").count() == 11
    assert spark.read.format("delta").option("timestampAsOf", str(history[-1].timestamp)).load(path).count() == 3
    with pytest.raises(PySparkException, match="DELTA_VERSION_NOT_FOUND"):
        spark.sql(f"SELECT * FROM {name} VERSION AS OF 13")
    DeltaTable.forPath(spark, path).restoreToVersion(1)
    assert both(spark, path) == [(0,), (1,)]


def test_overwrites(spark, path, name):
    def frame(*values):
        return spark.createDataFrame(values, "k int, v string")

    save(frame((1, "a"), (2, "b"), (3, "c")), path, by="k")
    live = spark.read.format("delta").load(path)
    save(frame((1, "d")), path, "overwrite", partitionOverwriteMode="dynamic")
    save(frame((2, "e"), (4, "e")), path, "overwrite", replaceWhere="v = 'e' OR k = 2")
    spark.sql(f"INSERT OVERWRITE {name} PARTITION (k = 3) VALUES ('f')")
    assert both(spark, path) == rows(live) == [(1, "d"), (2, "e"), (3, "f"), (4, "e")]
    with pytest.raises(PySparkException, match="DELTA_REPLACE_WHERE_MISMATCH"):
        save(frame((9, "x")), path, "overwrite", replaceWhere="k < 5")
    with pytest.raises(PySparkException, match="DELTA_PATH_EXISTS"):
        save(frame((9, "x")), path, "error")
    save(live.where("k > 2"), path, "overwrite")
    assert both(spark, path) == [(3, "f"), (4, "e")]


def test_schemas_grow_only_when_asked(spark, path):
    save(spark.sql("SELECT 1L AS id, named_struct('a', 1) AS s"), path)
    wider = spark.sql("SELECT 'x' AS extra, named_struct('b', 3, 'a', 2) AS s, 2 AS ID")
    with pytest.raises(PySparkException, match="DELTA_METADATA_MISMATCH"):
        save(wider, path)
    with pytest.raises(PySparkException, match="DELTA_FAILED_TO_MERGE_FIELDS"):
        save(spark.sql("SELECT 'one' AS id"), path, mergeSchema=True)
    save(wider, path, mergeSchema=True)
    assert rows(spark.read.format("delta").load(path)) == [(1, (1, None), None), (2, (2, 3), "x")]
    save(spark.sql("SELECT 'one' AS id"), path, "overwrite", overwriteSchema=True)
    assert both(spark, path) == [("one",)]


def test_update_and_delete(spark, path, name):
    save(
        spark.range(0, 8, 1, 4).selectExpr(
            "id", "nullif(id, 3) AS v", "IF(id = 4, NULL, named_struct('a', 0, 'b', 1)) AS s"
        ),
        path,
    )
    assert spark.sql(f"UPDATE {name} t SET t.v = v * 10, s.a = id WHERE v BETWEEN 2 AND 4").head()[0] == 2
    assert spark.sql(f"DELETE FROM {name} WHERE id IN (SELECT id + 5 FROM range(9))").head()[0] == 3
    table = DeltaTable.forPath(spark, path)
    table.delete(functions.col("v") < 1)
    table.update("id = 1", {"v": functions.lit(None)})
    assert rows(table.toDF()) == [(1, None, (0, 1)), (2, 20, (2, 1)), (3, None, (0, 1)), (4, 40, (4, None))]
    assert [row.operation for row in table.history().collect()] == ["UPDATE", "DELETE", "DELETE", "UPDATE", "WRITE"]
    assert theirs(path).num_rows == 4


@pytest.mark.parametrize("seed", range(3))
def test_merge_agrees_with_a_loop(spark, path, name, seed):
    chance = random.Random(seed)
    target = [(chance.choice([None, *range(30)]), chance.randrange(9), f"p{chance.randrange(3)}") for _ in range(40)]
    source = {key: chance.randrange(9) for key in chance.sample(range(45), 20)}
    save(spark.createDataFrame(target, "k int, v int, p string"), path, by="p")
    spark.createDataFrame(source.items(), "k int, w long").createOrReplaceTempView("changes")
    counts = spark.sql(f"""MERGE INTO {name} t USING changes s ON t.k = s.k
        WHEN MATCHED AND w < 2 THEN DELETE WHEN MATCHED AND w > v THEN UPDATE SET v = w, p = 'moved'
        WHEN NOT MATCHED AND w > 3 THEN INSERT (k, v) VALUES (k, 12 / w)
        WHEN NOT MATCHED BY SOURCE AND v = 0 THEN DELETE
        WHEN NOT MATCHED BY SOURCE AND k > 20 THEN UPDATE SET v = -v""")
    updated, kept, keys = [], [], {key for key, _, _ in target}
    for key, value, part in target:
        if source[key] < 2 if key in source else value == 0:
            continue
        if key in source and source[key] > value:
            updated.append((key, source[key], "moved"))
        elif key not in source and (key or 0) > 20:
            updated.append((key, -value, part))
        else:
            kept.append((key, value, part))
    inserted = [(key, 12 // value, None) for key, value in source.items() if key not in keys and value > 3]
    assert both(spark, path) == sorted(updated + kept + inserted, key=repr)
    assert counts.head()[1:] == (len(updated), len(target) - len(updated) - len(kept), len(inserted))


def test_merge_from_python(spark, path):
    save(spark.createDataFrame([(1, "a"), (2, "b")], "id int, v string"), path)
    table, source = (
        DeltaTable.forPath(spark, path),
        spark.createDataFrame([(2, "c", 5), (3, "d", 6)], "id int, v string, n int"),
    )
    merge = table.alias("t").merge(source.alias("s"), "t.id = s.id")
    merge.whenMatchedUpdateAll().whenNotMatchedInsertAll().withSchemaEvolution().execute()
    table.alias("t").merge(source, functions.col("t.id") == source.id).whenMatchedUpdate(
        set={"n": source.n * 2}
    ).execute()
    assert both(spark, path) == [(1, "a", None), (2, "c", 10), (3, "d", 12)]
    with pytest.raises(PySparkException, match="MULTIPLE_SOURCE_ROW"):
        table.alias("t").merge(source.union(source).alias("s"), "t.id = s.id").whenMatchedUpdateAll().execute()


def test_tables_in_the_catalog_keep_their_constraints(spark):
    spark.sql("CREATE TABLE stock (day INT, id INT NOT NULL, code CHAR(2)) USING delta PARTITIONED BY (day)")
    spark.sql("INSERT INTO stock VALUES (1, 5, 'a')")
    spark.sql("ALTER TABLE stock ADD CONSTRAINT positive CHECK (id > 0)")
    spark.sql("ALTER TABLE stock ADD COLUMNS (note STRING)")
    for statement, condition in [
        ("INSERT INTO stock VALUES (1, NULL, 'b', '')", "DELTA_NOT_NULL_CONSTRAINT_VIOLATED"),
        ("UPDATE stock SET id = -id", "DELTA_VIOLATE_CONSTRAINT"),
        ("UPDATE stock SET code = 'long'", "EXCEED_LIMIT_LENGTH"),
        ("ALTER TABLE stock ADD CONSTRAINT big CHECK (id > 9)", "DELTA_NEW_CHECK_CONSTRAINT_VIOLATION"),
        ("ALTER TABLE stock SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')", "UNSUPPORTED_FEATURE"),
    ]:
        with pytest.raises(PySparkException, match=condition):
            spark.sql(statement)
    spark.sql("SELECT 6 AS id, 2 AS day").write.saveAsTable("stock", mode="append")
    assert rows(spark.table("stock")) == [(1, 5, "a ", None), (2, 6, None, None)]
    assert rows(spark.sql("SHOW PARTITIONS stock")) == [("day=1",), ("day=2",)]
    spark.sql("CREATE OR REPLACE TABLE stock USING delta AS SELECT 1 AS one")
    assert rows(spark.sql("SELECT (SELECT count(*) FROM stock VERSION AS OF 1), * FROM stock")) == [(1, 1)]
    spark.sql("DROP TABLE stock")


def test_optimize_and_vacuum(spark, path, tmp_path):
    save(spark.range(0, 60, 1, 6).selectExpr("id", "id % 2 || ' %' AS p"), path, by="p")
    for file in tmp_path.rglob("part-*"):
        os.utime(file, (0, 0))
    table, before = DeltaTable.forPath(spark, path), both(spark, path)
    assert tuple(table.optimize().where("p = '0 %'").executeCompaction().head().metrics) == (1, 6)
    table.optimize().executeZOrderBy("id")
    with pytest.raises(PySparkException, match="RETENTION_PERIOD_TOO_SHORT"):
        table.vacuum(0)
    table.vacuum()
    assert spark.read.format("delta").option("versionAsOf", 0).load(path).where("id >= 0").count() == 60
    spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    table.vacuum(0)
    assert len(list(tmp_path.rglob("part-*"))) == table.detail().head().numFiles == 2
    assert both(spark, path) == before


def test_writers_at_once_lose_nothing(engine, spark, path, name):
    save(spark.sql("SELECT -1L AS id, 0 AS hits"), path)

    def work(index):
        session = engine.newSession()
        for _ in range(2):
            save(session.sql(f"SELECT {index}L AS id, 0 AS hits"), path, txnAppId=f"app{index}", txnVersion=1)
        session.sql(f"UPDATE {name} SET hits = hits + 1 WHERE id = -1")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(6)))
    assert both(spark, path) == [(-1, 6), *((index, 0) for index in range(6))]


def test_deletion_vectors_and_mapped_columns_are_read(spark, path, tmp_path):
    def commit(version, *actions):
        (tmp_path / f"a table/_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    save(spark.range(0, 30, 1, 1).toDF("col-7"), path)
    log = [json.loads(line) for line in (tmp_path / f"a table/_delta_log/{0:020}.json").read_text().splitlines()]
    add, metadata = (next(action[kind] for action in log if kind in action) for kind in ("add", "metaData"))
    gone = [3, 4, 7, 11, 18, 29]
    bitmap = struct.pack("<IQI IIHHI 6H", 1681511377, 1, 0, 12346, 1, 0, len(gone) - 1, 16, *gone)
    letters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    text = "".join(
        letters[word // 85**at % 85] for (word,) in struct.iter_unpack(">I", bitmap) for at in range(4, -1, -1)
    )
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": len(gone)}
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors", "columnMapping"))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    commit(
        1,
        {"protocol": protocol},
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": {**add, "deletionVector": vector}},
    )
    assert sorted(both(spark, path)) == [(index,) for index in range(30) if index not in gone]
    marks = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-7"}
    schema = {"type": "struct", "fields": [{"name": "shown", "type": "long", "nullable": True, "metadata": marks}]}
    mapping = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"}
    commit(2, {"metaData": {**metadata, "schemaString": json.dumps(schema), "configuration": mapping}})
    commit(3, {"commitInfo": {"timestamp": int(datetime.datetime.now().timestamp() * 1000)}})
    assert spark.read.format("delta").option("versionAsOf", 2).load(path).where("shown < 5").count() == 3
    with pytest.raises(PySparkException, match=r"UNSUPPORTED_FEATURE.*column mapping"):
        spark.sql(f"DELETE FROM delta.`{path}`")


def test_a_program_for_delta_spark_runs_unchanged(shell):
    program = """
        from delta import configure_spark_with_delta_pip
        from delta.tables import *
        from pyspark.sql import SparkSession

        builder = SparkSession.builder.config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
        builder = builder.config("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog")
        spark = configure_spark_with_delta_pip(builder).getOrCreate()
        table = DeltaTable.createIfNotExists(spark).location("events").addColumn("id", "BIGINT").execute()
        table.alias("t").merge(spark.range(3).alias("s"), "t.id = s.id").whenNotMatchedInsertAll().execute()
        print(table.toDF().count(), DeltaTable.isDeltaTable(spark, "events"), DeltaTable.isDeltaTable(spark, "."))
    """
    assert shell.submit(program).split() == ["3", "True", "False"]
