"""Users' Python functions inside queries."""

import datetime
import decimal
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark import BarrierTaskContext, TaskContext
from pyspark.errors import PySparkException, PythonException
from pyspark.sql import Row, Window
from pyspark.sql import functions as F
from pyspark.sql.datasource import DataSource, DataSourceReader, DataSourceWriter, InputPartition


@pytest.fixture
def numbers(spark):
    return spark.range(0, 6, 1, 2).selectExpr("id", "id % 2 AS parity")


def column(frame):
    return [row[0] for row in frame.collect()]


@pytest.mark.parametrize("arrow", [True, False])
def test_values_of_every_kind_make_the_round_trip(spark, arrow):
    values = {
        "long": 2**40,
        "string": "é",
        "decimal(5,2)": decimal.Decimal("1.50"),
        "date": datetime.date(2020, 2, 29),
        "timestamp": datetime.datetime(2020, 2, 29, 1, 2, 3, 4),
        "array<int>": [1, None],
        "map<string,double>": {"a": 0.5},
        "struct<a:int,b:string>": Row(a=1, b=None),
    }
    for kind, value in values.items():
        frame = spark.createDataFrame([(value,), (None,)], f"value {kind}")
        assert column(frame.select(F.udf(lambda it: it, kind, useArrow=arrow)("value"))) == [value, None]


def test_a_pickled_udf_gives_null_for_a_value_of_another_type(numbers):
    assert column(numbers.limit(2).select(F.udf(lambda n: n or "0", "int", useArrow=False)("id"))) == [None, 1]


def test_a_udf_can_stand_in_any_clause(spark, numbers):
    spark.udf.register("half", lambda n: n // 2, "long")
    numbers.createOrReplaceTempView("numbers")
    query = """
        SELECT half(a.id), half(sum(b.id)) FROM numbers a JOIN numbers b ON half(a.id) = half(b.id)
        WHERE half(a.id) > 0 GROUP BY half(a.id) ORDER BY half(a.id) DESC"""
    assert spark.sql(query).collect() == [(2, 9), (1, 5)]


def test_rows_keep_their_results_across_many_batches(spark):
    @F.pandas_udf("long")
    def doubled(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        whole = pd.concat(list(batches)) * 2
        yield whole[:7]
        yield whole[7:]

    frame = spark.range(100_000).select("id", doubled("id").alias("a"), F.udf(lambda n: -n, "long")("id").alias("b"))
    assert frame.where("a = 2 * id AND b = -id").count() == 100_000


def test_an_aggregate_udf_works_beside_built_in_ones_and_over_windows(numbers):
    @F.pandas_udf("double")
    def spread(values: pd.Series) -> float:
        return values.max() - values.min()

    assert numbers.groupBy("parity").agg(spread("id"), F.sum("id")).orderBy("parity").collect() == [
        (0, 4, 6),
        (1, 4, 9),
    ]
    running = spread("id").over(Window.partitionBy("parity").orderBy("id"))
    assert column(numbers.select(running).orderBy("id")) == [0, 0, 2, 2, 4, 4]


def test_groups_and_partitions_arrive_whole(numbers):
    def total(key, group):
        return pd.DataFrame({"total": [group.id.sum()], "parity": [key[0]]})

    def sizes(left, right):
        return pa.table({"left": [len(left)], "right": [len(right)]})

    def tagged(batches):
        yield pa.record_batch(
            {"partition": [TaskContext.get().partitionId()], "sum": [sum(pc.sum(it["id"]).as_py() for it in batches)]}
        )

    groups, odd = numbers.groupBy("parity"), numbers.where("id = 1").groupBy("parity")
    assert sorted(groups.applyInPandas(total, "parity long, total long").collect()) == [(0, 6), (1, 9)]
    assert sorted(groups.cogroup(odd).applyInArrow(sizes, "left long, right long").collect()) == [(3, 0), (3, 1)]
    assert numbers.mapInArrow(tagged, "partition long, sum long").collect() == [(0, 3), (1, 12)]


def test_a_table_function_runs_for_each_outer_row(spark):
    @F.udtf(returnType="word string")
    class Words:
        def eval(self, text):
            yield from ((word,) for word in text.split())

    spark.udtf.register("words", Words)
    assert column(Words(F.lit("a b"))) == ["a", "b"]
    assert spark.sql("SELECT n, word FROM VALUES (1, 'x y'), (2, '') t(n, s), LATERAL words(s)").collect() == [
        (1, "x"),
        (1, "y"),
    ]


def test_an_exception_shows_the_users_traceback(numbers):
    def explodes(n):
        print("This must not reach the engine.")
        return 1 / (n - 3)

    with pytest.raises(PythonException, match=r"(?s)in explodes.*ZeroDivisionError"):
        numbers.select(F.udf(explodes, "double")("id")).collect()


def test_a_crashed_worker_fails_only_its_query(numbers):
    with pytest.raises(PySparkException, match=r"exited unexpectedly \(exit status: 7\)"):
        numbers.select(F.udf(lambda _: os._exit(7))("id")).collect()
    assert column(numbers.limit(1).select(F.udf(str)("id"))) == ["0"]


def test_an_interrupt_stops_the_worker(spark, tmp_path):
    marker = tmp_path / "pid"

    def hang(_):
        marker.with_suffix(".new").write_text(str(os.getpid()))
        marker.with_suffix(".new").rename(marker)
        time.sleep(600)

    def interrupt():
        while not marker.exists():
            time.sleep(0.01)
        spark.interruptAll()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(PySparkException, match="OPERATION_CANCELED"):
        spark.range(1).select(F.udf(hang)("id")).collect()
    with pytest.raises(ProcessLookupError):
        for _ in range(3000):
            os.kill(int(marker.read_text()), 0)
            time.sleep(0.01)


def test_sessions_do_not_share_workers(spark):
    def worker_of(session):
        return session.range(1).select(F.udf(lambda _: os.getpid())("id")).first()[0]

    assert worker_of(spark) == worker_of(spark) != worker_of(spark.newSession())


def test_a_python_data_source_reads_and_writes(spark, tmp_path):
    class Squares(DataSource, DataSourceReader, DataSourceWriter):
        def schema(self):
            return "n int, square long"

        def reader(self, schema):
            return self

        def writer(self, schema, overwrite):
            return self

        def partitions(self):
            return [InputPartition(n) for n in range(int(self.options["Count"]))]

        def read(self, partition):
            yield partition.value, partition.value**2

        def write(self, rows):
            return sum(row.square for row in rows)

        def commit(self, messages):
            Path(self.options["path"]).write_text(str(messages))

    spark.dataSource.register(Squares)
    frame = spark.read.format("squares").option("count", 3).load()
    assert frame.collect() == [(0, 0), (1, 1), (2, 4)]
    frame.write.format("squares").mode("append").save(str(tmp_path / "out"))
    assert (tmp_path / "out").read_text() == "[0, 1, 4]"


def test_a_worker_imports_users_modules_and_finds_their_files(shell):
    shell.write("word.txt", "hello")
    module = """
        from pyspark import SparkFiles
        from pyspark.sql import functions as F

        ID = F.col("id")

        def word(n):
            return open(SparkFiles.get("word.txt")).read() * n
    """
    job = """
        from pyspark.sql import SparkSession, functions as F
        import words

        print(SparkSession.builder.getOrCreate().range(2, 3).select(F.udf(words.word)(words.ID)).first()[0])
    """
    assert shell.submit(job, "--py-files", shell.write("words.py", module), "--files", "word.txt") == "hellohello\n"


def test_captured_values_freeze_at_the_first_call(numbers):
    factor = 1
    scaled = F.udf(lambda n: n * factor, "long")
    factor = 2
    scaled("id")
    factor = 3
    assert column(numbers.select(scaled("id"))) == [0, 2, 4, 6, 8, 10]


def test_a_chained_function_gets_the_result_of_the_one_before_as_it_is(numbers):
    as_set, kind = F.udf(lambda n: {n}, "string"), F.udf(lambda value: type(value).__name__, "string")
    chained = numbers.limit(1).select(kind(as_set("id")))
    assert (chained.columns, column(chained)) == (["<lambda>(<lambda>(id))"], ["set"])
    half = F.udf(lambda n: n // 3, "long")
    assert sorted(numbers.groupBy(half("id")).agg(half(half("id"))).collect()) == [(0, 0), (1, 0)]


def test_a_barrier_stage_runs_whole_even_for_one_row(numbers):
    def sums(frames):
        own = sum(frame.id.sum() for frame in frames)
        yield pd.DataFrame({"sums": [",".join(BarrierTaskContext.get().allGather(str(own)))]})

    assert numbers.mapInPandas(sums, "sums string", barrier=True).first() == ("3,12",)


def test_groups_that_fill_many_pieces_stay_whole(spark):
    groups = spark.range(200_000).groupBy(F.col("id") % 5)
    sums = groups.applyInPandas(lambda group: pd.DataFrame({"total": [group.id.sum()]}), "total long")
    assert sorted(column(sums)) == [sum(range(rest, 200_000, 5)) for rest in range(5)]
