"""The same scripted batches give Spark's output, batch by batch."""

import pytest
import stream_cases

RECORDED = stream_cases.recorded()


def test_every_case_is_recorded():
    assert {name for name, _ in RECORDED} == set(stream_cases.CASES)


@pytest.mark.parametrize(("name", "restarts"), RECORDED)
def test_a_stream_gives_what_spark_gives(spark, name, restarts):
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert stream_cases.run(spark, name, restarts) == RECORDED[name, restarts]


def test_state_is_partitioned_across_executors(shell):
    names = ["tumbling append", "sessions append", "join full append", "processor update", "table inner update"]
    script = f"""
        import sys
        sys.path.insert(0, {str(stream_cases.RECORDED.parent)!r})
        import stream_cases
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
        answers = stream_cases.recorded()
        print([name for name in {names} if stream_cases.run(spark, name, False) != answers[name, False]])
    """
    flags = "--master", "local-cluster[2,1,1024]", "--conf", "spark.firesteel.cluster.driverRows=0"
    assert shell.submit(script, *flags) == "[]\n"
