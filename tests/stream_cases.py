"""Streaming queries over scripted batches, late rows included, whose output must be Spark's batch by batch.

`spark-submit tests/stream_cases.py [NAME ...]` records Spark's answers in `stream_cases.jsonl`.
"""

import json
import os
import random
import sys
import tempfile
from pathlib import Path

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

RECORDED = Path(__file__).with_suffix(".jsonl")
STEPS = 6
CASES = {}


def events(side, step):
    """Time moves on by 20 seconds a step. Some rows are behind it, by up to a minute."""
    chance = random.Random(f"{side}{step}")
    for row in range(0 if (side, step) == ("b", 3) else 7):
        second = 1000 + 20 * step + chance.randrange(20) - chance.choice([0, 0, 0, 10, 30, 60])
        key = chance.choice(["x", "x", "y", "y", "a rather long key", None])
        yield {"s": second, "k": key, "v": None if row == 5 else chance.randrange(6), "n": 10 * step + row}


def write_step(folder, step):
    for side in "ab":
        file = folder / side / f"{step}.json"
        file.write_text("".join(json.dumps(event) + "\n" for event in events(side, step)))
        os.utime(file, (1_700_000_000 + step,) * 2)


def timed(stream, delay="10 seconds"):
    return stream.withWatermark("ts", delay)


def windows(stream, *sizes):
    return timed(stream).groupBy(F.window("ts", *sizes), "k").agg(F.count("*"), F.sum("v"), F.avg("v"), F.max("n"))


def joined(a, b, how, condition):
    right = timed(b, "20 seconds").select(*(F.col(name).alias(name + "2") for name in b.columns))
    return timed(a).join(right, F.expr(condition), how)


def table(stream):
    return stream.sparkSession.createDataFrame([("x", 1), ("x", 2), ("y", 3), ("z", 4)], "k string, weight int")


def many_aggregates(stream):
    return stream.groupBy("k").agg(
        *map(
            F.expr,
            [
                "array_sort(collect_set(v))",
                "size(collect_list(v))",
                "round(stddev(v), 6)",
                "approx_count_distinct(n)",
                "percentile(v, 0.5)",
                "percentile_approx(n, 0.5)",
                "max_by(v, n)",
                "min(cast(n AS string))",
                "sum(cast(v AS decimal(10, 2)))",
                "count(*) FILTER (WHERE v > 2)",
                "bool_or(v = 5)",
                "max(named_struct('n', n, 'k', array(k)))",
            ],
        )
    )


def counting(timeout):
    def count(key, frames, state):
        import pandas

        if state.hasTimedOut:
            yield pandas.DataFrame({"k": [key[0]], "total": [-state.get[0]]})
            state.remove()
            return
        frame = pandas.concat(frames)
        total = (state.get[0] if state.exists else 0) + len(frame)
        state.update((total,))
        if timeout == "EventTimeTimeout":
            state.setTimeoutTimestamp(max(int(frame.s.max()) * 1000, state.getCurrentWatermarkMs()) + 3000)
        yield pandas.DataFrame({"k": [key[0]], "total": [total]})

    return lambda a, b: (
        timed(a)
        .withColumn("key", F.concat("k", F.col("v") % 2))
        .groupBy("key")
        .applyInPandasWithState(count, "k string, total long", "total long", "update", timeout)
    )


def processing(time_mode, method):
    from pyspark.sql import Row
    from pyspark.sql.streaming import StatefulProcessor

    def result(key, text):
        import pandas

        return (
            Row(k=key[0], text=text)
            if method == "transformWithState"
            else pandas.DataFrame({"k": [key[0]], "text": [text]})
        )

    class Processor(StatefulProcessor):
        def init(self, handle):
            self.handle = handle
            self.total = handle.getValueState("total", "total long")
            self.seen = handle.getListState("seen", "n long")
            self.counts = handle.getMapState("counts", "rest long", "count long")

        def handleInputRows(self, key, rows, timerValues):
            if method != "transformWithState":
                rows = (row for frame in rows for row in frame.itertuples())
            rows = sorted((row.n, row.s) for row in rows)
            self.total.update(((self.total.get() or (0,))[0] + len(rows),))
            for number, _ in rows:
                self.seen.appendValue((number,))
                rest = (number % 2,)
                self.counts.updateValue(
                    rest, (self.counts.getValue(rest)[0] + 1 if self.counts.containsKey(rest) else 1,)
                )
            if time_mode == "EventTime":
                self.handle.registerTimer(rows[-1][1] * 1000 + 5000)
            counts = sorted((rest[0], count[0]) for rest, count in self.counts.iterator())
            yield result(key, f"{self.total.get()[0]} {[seen[0] for seen in self.seen.get()]} {counts}")

        def handleInitialState(self, key, initialState, timerValues):
            self.total.update((initialState.weight,))

        def handleExpiredTimer(self, key, timerValues, expiredTimerInfo):
            self.seen.clear()
            yield result(key, f"due {expiredTimerInfo.getExpiryTimeInMs()} at {timerValues.getCurrentWatermarkInMs()}")

    return lambda a, b: getattr((a if time_mode == "None" else timed(a)).where("k IS NOT NULL").groupBy("k"), method)(
        Processor(),
        "k string, text string",
        "Update",
        time_mode,
        table(a).where("weight > 1").groupBy("k") if time_mode == "None" else None,
    )


def case(name, modes, query):
    CASES.update({f"{name} {mode}": (mode, query) for mode in modes.split()})


ALL = "append update complete"
RANGE = "k = k2 AND ts2 >= ts - INTERVAL 5 SECONDS AND ts2 < ts + INTERVAL 15 SECONDS"

case("plain", ALL, lambda a, b: a.where("v > 1").union(b.where("v = 0")).select("n", F.explode(F.array("k", "k"))))
case("tumbling", ALL, lambda a, b: windows(a, "20 seconds"))
case("sliding", "append update", lambda a, b: windows(a, "30 seconds", "15 seconds"))
case("by time", "append", lambda a, b: timed(a).groupBy("ts").count())
case("no watermark", ALL, lambda a, b: a.groupBy(F.window("ts", "30 seconds")).count())
case("global", "update complete", lambda a, b: b.agg(F.count("*"), F.sum("v"), F.size(F.collect_set("k"))))
case("many aggregates", "update", lambda a, b: many_aggregates(a))
case("rollup", "complete", lambda a, b: a.rollup("k", F.col("v") % 2).count())
case("top", ALL, lambda a, b: a.groupBy("v").count().orderBy(F.desc("count"), "v").limit(2))
case("sessions", ALL, lambda a, b: timed(a).groupBy(F.session_window("ts", "8 seconds"), "k").agg(F.sum("v")))
case(
    "filter below the watermark",
    "append",
    lambda a, b: timed(a).where("v < 2").groupBy(F.window("ts", "10 seconds")).count(),
)
case(
    "two watermarks",
    "append",
    lambda a, b: timed(a).union(timed(b, "25 seconds")).groupBy(F.window("ts", "10 seconds")).count(),
)
case(
    "windows of windows",
    "append update",
    lambda a, b: windows(a, "10 seconds").groupBy(F.window("window", "30 seconds")).count(),
)
case("distinct", "append", lambda a, b: a.select("k", "v").distinct())
case("distinct times", "append", lambda a, b: timed(a).dropDuplicates(["ts"]).select("ts"))
case("distinct keys", "update", lambda a, b: timed(a).dropDuplicates(["v"]).select("v"))
case(
    "distinct within",
    "append",
    lambda a, b: timed(a.select((F.col("n") % 10).alias("m"), "ts")).dropDuplicatesWithinWatermark(["m"]),
)
case("distinct then count", "complete", lambda a, b: a.dropDuplicates(["k", "v"]).groupBy("k").count())
case("limit", "append update", lambda a, b: a.limit(17).select(F.lit(1)))
case("table inner", "update", lambda a, b: windows(a.join(table(a), "k"), "20 seconds"))
case("table left", "append", lambda a, b: a.join(table(a), "k", "left"))
case("table anti", "append", lambda a, b: a.join(table(a), "k", "anti"))
case("table full", "append", lambda a, b: a.join(table(a), "k", "full"))
case("join inner", ALL, lambda a, b: joined(a, b, "inner", RANGE).select("n", "n2"))
case("join unbounded", "append", lambda a, b: a.join(b.select("k", "v", F.col("n").alias("n2")), ["k", "v"]))
case("join left", "append update", lambda a, b: joined(a, b, "left", RANGE + " AND v != 3").select("n", "n2"))
case("join right", "append", lambda a, b: joined(a, b, "right", RANGE + " AND v < v2").select("n", "n2"))
# The filters keep out rows for which Spark's stream differs from its batch query: it lets null keys match in a full
# join, and loses a semi join's row that is behind the watermark and not yet late.
case("join full", "append", lambda a, b: joined(a.where("k IS NOT NULL"), b, "full", RANGE).select("n", "n2"))
case("join semi", "append", lambda a, b: joined(a.where("n != 15"), b, "semi", RANGE).select("n"))
case("join on time", "append", lambda a, b: joined(a, b, "full", "ts = ts2").select("n", "n2"))
case("join left unbounded", "append", lambda a, b: joined(a, b, "left", "k = k2"))
case(
    "join then windows",
    "append",
    lambda a, b: joined(a, b, "inner", RANGE).drop("ts2").groupBy(F.window("ts", "10 seconds")).count(),
)
case("function", "append update", counting("NoTimeout"))
case("function with timeouts", "update", counting("EventTimeTimeout"))
case("processor", "update", lambda a, b: processing("EventTime", "transformWithStateInPandas")(a, b))
case("processor of rows", "update", lambda a, b: processing("None", "transformWithState")(a, b))
case("count distinct", "complete", lambda a, b: a.agg(F.count_distinct("v")))
case("ranks", "append", lambda a, b: a.selectExpr("rank() OVER (ORDER BY n)"))
case("union with a table", "append", lambda a, b: a.select("k").union(table(a).select("k")))


def run(spark, name, restarts):
    """Each batch's rows and watermark, or the condition of the refusal.

    With `restarts` each step has a run of its own, which may end with a batch of no data.
    """
    mode, build = CASES[name]
    batches, watermarks = [], []

    def keep(frame, batch):
        assert batch == len(batches)
        rows = frame.toDF(*map(str, range(len(frame.columns)))).selectExpr("cast(struct(*) AS string)").collect()
        batches.append([row[0] for row in rows] if name.startswith("top") else sorted(row[0] for row in rows))

    with tempfile.TemporaryDirectory() as temporary:
        folder, streams = Path(temporary), []
        for side in "ab":
            (folder / side).mkdir()
            reader = spark.readStream.schema("s long, k string, v int, n int").option("maxFilesPerTrigger", 1)
            streams.append(reader.json(str(folder / side)).withColumn("ts", F.timestamp_seconds("s")))
        for steps in [[step] for step in range(STEPS)] if restarts else [range(STEPS)]:
            for step in steps:
                write_step(folder, step)
            try:
                writer = build(*streams).writeStream.outputMode(mode).trigger(availableNow=True).foreachBatch(keep)
                query = writer.option("checkpointLocation", str(folder / "checkpoint")).start()
            except AnalysisException as refusal:
                return refusal.getCondition()
            query.awaitTermination()
            ran = [progress for progress in query.recentProgress if "addBatch" in progress.durationMs]
            watermarks += [progress.eventTime.get("watermark", "")[14:19] for progress in ran]
    return [list(pair) for pair in zip(watermarks, batches, strict=True)]


def recorded():
    lines = RECORDED.read_text().splitlines() if RECORDED.exists() else []
    return {(name, restarts): answer for name, restarts, answer in map(json.loads, lines)}


def record():
    provider = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 1).getOrCreate()
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    answers = recorded()
    for name in sys.argv[1:] or CASES:
        if name.startswith("processor"):
            spark.conf.set("spark.sql.streaming.stateStore.providerClass", provider)
        answers[name, False] = run(spark, name, restarts=False)
        restarted = (
            "tumbling",
            "sessions",
            "distinct within",
            "join full",
            "join then",
            "windows of",
            "function with",
            "many",
        )
        if name.startswith(restarted) and not isinstance(answers[name, False], str):
            answers[name, True] = run(spark, name, restarts=True)
        RECORDED.write_text("".join(json.dumps([*key, answer]) + "\n" for key, answer in answers.items()))


if __name__ == "__main__":
    record()
