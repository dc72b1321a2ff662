"""The stream: parses web logs from Kafka, joins the users' table, and keeps PostgreSQL's counts current.

    firesteel submit aggregate.py BROKERS JDBC_URL FOLDER [WINDOW]

FOLDER has the users, and gets the checkpoint. Kill it at any moment and start it again: each line counts once.
"""

from __future__ import annotations

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

LINE = "time timestamp, user long, page string, status int, bytes long"


def traffic(records: DataFrame, users: DataFrame, window: str) -> DataFrame:
    """It takes a stream or a batch of Kafka's records. A line that does not parse has no status, and is left out."""
    lines = records.select(F.from_csv(F.col("value").cast("string"), LINE, {"sep": " "}).alias("line")).select("line.*")
    visits = lines.where("status IS NOT NULL").withWatermark("time", "10 minutes").join(users, "user")
    groups = visits.groupBy(F.window("time", window), "region", (F.col("age") / 20).cast("int").alias("age_band"))
    totals = groups.agg(
        F.count("*").alias("hits"), F.count_if(F.col("status") >= 500).alias("errors"), F.sum("bytes").alias("bytes")
    )
    return totals.select(F.col("window.start").alias("since"), "region", "age_band", "hits", "errors", "bytes")


def main(brokers: str, database: str, folder: str, window: str = "5 seconds") -> None:
    spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
    kafka = {"kafka.bootstrap.servers": brokers, "subscribe": "logs", "startingOffsets": "earliest"}
    records = spark.readStream.format("kafka").options(**kafka).option("maxOffsetsPerTrigger", 1_000_000).load()
    query = (
        traffic(records, spark.read.parquet(f"{folder}/users"), window)
        .writeStream.outputMode("update")
        .format("jdbc")
        .options(url=database, dbtable="traffic", upsertKeys="since,region,age_band")
        .option("checkpointLocation", f"{folder}/checkpoint")
        .start()
    )
    print("started", flush=True)
    query.awaitTermination()


if __name__ == "__main__":
    main(*sys.argv[1:])
