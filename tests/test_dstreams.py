"""DStreams. The expected batches are Spark 4.3's."""

import operator
import socket

import pytest
from test_streams import until

WORDS = [["a", "b", "a"], ["b"], [], ["c", "a"], [], [], [], []]


@pytest.fixture
def ssc(spark):
    from pyspark.streaming import StreamingContext

    ssc = StreamingContext(spark.sparkContext, 0.1)
    yield ssc
    ssc.stop(False)


def gathered(stream):
    batches = []
    stream.foreachRDD(lambda rdd: batches.append(sorted(rdd.collect())))
    return batches


def running_total(new, old):
    total = sum(new) + (old or 0)
    return total if total < 3 else None


def test_transformations_windows_and_state(ssc):
    words = ssc.queueStream(WORDS)
    ones = words.map(lambda word: (word, 1))
    cases = [
        (words.count(), [[3], [1], [0], [2]]),
        (ones.reduceByKey(operator.add).join(ones.mapValues(str)), [[("a", (2, "1"))] * 2 + [("b", (1, "1"))]]),
        (words.transform(lambda time, rdd: rdd.distinct()).union(words), [["a", "a", "a", "b", "b"], ["b", "b"]]),
        (words.window(0.3, 0.2), [["a", "a", "b", "b"], ["a", "b", "c"], ["a", "c"], []]),
        (words.countByWindow(0.2, 0.1), [[3], [4], [1], [2], [2], []]),
        (
            ones.reduceByKeyAndWindow(operator.add, operator.sub, 0.5, 0.1).filter(lambda pair: pair[0] == "b"),
            [[("b", count)] for count in (1, 2, 2, 2, 2, 1, 0, 0)],
        ),
        (
            ones.updateStateByKey(running_total, initialRDD=[("z", 1)]),
            [[("a", 2), ("b", 1), ("z", 1)], *[[("a", 2), ("b", 2), ("z", 1)]] * 2, [("b", 2), ("c", 1), ("z", 1)]],
        ),
    ]
    found = [gathered(stream) for stream, _ in cases]
    ssc.start()
    until(lambda: ssc.awaitTerminationOrTimeout(0) or len(found[-1]) >= len(WORDS))
    assert [batches[: len(case[1])] for batches, case in zip(found, cases, strict=True)] == [case[1] for case in cases]


def test_a_socket_is_received_in_the_background(ssc):
    with socket.create_server(("127.0.0.1", 0)) as server:
        batches = gathered(ssc.socketTextStream(*server.getsockname()))
        ssc.start()
        with server.accept()[0] as connection:
            connection.sendall(b"one\ntwo\nthree")
        until(lambda: sum(map(len, batches)) == 3)
    assert sorted(line for batch in batches for line in batch) == ["one", "three", "two"]


def test_a_failure_ends_the_context(ssc):
    ssc.queueStream([[0]]).map(lambda number: 1 / number).pprint()
    ssc.start()
    with pytest.raises(Exception, match="ZeroDivisionError"):
        ssc.awaitTermination()


def test_state_and_seen_files_come_back_from_a_checkpoint(shell):
    script = """
        import os
        from pathlib import Path
        from pyspark import SparkContext
        from pyspark.streaming import StreamingContext

        def create():
            print("created")
            ssc = StreamingContext(SparkContext(), 0.5)
            totals = ssc.textFileStream("in").countByValue().updateStateByKey(lambda new, old: sum(new) + (old or 0))
            totals.foreachRDD(lambda rdd: Path("totals").write_text(str(sorted(rdd.collect()))))
            return ssc

        os.makedirs("in", exist_ok=True)
        ssc = StreamingContext.getOrCreate("checkpoint", create)
        ssc.start()
        Path("next").write_text("a\\nb\\na\\n")
        os.rename("next", f"in/{os.getpid()}")
        ssc.stop(True, True)
        print(Path("totals").read_text())
    """
    assert shell.submit(script) == "created\n[('a', 2), ('b', 1)]\n"
    assert shell.submit(script) == "[('a', 4), ('b', 2)]\n"
