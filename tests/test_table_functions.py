"""Table functions written in Python: `analyze`, table arguments, lateral joins and Arrow."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark.errors import AnalysisException, PythonException
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StringType, StructType
from pyspark.sql.udtf import (
    AnalyzeResult,
    OrderingColumn,
    PartitioningColumn,
    SelectedColumn,
    SkipRestOfInputTableException,
)


@pytest.fixture
def spark(spark):
    @F.udtf(returnType="ids array<long>")
    class Ids:
        def __init__(self):
            self.ids = []

        def eval(self, row, most=99):
            if len(self.ids) == most:
                raise SkipRestOfInputTableException
            self.ids.append(row["id"])

        def terminate(self):
            yield (self.ids,)

    spark.udtf.register("ids", Ids)
    spark.range(0, 6, 1, 2).createOrReplaceTempView("t")
    return spark


def ids(spark, call):
    return sorted(row[0] for row in spark.sql(f"SELECT * FROM {call}").collect())


def test_each_partition_of_a_table_has_an_instance(spark):
    assert ids(spark, "ids(TABLE(t))") == [[0, 1, 2], [3, 4, 5]]
    assert ids(spark, "ids(TABLE(t) PARTITION BY id % 2 ORDER BY id DESC)") == [[4, 2, 0], [5, 3, 1]]
    assert ids(spark, "ids(TABLE(t) PARTITION BY (id % 2, id < 2) ORDER BY (id), 1)") == [[0], [1], [2], [3]]
    assert ids(spark, "ids(most => 2, row => TABLE(FROM t) WITH SINGLE PARTITION ORDER BY id DESC)") == [[5, 4]]


def test_analyze_sees_types_and_constants(spark):
    @F.udtf
    class Echo:
        @staticmethod
        def analyze(**args):
            fields = [(f"{name}_{arg.value}", arg.dataType) for name, arg in sorted(args.items())]
            return AnalyzeResult(StructType().add(*fields[0]).add(*fields[1]))

        def eval(self, **args):
            yield args["a"], args["b"]

    spark.udtf.register("echo", Echo)
    echoed = spark.sql("SELECT e.* FROM range(1), LATERAL echo(b => id, a => 'x' || 'y') e")
    assert (echoed.dtypes, echoed.collect()) == ([("a_xy", "string"), ("b_None", "bigint")], [("xy", 0)])


def test_analyze_arranges_the_table_and_hands_on_its_result(spark):
    @dataclass
    class Labelled(AnalyzeResult):
        label: str = ""

    @F.udtf
    class Firsts:
        def __init__(self, result):
            self.label = result.label

        @staticmethod
        def analyze(table):
            return Labelled(
                StructType().add("label", StringType()).add("first", LongType()),
                partitionBy=[PartitioningColumn("id % 2")],
                orderBy=[OrderingColumn("id", ascending=False)],
                select=[SelectedColumn("id * 10", "tenfold"), SelectedColumn("id")],
                label=table.dataType.simpleString(),
            )

        def eval(self, row):
            yield self.label, row.tenfold
            raise SkipRestOfInputTableException

    spark.udtf.register("firsts", Firsts)
    assert sorted(spark.sql("FROM firsts(TABLE(t))").collect()) == [("struct<id:bigint>", n) for n in (40, 50)]
    with pytest.raises(AnalysisException, match="REQUIRED_METADATA_INCOMPATIBLE_WITH_CALL"):
        spark.sql("FROM firsts(TABLE(t) WITH SINGLE PARTITION)")
    with pytest.raises(AnalysisException, match="FAILED_TO_ANALYZE_IN_PYTHON"):
        spark.sql("FROM firsts(1)")


def test_in_a_lateral_join_the_rows_of_terminate_go_with_the_last_row(spark):
    joined = spark.sql("FROM t, LATERAL ids(struct(id))")
    assert sorted(joined.collect()) == [(2, [0, 1, 2]), (5, [3, 4, 5])]


def test_an_arrow_function_takes_batches_of_one_key(spark):
    @F.arrow_udtf(returnType="total long")
    class Total:
        def __init__(self):
            self.total = 0

        def eval(self, rows):
            self.total += pc.sum(rows["id"]).as_py()

        def terminate(self):
            yield pa.table({"total": [self.total]})

    spark.udtf.register("total", Total)
    assert ids(spark, "total(TABLE(t) PARTITION BY id % 3)") == [3, 5, 7]


def test_a_row_of_the_wrong_length_is_named(spark):
    @F.udtf(returnType="a int, b int")
    class Short:
        def eval(self):
            yield (1,)

    spark.udtf.register("short", Short)
    with pytest.raises(PythonException, match="UDTF_RETURN_SCHEMA_MISMATCH"):
        spark.sql("FROM short()").collect()
