"""RDDs, broadcast variables and accumulators."""

import gzip
import threading
import time
from collections import Counter
from operator import add

import pyspark
import pytest
from pyspark.errors import PythonException


@pytest.fixture
def sc(engine):
    return engine.sparkContext


def test_partitions_are_those_of_spark(sc):
    numbers = sc.parallelize(range(10), 3)
    assert numbers.glom().collect() == [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]
    assert numbers.coalesce(2).glom().collect() == [[0, 1, 2], [3, 4, 5, 6, 7, 8, 9]]
    assert numbers.keyBy(lambda n: n).partitionBy(4).keys().glom().collect() == [[0, 4, 8], [1, 5, 9], [2, 6], [3, 7]]
    assert (numbers + numbers).getNumPartitions() == 6
    assert (numbers + numbers).zipWithIndex().values().collect() == list(range(20))


def test_keys_follow_pythons_equality(sc):
    pairs = sc.parallelize([(1, 1), (1.0, 1), (True, 1), ((None, "a"), 1), ((None, "a"), 1), (None, 1)], 3)
    assert pairs.reduceByKey(add).collectAsMap() == {1: 3, (None, "a"): 2, None: 1}


def test_joins(sc):
    left, right = sc.parallelize([("a", 1), ("a", 2), ("b", 3)]), sc.parallelize([("a", "x"), ("c", "y")])
    matched = {("a", (1, "x")), ("a", (2, "x"))}
    assert set(left.join(right).collect()) == matched
    assert set(left.fullOuterJoin(right).collect()) == matched | {("b", (3, None)), ("c", (None, "y"))}
    assert sorted(left.values().cartesian(right.values()).collect()) == [(n, s) for n in (1, 2, 3) for s in "xy"]


def test_sorting_spans_partitions(sc):
    assert sc.range(1000, numSlices=7).sortBy(lambda n: n * 37 % 1000, False, 4).map(
        lambda n: n * 37 % 1000
    ).collect() == list(range(999, -1, -1))
    uneven = (sc.range(90_000, numSlices=1) + sc.range(90_000, 100_000, numSlices=9)).sortBy(abs, numPartitions=10)
    assert all(7000 < size < 13_000 for size in uneven.glom().map(len).collect())


@pytest.mark.parametrize("partitions", [1, 2, 5, 23])
def test_each_line_is_read_once_wherever_a_file_is_split(sc, tmp_path, partitions):
    lines = ["é" * (n % 4) for n in range(30)]
    text = "\ufeff" + "\r\n".join(lines)
    (tmp_path / "a.txt").write_bytes(text.encode())
    (tmp_path / "b.gz").write_bytes(gzip.compress(text.encode()))
    assert sc.textFile(str(tmp_path), partitions).collect() == lines * 2


def test_cached_and_shuffled_elements_are_computed_once(sc):
    calls = sc.accumulator(0)
    counted = sc.range(8, numSlices=2).map(lambda n: calls.add(1) or n)
    totals = counted.keyBy(lambda n: n % 2).reduceByKey(add)
    assert totals.collectAsMap() == totals.collectAsMap() == {0: 12, 1: 16}
    assert calls.value == 8
    assert counted.cache().count() == counted.filter(lambda n: n >= 0).count() == 8
    assert calls.value == 16


def test_a_failed_task_adds_nothing_and_stop_iteration_loses_no_rows(sc):
    calls = sc.accumulator(0)
    with pytest.raises(PythonException, match="StopIteration"):
        sc.parallelize([1, 2], 1).map(lambda n: calls.add(1) or next(iter([n] if n < 2 else []))).collect()
    assert calls.value == 0


def test_a_broadcast_value_reaches_tasks_until_it_is_destroyed(sc):
    names = sc.broadcast({1: "one"})
    looked_up = sc.parallelize([1, 2]).map(lambda n: names.value.get(n))
    assert looked_up.collect() == ["one", None]
    names.destroy()
    with pytest.raises(Exception, match="destroyed"):
        looked_up.collect()


def test_rdds_and_dataframes_turn_into_each_other(engine, sc):
    frame = sc.parallelize([(1, "a"), (2, None)], 2).toDF(["n", "s"])
    assert frame.dtypes == [("n", "bigint"), ("s", "string")]
    assert frame.repartition(5).rdd.getNumPartitions() == 5
    assert frame.rdd.map(lambda row: row.asDict()).collect() == [{"n": 1, "s": "a"}, {"n": 2, "s": None}]
    assert engine.read.json(frame.toJSON()).orderBy("n").collect() == frame.collect()


def test_hadoops_file_system_has_a_stand_in_and_other_classes_are_refused(sc, tmp_path):
    hadoop = sc._jvm.org.apache.hadoop.fs
    files, folder = hadoop.FileSystem.get(sc._jsc.hadoopConfiguration()), hadoop.Path(f"file://{tmp_path}/out")
    sc.parallelize(["a"], 1).saveAsTextFile(f"{tmp_path}/out")
    assert "_SUCCESS" in [status.getPath().getName() for status in files.listStatus(folder)]
    assert files.getContentSummary(folder).getLength() == 2 and files.listFiles(folder, True).hasNext()
    assert files.delete(folder, True) and not files.exists(folder)
    with pytest.raises(NotImplementedError, match=r"java\.lang\.Runtime"):
        sc._jvm.java.lang.Runtime.getRuntime()


def test_grouping_and_joining_spill_when_a_worker_is_short_of_memory(sc, monkeypatch):
    monkeypatch.setitem(sc._settings, "spark.python.worker.memory", "0k")
    pairs = sc.range(200_000, numSlices=2).map(lambda n: (n % 1000, str(n) * 20))
    groups = pairs.groupByKey(2).mapValues(len)
    assert groups.collectAsMap() == dict.fromkeys(range(1000), 200)
    assert pairs.join(groups).map(lambda pair: pair[1][1]).sum() == 200_000 * 200


def test_common_lambdas_give_what_calling_them_would(sc):
    words = sc.parallelize(["b", "a", 1, 1.0, "b", True], 2)
    assert words.map(lambda w: (w, 1)).reduceByKey(lambda a, b: a + b, 1).collect() == [("b", 2), ("a", 1), (1, 3)]
    assert repr(words.map(lambda w: (w, 1.0)).reduceByKey(add, 1).values().collect()) == "[2.0, 1.0, 3.0]"
    assert words.distinct(1).collect() == ["b", "a", 1]
    letters = sc.parallelize([(0, "x"), (0, "y"), (0, "z")], 2)
    assert letters.reduceByKey(lambda a, b: b + a).collect() == [(0, "zyx")]


def test_rows_are_read_by_name_position_and_slice(engine):
    rows = engine.sql("SELECT 1 a, 2 count, 3 a, 4.5D `b c`").rdd
    read = rows.map(lambda row: (row.a, row["count"], row[-1], row[1:3], row["b c"], row.count(2), row))
    assert read.first() == (1, 2, 4.5, (2, 3), 4.5, 1, (1, 2, 3, 4.5))


def test_a_seed_draws_the_elements_that_spark_draws(sc):
    assert sc.parallelize(range(100), 3).takeSample(False, 4, 7) == [98, 12, 85, 23]


def test_lines_are_parsed_as_a_file_is(engine, sc):
    table = engine.read.csv(sc.parallelize(["a;b", "1;x"]), sep=";", header=True, inferSchema=True)
    assert (table.dtypes, table.collect()) == ([("a", "int"), ("b", "string")], [(1, "x")])
    assert engine.read.json(sc.parallelize(['{"a": 1}']), "a double").collect() == [(1.0,)]


def test_tasks_of_a_barrier_stage_meet(sc):
    def meet(elements):
        context = pyspark.BarrierTaskContext.get()
        context.barrier()
        return [(context.allGather(str(sum(elements))), len(context.getTaskInfos()))]

    stage = sc.parallelize(range(4), 2).barrier().mapPartitions(meet)
    assert stage.first() == (["1", "5"], 2)
    assert stage.count() == 2


def test_a_barrier_stage_fails_as_a_whole(sc):
    def fail_or_wait(index, elements):
        pyspark.BarrierTaskContext.get().barrier() if index else 1 / 0
        return elements

    with pytest.raises(PythonException, match=r"ZeroDivisionError|BARRIER_STAGE_FAILED"):
        sc.parallelize(range(4), 2).barrier().mapPartitionsWithIndex(fail_or_wait).collect()
    with pytest.raises(PythonException, match="a core for each of its 3 partitions"):
        sc.parallelize(range(4), 3).barrier().mapPartitions(lambda items: fail_or_wait(1, items)).collect()


def test_a_group_of_jobs_is_tracked_and_cancelled(sc, tmp_path):
    started, outcomes = tmp_path / "started", []

    def wait_for_ever(_):
        started.write_text(pyspark.TaskContext.get().getLocalProperty("colour"))
        threading.Event().wait()

    def run():
        sc.setJobGroup("slow", "It never ends.")
        with pytest.raises(Exception, match="OPERATION_CANCELED"):
            sc.parallelize([1], 1).foreach(wait_for_ever)
        outcomes.append("cancelled")

    sc.setLocalProperty("colour", "red")
    thread, tracker = pyspark.InheritableThread(run), sc.statusTracker()
    thread.start()
    sc.setLocalProperty("colour", None)
    while not (started.exists() and started.read_text()) and thread.is_alive():
        time.sleep(0.01)
    (job,) = tracker.getJobIdsForGroup("slow")
    assert (started.read_text(), tracker.getActiveJobsIds()) == ("red", [job])
    sc.cancelJobGroup("slow")
    thread.join()
    assert (outcomes, tracker.getJobInfo(job).status) == (["cancelled"], "FAILED")


def test_workers_spill_what_they_combine_group_join_and_sort(shell):
    source = """
        from pyspark import SparkContext
        numbers = SparkContext.getOrCreate().range(60_000, numSlices=2).map(lambda n: (n * 7919 % 20_000, f"{n:200}"))
        print(numbers.sortByKey(False, 1).collect() == sorted(numbers.collect(), key=lambda it: it[0], reverse=True))
        print(set(numbers.reduceByKey(lambda a, b: a + b).values().map(len).collect()))
        print(set(numbers.groupByKey().values().map(len).collect()), numbers.join(numbers).count())
    """
    assert shell.submit(source, "--conf", "spark.python.worker.memory=1m").split() == ["True", "{600}", "{3}", "180000"]


def test_very_many_partitions_share_tasks_unseen(sc):
    numbers = sc.parallelize(range(700), 1500)
    slices = [list(range(700 * index // 1500, 700 * (index + 1) // 1500)) for index in range(1500)]
    few = sc.parallelize("ab", 3)
    assert (numbers.cache() + few + numbers).glom().collect() == [*slices, [], ["a"], ["b"], *slices]
    ids = numbers.mapPartitionsWithIndex(lambda index, _: [(index, pyspark.TaskContext.get().partitionId())])
    assert ids.collect() == [(index, index) for index in range(1500)]
    # Each partition must get its own copy of the list that it adds to.
    assert numbers.aggregate([], lambda held, n: held.append(n) or held, add) == list(range(700))
    joined = numbers.keyBy(lambda n: 3 * n).join(numbers.map(lambda n: (n, -n)), 1000)
    assert joined.glom().collect() == [[(n, (n // 3, -n))] if n % 3 == 0 and n < 700 else [] for n in range(1000)]
    assert numbers.zip(numbers).toDF().rdd.map(lambda row: row[1]).glom().collect() == slices
    numbers.localCheckpoint()
    assert numbers.glom().collect() == slices


@pytest.mark.parametrize(
    "split", [str.split, lambda s: s.split(), lambda s: s.split(" "), lambda s: s.split("\t"), lambda s: s.split("|<.")]
)
def test_words_that_the_engine_counts_are_pythons(sc, tmp_path, split):
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace() and chr(code) not in "\r\n"]
    lines = ["", " ", "|<.|<.", *(f" é{n % 50}{spaces[n % len(spaces)]}b|<.c  {n % 7}\t" for n in range(80_000))]
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode() + b"\rbad \xff\xc3\n")
    expected = Counter(word for line in [*lines, "bad \ufffd\ufffd"] for word in split(line))
    words = sc.textFile(str(tmp_path / "text")).flatMap(split)
    assert words._counted() is not None
    counts = words.map(lambda word: (word, 1)).reduceByKey(add, 3)
    assert sorted(counts.collect()) == sorted(expected.items())
    assert words.countByValue() == expected
    assert sorted(words.distinct().collect()) == sorted(expected)
