"""Kafka, on librdkafka's mock cluster. With FIRESTEEL_TEST_KAFKA, tests that can do so use those brokers instead."""

import json
import os
import sys
import uuid
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from conftest import ROOT
from pyspark.errors import PySparkException, StreamingQueryException
from pyspark.sql import functions as F
from test_streams import in_memory, rows, until

sys.path.insert(0, str(ROOT / "examples" / "log_aggregation"))
from servers import Kafka

REAL_BROKERS = os.environ.get("FIRESTEEL_TEST_KAFKA")
needs_sandbox = pytest.mark.skipif(bool(REAL_BROKERS), reason="it takes the brokers down, or counts on their limits")


class Topic:
    def __init__(self, spark, sandbox, partitions=2, name=None):
        self.spark, self.sandbox, self.name = spark, sandbox, name or f"test-{uuid.uuid4().hex}"
        self.brokers = REAL_BROKERS or sandbox.brokers
        self.options = {"kafka.bootstrap.servers": self.brokers}
        if REAL_BROKERS:
            admin = AdminClient({"bootstrap.servers": self.brokers})
            admin.create_topics([NewTopic(self.name, partitions)])[self.name].result()
        else:
            sandbox.ask(f"topic {self.name} {partitions}")

    def send(self, values, partition=0, **parts):
        producer = Producer({"bootstrap.servers": self.brokers})
        for value in values:
            producer.produce(self.name, str(value), partition=partition, **parts)
        assert producer.flush(60) == 0

    def read(self, reader, **options):
        chosen = {} if {"assign", "subscribePattern"} & options.keys() else {"subscribe": self.name}
        return reader.format("kafka").load(**self.options, **chosen, **options)

    def numbers(self, **options):
        return self.read(self.spark.readStream, **options).selectExpr("try_cast(string(value) AS int) AS n")

    def drain(self, checkpoint, **options):
        seen = []
        writer = self.numbers(**options).writeStream.foreachBatch(
            lambda it, _: seen.append(sorted(n for (n,) in it.collect()))
        )
        writer.trigger(availableNow=True).start(checkpointLocation=str(checkpoint)).awaitTermination()
        return seen


@pytest.fixture(scope="module")
def sandbox():
    with closing(Kafka(brokers=3)) as kafka:
        yield kafka


@pytest.fixture
def topic(spark, sandbox):
    yield Topic(spark, sandbox)
    for query in spark.streams.active:
        query.stop()


def test_a_batch_query_reads_another_clients_records(spark, topic):
    topic.send(["a"], key="k", headers=[("h", b"1"), ("h", None)], timestamp=1_700_000_000_123)
    topic.send("bcd", partition=1, timestamp=5)
    read = topic.read(spark.read, includeHeaders=True).withColumn("timestamp", F.unix_millis("timestamp"))
    assert rows(read.where("offset = 0")) == [
        (None, b"b", topic.name, 1, 0, 5, 0, None),
        (b"k", b"a", topic.name, 0, 0, 1_700_000_000_123, 0, [("h", b"1"), ("h", None)]),
    ]
    bounds = {"startingOffsets": {"1": 1}, "endingOffsets": {"1": 2}, "assign": [1]}
    some = topic.read(spark.read, **{name: json.dumps({topic.name: value}) for name, value in bounds.items()})
    assert rows(some.select("value").union(some.select("value"))) == [(b"c",), (b"c",)]


def test_another_client_reads_what_is_written(spark, topic):
    headers = "array(named_struct('key', 'h', 'value', binary('1'))) AS headers"
    written = spark.sql(f"SELECT 'kafka' AS key, 'v' AS value, '{topic.name}' AS topic, 1 AS partition, {headers}")
    written.write.format("kafka").options(**topic.options).save()
    with closing(Consumer({"bootstrap.servers": topic.brokers, "group.id": "test"})) as consumer:
        consumer.assign([TopicPartition(topic.name, 1, 0)])
        record = consumer.poll(60)
    assert (record.key(), record.value(), record.headers()) == (b"kafka", b"v", [("h", b"1")])


def test_a_stream_goes_on_from_its_checkpoint_in_limited_batches(topic, tmp_path):
    topic.send([0])
    assert topic.drain(tmp_path) == [[]]
    topic.send(range(1, 7))
    topic.send([7, 8, 9], partition=1)
    assert topic.drain(tmp_path, maxOffsetsPerTrigger=3, startingOffsets="earliest") == [
        [1, 2, 7],
        [3, 4, 8],
        [5, 6, 9],
    ]
    assert topic.drain(tmp_path) == []


def test_a_pattern_finds_a_new_topic_and_a_sink_passes_records_on(spark, topic, tmp_path):
    out = Topic(spark, topic.sandbox)
    topic.send([1])
    numbers = topic.numbers(subscribePattern=topic.name + ".*", startingOffsets="earliest")
    writer = numbers.union(numbers).selectExpr("string(n) AS value").writeStream.format("kafka").options(**out.options)
    writer.start(topic=out.name, checkpointLocation=str(tmp_path)).processAllAvailable()
    Topic(spark, topic.sandbox, name=topic.name + "-more").send([2], partition=1)
    until(lambda: rows(out.read(spark.read).select("value")) == [(b"1",), (b"1",), (b"2",), (b"2",)])


@needs_sandbox
def test_deleted_records_fail_the_query_unless_it_may_skip_them(topic, tmp_path):
    topic.send([1])
    assert topic.drain(tmp_path, startingOffsets="earliest") == [[1]]
    topic.send(["2".ljust(100_000)] * 80 + [3])
    with pytest.raises(StreamingQueryException, match="KAFKA_DATA_LOSS"):
        topic.drain(tmp_path)
    [rest] = topic.drain(tmp_path, failOnDataLoss=False)
    assert 1 < len(rest) < 81 and rest[-1] == 3


@needs_sandbox
def test_a_stream_outlasts_an_outage_and_gives_up_on_a_long_one(spark, topic):
    query = in_memory(topic.numbers(startingOffsets="earliest"))
    impatient = in_memory(topic.numbers(**{"kafkaConsumer.pollTimeoutMs": 1000}), name="impatient")
    topic.send([1])
    query.processAllAvailable()
    topic.sandbox.ask("down")
    with pytest.raises(StreamingQueryException, match="KAFKA_ERROR"):
        impatient.awaitTermination()
    topic.sandbox.ask("up")
    topic.send([2])
    query.processAllAvailable()
    assert rows(spark.table("seen")) == [(1,), (2,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kafka.no.such.password": "hunter2"}, "does not know the option `kafka.no.such.password`"),
        (
            {
                "kafka.security.protocol": "SASL_PLAINTEXT",
                "kafka.sasl.mechanism": "SCRAM-SHA-256",
                "kafka.sasl.jaas.config": 'a.ScramLoginModule required username="me" password="hunter2";',
                "kafkaConsumer.pollTimeoutMs": 2000,
            },
            "KAFKA_ERROR.*SASL",
        ),
        ({"kafka.auto.offset.reset": "earliest"}, "keeps its own offsets"),
        ({"kafka.plugin.library.paths": "hunter2"}, "UNSUPPORTED_FEATURE"),
        ({"startingOffsets": '{"other": {"0": 1}}'}, "must name just these partitions"),
        ({"startingOffsets": "soon"}, "Expected the likes of"),
        ({"assign": "{}", "subscribePattern": ".*"}, "exactly one of"),
    ],
)
def test_a_wrong_option_is_named_without_its_value(spark, topic, options, message):
    with pytest.raises(PySparkException, match=message) as caught:
        topic.read(spark.read, **options)
    assert "hunter2" not in str(caught.value)


def test_a_stateful_query_is_cut_over_by_replaying_its_open_windows(spark, topic, tmp_path):
    """The guide's way: the old query stops, and a new one reads again from before the first window that is open."""

    def run(checkpoint, boundary, **options):
        times = (
            topic.numbers(**options)
            .select(F.timestamp_seconds("n").alias("time"))
            .where(F.unix_seconds("time") >= boundary)
        )
        counts = times.withWatermark("time", "5 seconds").groupBy(F.window("time", "10 seconds")).count()
        writer = (
            counts.select(F.unix_seconds("window.start"), "count")
            .writeStream.outputMode("update")
            .trigger(availableNow=True)
        )
        writer.foreachBatch(lambda it, _: table.update(it.collect())).start(
            checkpointLocation=str(tmp_path / checkpoint)
        ).awaitTermination()

    table = {}
    topic.send([1, 8, 12, 9, 21, 18])
    run("old", 0, startingOffsets="earliest")
    topic.send([19, 25, 31])
    run("new", 10, startingOffsets=json.dumps({topic.name: {"0": 1, "1": -2}}))
    assert table == {0: 3, 10: 3, 20: 2, 30: 1}


def test_a_dstream_reads_kafka(spark, topic):
    from pyspark.streaming import StreamingContext
    from pyspark.streaming.kafka import KafkaUtils

    ssc, seen = StreamingContext(spark.sparkContext, 0.2), []
    topic.send(["before"])
    KafkaUtils.createDirectStream(ssc, [topic.name], {"metadata.broker.list": topic.brokers}).foreachRDD(
        lambda rdd: seen.extend(rdd.collect())
    )
    ssc.start()
    topic.send(["after"], partition=1, key="k")
    ssc.stop(False, True)
    assert seen == [("k", "after")]


def test_a_database_takes_each_batch_once(spark, topic, postgres, tmp_path):
    def drain(frame, mode, **options):
        writer = frame.writeStream.format("jdbc").outputMode(mode).trigger(availableNow=True)
        writer.start(
            **postgres.options, dbtable=mode + "d", checkpointLocation=str(tmp_path / mode), **options
        ).awaitTermination()
        return rows(spark.read.format("jdbc").load(**postgres.options, dbtable=mode + "d"))

    numbers = topic.numbers(startingOffsets="earliest")
    counts = numbers.groupBy("n").count()
    for sent, all_rows, totals in [([1, 1], [1, 1], [(1, 2)]), ([1, 2], [1, 1, 1, 2], [(1, 3), (2, 1)])]:
        topic.send(sent)
        assert drain(numbers, "append") == [(n,) for n in all_rows]
        assert drain(counts, "update", upsertKeys="n") == drain(counts, "complete") == totals
        # As if each query had been killed between the database's commit and its own.
        for committed in tmp_path.glob("*/committed/0") if len(totals) == 1 else ():
            committed.unlink()


@needs_sandbox
def test_the_table_is_exact_after_kills_and_outages(shell):
    assert "rows equal" in shell.run(
        "firesteel", "submit", ROOT / "bench" / "streams.py", "crashes", "--kills", 5, "--cluster"
    )


@needs_sandbox
def test_the_example_raises_its_alert(shell):
    with shell.start("firesteel", "submit", ROOT / "examples" / "log_aggregation" / "demo.py", 8) as demo:
        output, errors = demo.communicate(timeout=120)
    assert demo.returncode == 0, errors
    assert {line.split()[-2] for line in output.splitlines() if line.startswith("ALERT")} == {"west"}
