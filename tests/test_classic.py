"""An embedded session behaves as a classic one, where Spark Connect would not."""

import decimal
import functools
import operator
import threading
import time

import pytest
from pyspark.errors import AnalysisException, ArithmeticException, ParseException, PySparkException
from pyspark.sql import Column, DataFrame, Observation, Row, SparkSession
from pyspark.sql import functions as F


def test_objects_are_instances_of_the_classic_classes(spark):
    frame = spark.range(1)
    assert isinstance(spark, SparkSession) and isinstance(frame, DataFrame) and isinstance(frame.id, Column)
    assert not hasattr(frame, "missing")


@pytest.mark.parametrize(
    ("mistake", "start", "words"),
    [
        (lambda spark: spark.read.parquet("/no/such/path"), "[PATH_NOT_FOUND]", "Path does not exist"),
        (lambda spark: spark.table("nothing"), "[TABLE_OR_VIEW_NOT_FOUND]", "cannot be found"),
        (lambda spark: spark.sql("SELECT * FROM nothing"), "[TABLE_OR_VIEW_NOT_FOUND]", "cannot be found"),
        (lambda spark: spark.range(1).select("idd"), "[UNRESOLVED_COLUMN.WITH_SUGGESTION]", "cannot be resolved"),
        (lambda spark: spark.range(1)["idd"], "[UNRESOLVED_COLUMN.WITH_SUGGESTION]", "`id`"),
    ],
)
def test_a_mistake_raises_at_the_call_that_makes_it(spark, mistake, start, words):
    with pytest.raises(AnalysisException) as raised:
        mistake(spark)
    assert str(raised.value).startswith(start)
    assert words in str(raised.value)


def test_errors_have_sparks_class_condition_and_state(spark):
    with pytest.raises(ParseException) as raised:
        spark.sql("SELECT 1 +")
    assert (raised.value.getCondition(), raised.value.getSqlState()) == ("PARSE_SYNTAX_ERROR", "42601")
    with pytest.raises(ArithmeticException) as raised:
        spark.sql("SELECT 1 / id FROM range(1)").collect()
    assert (raised.value.getCondition(), raised.value.getSqlState()) == ("DIVIDE_BY_ZERO", "22012")


def test_a_frame_keeps_the_view_that_it_was_made_from(spark):
    spark.range(3).createOrReplaceTempView("v")
    frame = spark.sql("SELECT * FROM v")
    spark.sql("SELECT * FROM v WHERE id > 0").createOrReplaceTempView("v")
    assert (frame.count(), spark.table("v").count()) == (3, 2)
    spark.catalog.dropTempView("v")
    assert frame.count() == 3


def test_a_new_session_has_its_own_views_and_settings(spark):
    spark.range(1).createTempView("mine")
    spark.sql("SET spark.sql.ansi.enabled = false")
    other = spark.newSession()
    assert (spark.conf.get("spark.sql.ansi.enabled"), other.conf.get("spark.sql.ansi.enabled")) == ("false", "true")
    assert not other.catalog.tableExists("mine")
    assert other.range(2).union(spark.table("mine")).count() == 3


def test_a_setting_that_would_change_answers_is_refused(spark):
    with pytest.raises(AnalysisException, match="UNSUPPORTED_FEATURE"):
        spark.conf.set("spark.sql.extensions", "com.example.OwnExtension")


def test_a_parameter_is_never_syntax(spark):
    text = "'; DROP TABLE t; --"
    assert spark.sql("SELECT :text", {"text": text}).first()[0] == text
    assert spark.sql("SELECT ? + id FROM {rows}", [1], rows=spark.range(1)).first()[0] == 1


def test_a_subquery_waits_for_its_outer_query(spark):
    inner = spark.createDataFrame([(0,), (1,)], "k int").where(F.col("k") == F.col("id").outer())
    assert spark.range(5).where(inner.exists()).count() == 2


def test_a_long_plan_and_a_deep_expression(spark):
    frame = spark.range(3)
    for _ in range(1500):
        frame = frame.withColumn("id", F.col("id") + 1)
    assert frame.first() == Row(id=1500)
    total = functools.reduce(operator.add, [F.col("id")] * 900)
    assert spark.range(1, 2).select(total.alias("total")).first()[0] == 900


def test_an_expression_past_the_limit_is_refused(spark):
    with pytest.raises(ParseException, match="nested more than 1000 deep"):
        spark.sql("SELECT " + "1 + " * 10_000 + "1")
    assert spark.range(2).count() == 2


def test_a_cached_frame_is_read_in_place_of_its_files(spark, tmp_path):
    spark.range(100).write.parquet(str(tmp_path / "t"))
    frame = spark.read.parquet(str(tmp_path / "t")).cache()
    assert frame.count() == 100 and frame.storageLevel.useMemory
    (tmp_path / "t").rename(tmp_path / "gone")
    assert frame.where("id < 10").agg(F.sum("id")).first()[0] == 45
    assert not frame.unpersist().storageLevel.useMemory


def test_a_failed_overwrite_keeps_the_old_rows(spark, tmp_path):
    path = str(tmp_path / "t")
    spark.range(5).repartition(3).write.parquet(path)
    assert len(list((tmp_path / "t").glob("part-0000[012]-*.parquet"))) == 3
    with pytest.raises(PySparkException, match="DIVIDE_BY_ZERO"):
        spark.range(100_000).selectExpr("1 / (99999 - id) AS id").write.mode("overwrite").parquet(path)
    assert spark.read.parquet(path).count() == 5


def test_a_frame_of_a_table_sees_later_writes_to_it(spark):
    spark.range(2).write.saveAsTable("growing")
    frame = spark.table("growing").where("id >= 0")
    spark.sql("INSERT INTO growing VALUES (2)")
    assert frame.count() == 3
    spark.range(7).write.insertInto("growing", overwrite=True)
    assert frame.count() == 7
    spark.sql("DROP TABLE growing")


def test_a_frame_of_text_is_read_as_files_are(spark):
    def text(*lines):
        return spark.createDataFrame([(line,) for line in lines], "value string")

    assert spark.read.json(text('{"a":\n1}', '{"b": "x"}')).collect() == [Row(a=1, b=None), Row(a=None, b="x")]
    assert spark.read.csv(text("n,s", "1,x"), header=True, inferSchema=True).collect() == [Row(n=1, s="x")]


def test_metrics_are_observed(spark):
    observation = Observation()
    spark.range(4).observe(observation, F.sum("id").alias("total")).where("id > 0").collect()
    assert observation.get == {"total": 6}


def test_another_thread_cancels_a_query(spark):
    canceller = threading.Thread(target=lambda: (time.sleep(0.3), spark.interruptAll()))
    canceller.start()
    with pytest.raises(PySparkException, match="OPERATION_CANCELED"):
        spark.range(10**15).agg(F.max(F.col("id") % 7)).collect()
    canceller.join()


def test_the_catalog(spark):
    spark.sql("CREATE DATABASE shop")
    spark.createDataFrame([(1, "a")], "n int, k string").write.partitionBy("k").saveAsTable("shop.t")
    spark.createDataFrame([("b", 2)], "k string, n int").write.mode("append").saveAsTable("shop.t")
    assert sorted(spark.table("shop.t").collect()) == [(1, "a"), (2, "b")]
    assert [(it.name, it.tableType) for it in spark.catalog.listTables("shop")] == [("t", "MANAGED")]
    assert [(it.name, it.isPartition) for it in spark.catalog.listColumns("shop.t")] == [("n", False), ("k", True)]
    with pytest.raises(AnalysisException, match="INVALID_SCHEMA_OR_RELATION_NAME"):
        spark.sql("CREATE TABLE `../outside` (a INT)")
    spark.sql("DROP DATABASE shop CASCADE")
    assert not spark.catalog.databaseExists("shop")


def test_one_named_fill_value_is_cast_to_its_column(spark):
    frame = spark.sql("SELECT CAST(NULL AS DATE) AS day").fillna({"day": "2000-01-01"})
    assert str(frame.first().day) == "2000-01-01"


def test_a_decimal_literal_has_its_own_precision(spark):
    assert spark.range(1).select(F.lit(decimal.Decimal("1.50"))).dtypes == [("1.50", "decimal(3,2)")]


def test_a_self_join_is_refused_where_its_sides_cannot_be_told_apart(spark):
    frame = spark.range(3).withColumn("next", F.col("id") + 1)
    assert frame.join(frame, frame.id == frame.id).count() == 3
    with pytest.raises(AnalysisException, match="ambiguous"):
        frame.join(frame, frame.next == frame.id)


def test_a_seed_gives_sparks_sample_with_replacement(spark):
    sample = spark.range(0, 12, 1, 3).sample(True, 1.5, 7)
    assert [row.id for row in sample.collect()] == [0, 0, 2, 2, 3, 4, 4, 4, 5, 5, 6, 7, 7, 7, 7, 8, 8, 8, 8, 11]


def test_cached_rows_keep_their_partitioning_and_order(spark):
    rows = spark.range(200_000).selectExpr("id % 1000 AS k", "id % 7 AS other", "-id AS v")
    kept = rows.repartition(5, "k").sortWithinPartitions("k", "v").cache()
    kept.count()
    assert kept.groupBy("k").count().select(F.spark_partition_id()).distinct().count() == 5
    # On a cluster `rdd` counts partitions without knowing how executors keep the rows.
    assert spark.sparkContext.engine.is_cluster or kept.groupBy("k").count().rdd.getNumPartitions() == 5
    ranked = "row_number() OVER (PARTITION BY {} ORDER BY v {}) * v AS ranked"
    for query in (
        lambda frame: frame.groupBy("k", "other").count(),
        lambda frame: frame.where("k > 500").groupBy("other").count(),
        lambda frame: frame.selectExpr(ranked.format("k", "ASC")).groupBy().sum(),
        lambda frame: frame.selectExpr(ranked.format("k", "DESC")).groupBy().sum(),
        lambda frame: frame.selectExpr(ranked.format("other", "ASC")).groupBy().sum(),
    ):
        assert sorted(query(kept).collect()) == sorted(query(rows).collect())
    kept.unpersist()


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris"])
def test_a_large_pandas_frame_is_like_a_small_one(spark, zone):
    spark.conf.set("spark.sql.session.timeZone", zone)
    values = "id", "int(id)", "id % 2 = 0", "id / 3", "string(id)", "binary(string(id))", "decimal(id)"
    times = "timestamp_seconds(id * 9e3)", "to_timestamp_ntz('2020-01-01')", "current_date", "make_dt_interval(id % 9)"
    columns = [*values, *times, *(f"if(id = 1, NULL, {value}) AS gap" for value in values + times)]
    large, small = (spark.range(rows).selectExpr(*columns).toPandas() for rows in (120_000, 3000))
    assert large.head(3000).equals(small)
    assert list(large.columns) == list(small.columns)
    large.iloc[0] = large.iloc[2]
    assert large.iloc[0, 0] == 2


def test_tuning_settings_have_sparks_defaults_and_the_jvm_is_refused_by_name(spark):
    assert spark.conf.get("spark.sql.broadcastTimeout") == "300000ms"
    with pytest.raises(NotImplementedError, match=r"_jsc\.getPersistentRDDs"):
        spark.sparkContext._jsc.getPersistentRDDs()


def test_what_scripts_ask_of_the_jvm_s_objects(spark):
    frame = spark.range(1)
    frame.createOrReplaceTempView("seen")
    assert frame._jdf.showString(1, 20, False) == "+---+\n| id|\n+---+\n|  0|\n+---+\n"
    assert frame._jdf.schema().treeString() == "root\n |-- id: long (nullable = false)\n"
    assert spark._jsparkSession.catalog().tableExists("seen") and frame.sql_ctx.sparkSession is spark
    with pytest.raises(NotImplementedError, match=r"_jdf\.logicalPlan"):
        frame._jdf.logicalPlan()


def test_a_pandas_frame_that_arrow_cannot_hold_goes_row_by_row(spark):
    import pandas

    mixed = pandas.DataFrame({"a": ["x", float("nan"), 3]})
    assert [row.a for row in spark.createDataFrame(mixed, "a string").collect()] == ["x", "nan", "3"]
    with pytest.raises(TypeError, match="FIELD_DATA_TYPE_UNACCEPTABLE"):
        spark.createDataFrame(pandas.DataFrame({"a": [1.5]}), "a int")


def test_a_registered_function_is_in_the_catalog(spark):
    spark.udf.register("plus", lambda x: x + 1)
    assert spark.catalog.functionExists("plus") and spark.sql("SHOW USER FUNCTIONS LIKE 'plus'").count() == 1
    spark.sql("DROP TEMPORARY FUNCTION plus")
    assert not spark.catalog.functionExists("plus")


def test_a_frame_cannot_go_to_a_worker(spark):
    frame = spark.range(1)
    with pytest.raises(Exception, match="CONTEXT_ONLY_VALID_ON_DRIVER"):
        spark.sparkContext.range(1).map(lambda _: frame.count()).collect()


def test_a_wide_frame_that_grows_column_by_column(spark):
    def grown(frame, n):
        return frame.withColumn(f"c{n}", F.col("id" if n % 9 else frame.columns[-1]) + 1)

    row = functools.reduce(grown, range(200), spark.range(5, 6)).first()
    assert list(row) == [5, 6, *(6 if n % 9 else 7 for n in range(1, 200))]
