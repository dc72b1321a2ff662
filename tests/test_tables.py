"""Buckets, `_metadata`, and what is said of a file that the defaults misread."""

import json
import os

import pytest
from pyspark.errors import PySparkException
from pyspark.sql.functions import spark_partition_id, udf


def test_a_bucket_is_a_partition(spark):
    spark.range(0, 1000, 1, 3).selectExpr("id", "id % 2 AS p").write.partitionBy("p").bucketBy(7, "id").saveAsTable(
        "dealt"
    )
    spark.sql("INSERT INTO dealt VALUES (1000, 0)")
    misplaced = spark.table("dealt").selectExpr("*", "spark_partition_id() AS at").where("at != pmod(hash(id), 7)")
    assert (spark.table("dealt").rdd.getNumPartitions(), misplaced.count()) == (7, 0)
    assert spark.sql("SELECT count(*) FROM dealt a JOIN dealt b USING (id)").head()[0] == 1001
    assert "CLUSTERED BY (id)\nINTO 7 BUCKETS" in spark.sql("SHOW CREATE TABLE dealt").head()[0]
    spark.sql("DROP TABLE dealt")


def test_rows_bucketed_alike_are_joined_where_they_are_read(spark):
    executor = udf(lambda _: os.getppid(), "int")
    for name in ("lefts", "rights"):
        spark.range(0, 2000, 1, 1).write.bucketBy(32, "id").saveAsTable(name)
    left, right = (spark.table(name).withColumn(name, executor("id")) for name in ("lefts", "rights"))
    joined = left.join(right, left.id == right.id, "full")
    rows = joined.select(spark_partition_id(), "lefts", "rights").collect()
    assert (len(rows), len({row[0] for row in rows})) == (2000, 32)
    assert all(row.lefts == row.rights for row in rows)
    for name in ("lefts", "rights"):
        spark.sql(f"DROP TABLE {name}")


def test_metadata_is_reached_only_by_name(spark, tmp_path):
    spark.range(0, 20000, 1, 1).write.parquet(f"{tmp_path}/a b")
    (file,) = (tmp_path / "a b").glob("part-*")
    frame = spark.read.parquet(f"{tmp_path}/a b")
    assert frame.columns == frame.alias("t").select("t.*").columns == ["id"]
    found = frame.where("id = 12345").select("id").select("_metadata").head()[0]
    size, url = file.stat().st_size, f"file:{file}".replace(" ", "%20")
    assert (*found[:5], found.row_index) == (url, file.name, size, 0, size, 12345)
    frame.select("_metadata").write.parquet(f"{tmp_path}/kept")
    assert spark.read.parquet(f"{tmp_path}/kept").columns == ["_metadata"]
    assert spark.sql(f"SELECT max(t._metadata.row_index) FROM parquet.`{file}` t").head()[0] == 19999


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.csv", b"id;price\n1;2,5\n2;3\n", '`sep` to ";"'),
        ("a.csv", b"id\tprice\n1\t2\n", "has tabs"),
        ("a.csv", b"Sales of May\n\nid,price\n1,2\n3,4\n", "begins with a title"),
        ("a.csv", "id,price\n1,2\n".encode("utf-16"), "`encoding` to UTF-16"),
        ("a.csv", b"id, price\n1, 2\n", "`ignoreLeadingWhiteSpace`"),
        ("a.csv", b'id,note\n1,"a\nb"\n2,c\n', "spans lines"),
        ("a.json", b'[\n{\n"price": 1\n}\n]', "`multiLine`"),
    ],
)
def test_a_misread_file_is_explained(spark, tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PySparkException, match="UNRESOLVED_COLUMN") as missing:
        spark.read.format(name[2:]).option("header", True).load(str(tmp_path / name)).select("price").collect()
    assert advice in str(missing.value)


def test_the_read_warns_only_of_a_misread_file(shell):
    shell.write("bad.csv", "a;b\n1;2\n")
    shell.write("good.csv", 'a,b\n"1;2;3",x\n"4;5;6",y\n')
    program = "from pyspark.sql import SparkSession; SparkSession.builder.getOrCreate().read.csv('{}').count(); exit(1)"
    assert "bad.csv has semicolons" in shell.submit(program.format("bad.csv"), expect=1)
    assert "WARN" not in shell.submit(program.format("good.csv"), expect=1)


def test_a_catalog_from_the_first_release_opens(shell):
    columns = {"type": "struct", "fields": [{"name": "value", "type": "string", "nullable": True, "metadata": {}}]}
    files = {"format": "text", "options": [], "partition_by": [], "location": str(shell.folder / "lines")}
    table = {"columns": columns, "comment": None, "properties": {}, "body": {"files": files}}
    database = {"comment": None, "location": None, "properties": {}, "tables": {"t": table}, "functions": {}}
    shell.write("_firesteel_catalog.json", json.dumps({"version": 1, "databases": {"default": database}}))
    shell.write("lines", "kept\n")
    program = "from pyspark.sql import SparkSession; print(SparkSession.builder.getOrCreate().table('t').head()[0])"
    assert shell.submit(program, f"--conf=spark.sql.warehouse.dir={shell.folder}").split() == ["kept"]


def test_a_cached_table_keeps_its_rows_until_it_is_refreshed(spark, tmp_path):
    (tmp_path / "a.txt").write_text("one")
    spark.sql(f"CREATE TABLE pinned (value STRING) USING text LOCATION '{tmp_path}'")
    spark.sql("CACHE TABLE pinned")
    (tmp_path / "b.txt").write_text("two")
    assert spark.table("pinned").count() == 1
    spark.sql("REFRESH TABLE pinned")
    assert spark.table("pinned").count() == 2
    spark.sql("DROP TABLE pinned")


def test_hive_text_goes_by_the_tables_properties(spark, tmp_path):
    (tmp_path / "a").write_text("id,tags,note\n1,a:1|b:x,\nx,,\\N\n2\n")
    delimiters = "FIELDS TERMINATED BY ',' COLLECTION ITEMS TERMINATED BY '|' MAP KEYS TERMINATED BY ':'"
    columns = "id INT, tags MAP<STRING, INT>, note STRING"
    spark.sql(f"CREATE TABLE lazy ({columns}) ROW FORMAT DELIMITED {delimiters} LOCATION '{tmp_path}'")
    spark.sql("ALTER TABLE lazy SET TBLPROPERTIES ('skip.header.line.count' = '1')")
    assert spark.table("lazy").collect() == [(1, {"a": 1, "b": None}, ""), (None, {}, None), (2, None, None)]
    spark.sql("DROP TABLE lazy")


def test_a_partition_is_described_with_its_own_folder(spark, tmp_path):
    spark.sql(f"CREATE TABLE described USING parquet PARTITIONED BY (a) LOCATION '{tmp_path}' AS SELECT 1 id, 'x' a")
    rows = spark.sql("DESCRIBE EXTENDED described PARTITION (a = 'x')").collect()
    assert [row[1] for row in rows if row[0] == "Location"] == [f"file:{tmp_path}/a=x", f"file:{tmp_path}"]
    assert "Partition Values: [a=x]" in spark.sql("SHOW TABLE EXTENDED LIKE 'described' PARTITION (a = 'x')").first()[3]
    spark.sql("DROP TABLE described")
