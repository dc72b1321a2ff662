"""Streaming queries: their control, their checkpoints, and the sources and sinks that need no server."""

import json
import os
import queue
import shutil
import socket
import time
from pathlib import Path

import pytest
from pyspark.errors import AnalysisException, PySparkException, StreamingQueryException
from pyspark.sql import functions as F
from pyspark.sql.streaming import StatefulProcessor, StreamingQueryListener


class Inbox:
    """A folder of JSON files, which appear whole and in order."""

    def __init__(self, spark, folder):
        self.spark, self.folder, self.count = spark, folder / "in", 0
        self.checkpoint = str(folder / "checkpoint")
        self.folder.mkdir()

    def put(self, *rows, text=None):
        staged = self.folder / ".staged"
        staged.write_text(text or "".join(json.dumps({"k": k, "v": v}) + "\n" for k, v in rows))
        os.utime(staged, (time.time() - 1000 + self.count,) * 2)
        staged.rename(self.folder / f"{self.count}.json")
        self.count += 1

    def read(self, **options):
        return self.spark.readStream.schema("k string, v int").options(**options).json(str(self.folder))

    def drain(self, writer):
        query = writer.option("checkpointLocation", self.checkpoint).trigger(availableNow=True).start()
        query.awaitTermination()
        return query

    def batches(self, frame, mode="append"):
        seen = {}
        self.drain(frame.writeStream.outputMode(mode).foreachBatch(lambda it, n: seen.update({n: rows(it)})))
        return seen


@pytest.fixture
def inbox(spark, tmp_path):
    yield Inbox(spark, tmp_path)
    for query in spark.streams.active:
        query.stop()


def rows(frame):
    return sorted(map(tuple, frame.collect()), key=repr)


def in_memory(frame, mode="append", name="seen"):
    return frame.writeStream.format("memory").queryName(name).outputMode(mode).start()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_query_reports_its_progress_and_its_end(spark, inbox):
    events = queue.Queue()

    class Listener(StreamingQueryListener):
        onQueryStarted = onQueryProgress = onQueryTerminated = staticmethod(events.put)

    listener = Listener()
    spark.streams.addListener(listener)
    inbox.put(("a", 1), ("a", 2), ("b", 3))
    query = in_memory(inbox.read().observe("sizes", F.max("v").alias("most")).groupBy("k").sum("v"), "complete")
    query.processAllAvailable()
    assert rows(spark.table("seen")) == [("a", 3), ("b", 3)]
    assert [(it.id, it.name) for it in spark.streams.active] == [(query.id, "seen")]
    assert spark.streams.get(query.id).runId == query.runId
    assert query.awaitTermination(0.01) is False
    first = query.recentProgress[0]
    assert (first.batchId, first.numInputRows, first.sink.numOutputRows) == (0, 3, 2)
    assert (first.stateOperators[0].numRowsTotal, first.observedMetrics["sizes"].most) == (2, 3)
    assert json.loads(first.sources[0].endOffset) == {"logOffset": 0}
    with pytest.raises(PySparkException, match="already active"):
        in_memory(inbox.read())
    query.stop()
    assert (query.isActive, query.status["message"], query.exception()) == (False, "Stopped", None)
    assert spark.streams.awaitAnyTermination(1) is True
    spark.streams.resetTerminated()
    assert spark.streams.awaitAnyTermination(0.01) is False
    kinds = {type(events.get(timeout=60)).__name__ for _ in range(3)}
    assert kinds == {"QueryStartedEvent", "QueryProgressEvent", "QueryTerminatedEvent"}
    spark.streams.removeListener(listener)


def test_a_failed_batch_runs_again_with_the_same_rows_and_state(spark, inbox):
    totals = inbox.read().groupBy("k").sum("v")
    inbox.put(("a", 1))
    assert inbox.batches(totals, "update") == {0: [("a", 1)]}
    inbox.put(("a", 10))
    query = (
        totals.writeStream.outputMode("update")
        .foreachBatch(lambda it, _: 1 / 0)
        .start(checkpointLocation=inbox.checkpoint)
    )
    for wait in (query.awaitTermination, query.processAllAvailable, spark.streams.awaitAnyTermination):
        with pytest.raises(StreamingQueryException, match="ZeroDivisionError"):
            wait()
    assert "FOREACH_BATCH_USER_FUNCTION_ERROR" in str(query.exception())
    inbox.put(("a", 100))
    assert inbox.batches(totals, "update") == {1: [("a", 11)], 2: [("a", 111)]}


def test_a_checkpoint_that_is_in_use_or_of_another_query_is_refused(spark, inbox, shell):
    def start(frame):
        return frame.writeStream.format("noop").outputMode("update").start(checkpointLocation=inbox.checkpoint)

    inbox.put(("a", 1))
    running = start(inbox.read().groupBy("k").sum("v"))
    running.processAllAvailable()
    with pytest.raises(PySparkException, match="Another query is using"):
        start(inbox.read().groupBy("k").sum("v"))
    script = f"""
        from pyspark.sql import SparkSession
        ticks = SparkSession.builder.getOrCreate().readStream.format("rate").load()
        ticks.writeStream.format("noop").start(checkpointLocation={inbox.checkpoint!r})
    """
    assert "Another query is using" in shell.submit(script, expect=1)
    running.stop()
    elsewhere = spark.readStream.schema("k string, v int").json(str(shell.temporary))
    by_value = inbox.read().groupBy(F.col("v").cast("string")).sum("v")
    for other in [inbox.read(), inbox.read().groupBy("k").max("v"), by_value, elsewhere.groupBy("k").sum("v")]:
        with pytest.raises(AnalysisException, match="different query"):
            start(other)
    inbox.put(("a", 2), ("a", -5))
    assert inbox.batches(inbox.read().where("v > 0").groupBy("k").agg(F.sum("v") * 2), "update") == {1: [("a", 6)]}


def test_old_checkpoint_files_are_removed(inbox):
    for number in range(230):
        inbox.put((str(number % 3), 1))
    totals = inbox.read(maxFilesPerTrigger=1).groupBy("k").count()
    inbox.drain(totals.writeStream.format("noop").outputMode("update"))
    count = {part: len(list(Path(inbox.checkpoint, part).rglob("*"))) for part in ("committed", "sources", "state")}
    assert count["committed"] == 100 and count["sources"] < 40 and count["state"] < 60
    inbox.put(("0", 1))
    assert inbox.batches(totals, "update") == {230: [("0", 78)]}


def test_state_larger_than_the_budget_spills(shell):
    script = """
        from pyspark.sql import SparkSession, functions as F
        spark = SparkSession.builder.getOrCreate()
        ticks = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 20000).load()
        text = F.expr("repeat(md5(string(value)), 32)")
        longest = ticks.groupBy(F.col("value") % 100000).agg(F.count("*").alias("n"), F.max(text))
        writer = longest.writeStream.foreachBatch(lambda rows, _: print(*rows.agg(F.min("n"), F.max("n")).first()))
        for batch in range(6):
            query = writer.outputMode("update").trigger(once=True).start(checkpointLocation="c")
            query.awaitTermination()
        state = query.lastProgress.stateOperators[0]
        print(state.numRowsTotal, state.memoryUsedBytes < 40e6)
    """
    assert shell.submit(script, "--master", "local[2]", "--driver-memory", "64m") == "1 1\n" * 5 + "2 2\n100000 True\n"


def test_files_are_written_exactly_once(spark, inbox, tmp_path):
    out = tmp_path / "a folder"
    writer = inbox.read(maxFilesPerTrigger=1).writeStream.partitionBy("k").option("path", str(out))
    for number in range(12):
        inbox.put(("x y", number))
    inbox.drain(writer)
    # As if the query had been killed after its sink took the batch, and a task had left a file behind.
    Path(inbox.checkpoint, "committed", "11").unlink()
    some = next(out.rglob("*.parquet"))
    shutil.copy(some, some.with_name("part-lost.parquet"))
    inbox.put(("z", 12))
    inbox.drain(writer)
    assert sorted(row.v for row in spark.read.parquet(str(out)).collect()) == list(range(13))
    version, *entries = (out / "_spark_metadata" / "9.compact").read_text().split("\n")
    assert (version, len(entries)) == ("v1", 10)
    assert json.loads(entries[0])["path"].startswith(f"file://{tmp_path}/a%20folder/k=x%20y/part-")
    with pytest.raises(AnalysisException, match="go together"):
        writer.start(checkpointLocation=str(tmp_path / "other"))


def test_a_table_is_written_and_read_as_a_stream(spark, inbox):
    inbox.put(("a", 1))
    writing = inbox.read().writeStream.partitionBy("k").toTable("streamed", checkpointLocation=inbox.checkpoint)
    reading = in_memory(spark.readStream.table("streamed").select("k", "v"))
    inbox.put(("b", 2))
    writing.processAllAvailable()
    reading.processAllAvailable()
    assert rows(spark.table("seen")) == rows(spark.table("streamed").select("k", "v")) == [("a", 1), ("b", 2)]
    writing.stop(), reading.stop()
    spark.sql("DROP TABLE streamed")


def test_a_join_sees_its_table_change(spark, inbox):
    spark.createDataFrame([("a", "first")], "k string, name string").write.saveAsTable("names")
    inbox.read().createOrReplaceTempView("arriving")
    query = in_memory(spark.sql("SELECT v, name FROM arriving JOIN names USING (k)"))
    for number, name in enumerate(["first", "second", "third"]):
        if number:
            spark.sql(f"INSERT OVERWRITE names VALUES ('a', '{name}')")
        for _ in range(2):
            inbox.put(("a", number), ("b", number))
            query.processAllAvailable()
    assert rows(spark.table("seen")) == [(0, "first")] * 2 + [(1, "second")] * 2 + [(2, "third")] * 2
    spark.sql("DROP TABLE names")


def test_a_malformed_line_follows_the_parse_mode(inbox):
    inbox.put(text='{"k": "a", "v": 1}\n{"k": oops\n')
    with pytest.raises(StreamingQueryException, match="MALFORMED_RECORD_IN_PARSING"):
        inbox.batches(inbox.read(mode="FAILFAST"))
    assert inbox.batches(inbox.read(mode="DROPMALFORMED")) == {0: [("a", 1)]}
    inbox.put(text="oops\n")
    assert inbox.batches(inbox.read()) == {1: [(None, None)]}


def test_the_options_of_a_file_source(inbox):
    for number in range(3):
        inbox.put(("a", number))
    named = inbox.read(maxFilesPerTrigger=2, latestFirst=True, cleanSource="delete")
    named = named.select(F.substring_index(F.input_file_name(), "/", -1), "_metadata.file_name")
    assert inbox.batches(named) == {0: [("1.json",) * 2, ("2.json",) * 2], 1: [("0.json",) * 2]}
    assert not list(inbox.folder.iterdir())


def test_files_that_were_read_move_to_an_archive(inbox, tmp_path):
    inbox.put(("a", 1))
    with pytest.raises(Exception, match="outside it"):
        inbox.batches(inbox.read(cleanSource="archive", sourceArchiveDir=str(inbox.folder / "old")))
    assert inbox.batches(inbox.read(cleanSource="archive", sourceArchiveDir=str(tmp_path / "old"))) == {0: [("a", 1)]}
    assert not list(inbox.folder.iterdir()) and Path(f"{tmp_path}/old{inbox.folder}/0.json").exists()


def test_the_last_listener_can_be_removed_while_events_are_on_their_way(spark, inbox):
    from pyspark.sql.streaming import StreamingQueryListener

    ended = []

    class Slow(StreamingQueryListener):
        def onQueryStarted(self, event):
            pass

        def onQueryProgress(self, event):
            time.sleep(0.1)

        def onQueryTerminated(self, event):
            ended.append(event.id)

    for number in range(3):
        inbox.put(("a", number))
    spark.streams.addListener(listener := Slow())
    query = inbox.drain(inbox.read(maxFilesPerTrigger=1).writeStream.format("noop"))
    spark.streams.removeListener(listener)
    assert list(map(str, ended)) == [query.id]


def test_the_current_time_is_the_batchs(inbox):
    inbox.put(("a", 1), ("b", 2))
    timed = inbox.read().select(F.current_timestamp())
    first = inbox.batches(timed)
    Path(inbox.checkpoint, "committed", "0").unlink()
    assert inbox.batches(timed) == first
    inbox.put(("a", 1))
    assert inbox.batches(timed)[1][0] > first[0][0]


def test_random_values_differ_between_batches_and_not_when_one_runs_again(inbox):
    inbox.put(("a", 1))
    inbox.put(("a", 1))
    calls = ["uuid()", "rand(1)", "random()", "randn()", "randstr(20)", "uniform(0, 1e9)", "shuffle(sequence(1, 20))"]
    drawn = inbox.read(maxFilesPerTrigger=1).selectExpr(*calls)
    batches = inbox.batches(drawn)
    assert all(first != second for first, second in zip(*batches[0], *batches[1], strict=True))
    Path(inbox.checkpoint, "committed", "1").unlink()
    assert inbox.batches(drawn) == {1: batches[1]}


def test_lines_come_from_a_socket(spark, inbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        query = in_memory(spark.readStream.format("socket").load(host="127.0.0.1", port=server.getsockname()[1]))
        with server.accept()[0] as connection:
            connection.sendall("a\r\n\nçé\nlast".encode())
    until(lambda: spark.table("seen").count() == 4)
    assert (rows(spark.table("seen")), query.isActive) == ([("",), ("a",), ("last",), ("çé",)], True)


def test_foreach_opens_processes_and_closes(inbox, tmp_path):
    class Writer:
        def open(self, partition, batch):
            self.file = open(tmp_path / f"out-{batch}-{partition}", "w")  # noqa: SIM115
            return True

        def process(self, row):
            self.file.write(row.k)

        def close(self, error):
            self.file.close()

    inbox.put(("a", 1), ("b", 2))
    inbox.put(("c", 3))
    inbox.drain(inbox.read(maxFilesPerTrigger=1).writeStream.foreach(Writer()))
    assert {file.name: file.read_text() for file in tmp_path.glob("out-*")} == {"out-0-0": "ab", "out-1-0": "c"}


def test_timers_and_lifetimes_in_processing_time(spark, inbox):
    class Processor(StatefulProcessor):
        def init(self, handle):
            self.handle, self.brief = handle, handle.getValueState("brief", "v int", 1)

        def handleInputRows(self, key, rows, timerValues):
            self.brief.update((1,))
            self.handle.registerTimer(timerValues.getCurrentProcessingTimeInMs() + 50)
            yield (key[0], self.brief.exists())

        def handleExpiredTimer(self, key, timerValues, expiredTimerInfo):
            yield (key[0], self.brief.exists())

    inbox.put(("a", 1))
    query = in_memory(
        inbox.read().groupBy("k").transformWithState(Processor(), "k string, has boolean", "append", "ProcessingTime")
    )
    until(lambda: query.lastProgress and spark.table("seen").count() == 2)
    query.processAllAvailable()
    assert rows(spark.table("seen")) == [("a", False), ("a", True)]
    assert query.lastProgress.stateOperators[0].numRowsTotal == 0


def test_the_console_is_the_programs_output(shell):
    script = """
        from pyspark.sql import SparkSession
        from pyspark.sql.streaming import StreamingQueryListener
        class Listener(StreamingQueryListener):
            onQueryStarted = onQueryProgress = onQueryTerminated = lambda *_: None
        spark = SparkSession.builder.getOrCreate()
        spark.streams.addListener(Listener())
        ticks = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 2).load()
        ticks.select("value").writeStream.format("console").trigger(once=True).start().awaitTermination()
    """
    rule = "-" * 43
    assert shell.submit(script) == f"{rule}\nBatch: 0\n{rule}\n+-----+\n|value|\n+-----+\n|    0|\n|    1|\n+-----+\n\n"
    assert not list(shell.temporary.iterdir())


def test_a_remote_clients_batch_function_runs_on_the_server(server, tmp_path):
    spark = server.connect()
    inbox = Inbox(spark, tmp_path)
    inbox.put(("a", 1), ("a", 2))
    inbox.drain(
        inbox.read().writeStream.foreachBatch(lambda it, n: it.groupBy("k").count().write.json(f"{tmp_path}/{n}"))
    )
    assert rows(spark.read.json(f"{tmp_path}/0")) == [(2, "a")]
    inbox.put(("a", 1))
    with pytest.raises(StreamingQueryException, match="exited"):
        inbox.drain(inbox.read().writeStream.foreachBatch(lambda *_: os._exit(3)))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda it: it.read().collect(), "must be executed with writeStream.start"),
        (lambda it: it.spark.range(1).writeStream.format("noop").start(), "WRITE_STREAM_NOT_ALLOWED"),
        (lambda it: it.spark.readStream.json(str(it.folder)), "Schema must be specified"),
        (lambda it: it.read().withWatermark("v", "1 second"), "EVENT_TIME_IS_NOT_ON_TIMESTAMP_TYPE"),
        (lambda it: it.read().writeStream.start(str(it.folder / "out")), "checkpointLocation must be specified"),
        (lambda it: it.read().writeStream.format("noop").trigger(continuous="1 second").start(), "UNSUPPORTED_FEATURE"),
        (lambda it: in_memory(it.read(maxFilesPerTrigger=0)), "must be positive"),
        (lambda it: in_memory(it.read(), "upsert"), "STREAMING_OUTPUT_MODE.INVALID"),
    ],
)
def test_a_mistake_is_named(inbox, act, message):
    with pytest.raises(PySparkException, match=message):
        act(inbox)


def write_spark_checkpoint(inbox, folder):
    """As Spark 4.3 leaves it when it has committed the first file's batch, and planned the second's."""
    about = json.dumps({"batchWatermarkMs": 0, "batchTimestampMs": 1_700_000_000_000, "conf": {}})
    files = {"metadata": '{"id":"0b1d8f0e-6a0c-4f5e-9f3a-2f1c8f1f7a11"}', "commits/0": 'v1\n{"nextBatchWatermarkMs":0}'}
    for number in range(2):
        path = inbox.folder / f"{number}.json"
        files[f"offsets/{number}"] = f'v1\n{about}\n{{"logOffset":{number}}}'
        files[f"sources/0/{number}"] = "v1\n" + json.dumps(
            {"path": path.as_uri(), "timestamp": int(path.stat().st_mtime * 1000), "batchId": number}
        )
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_stateless_query_moves_over_from_spark(inbox, shell):
    for number in range(3):
        inbox.put(("a", number))
    write_spark_checkpoint(inbox, shell.folder / "spark")
    with pytest.raises(AnalysisException, match="firesteel import-checkpoint"):
        inbox.read().writeStream.format("noop").start(checkpointLocation=str(shell.folder / "spark"))
    assert "batch 1" in shell.run("firesteel", "import-checkpoint", "spark", inbox.checkpoint)
    assert inbox.batches(inbox.read()) == {1: [("a", 1)], 2: [("a", 2)]}
    assert "not empty" in shell.run("firesteel", "import-checkpoint", "spark", inbox.checkpoint, expect=1)
    (shell.folder / "spark" / "state" / "0").mkdir(parents=True)
    assert "has state" in shell.run("firesteel", "import-checkpoint", "spark", "other", expect=1)


def test_a_delta_table_is_written_once_and_read_by_version(spark, inbox, tmp_path):
    table = str(tmp_path / "table")
    writer = inbox.read().writeStream.format("delta").partitionBy("k").option("path", table)
    inbox.put(("a", 1))
    inbox.drain(writer)
    Path(inbox.checkpoint, "committed", "0").unlink()
    whole = in_memory(spark.readStream.format("delta").load(table).select("k", "v"))
    later = in_memory(spark.readStream.format("delta").load(table, startingVersion="latest").select("v"), name="later")
    later.processAllAvailable()
    inbox.put(("b", 2))
    inbox.drain(writer)
    whole.processAllAvailable(), later.processAllAvailable()
    assert (rows(spark.table("seen")), rows(spark.table("later"))) == ([("a", 1), ("b", 2)], [(2,)])
    spark.sql(f"DELETE FROM delta.`{table}` WHERE v = 1")
    with pytest.raises(StreamingQueryException, match="DELTA_SOURCE"):
        whole.awaitTermination()


def test_a_join_sees_another_program_write_its_delta_table(spark, inbox, shell):
    table = shell.folder / "names"
    spark.sql("SELECT 'a' AS k, 'first' AS name").write.format("delta").save(str(table))
    query = in_memory(inbox.read().join(spark.read.format("delta").load(str(table)), "k").select("name"))
    inbox.put(("a", 1))
    query.processAllAvailable()
    shell.run("firesteel", "sql", "-e", f"UPDATE delta.`{table}` SET name = 'second'")
    until(lambda: inbox.put(("a", 1)) or query.processAllAvailable() or ("second",) in rows(spark.table("seen")))


def test_state_and_files_may_be_in_an_object_store(spark, inbox, s3):
    for key, value in s3.settings.items():
        spark.conf.set(key, value)
    inbox.checkpoint, out = s3.url(), s3.url()
    for _ in range(2):
        inbox.put(("a", 1), ("b", inbox.count))
        inbox.drain(inbox.read().distinct().writeStream.option("path", out))
    assert rows(spark.read.parquet(out)) == [("a", 1), ("b", 0), ("b", 1)]
