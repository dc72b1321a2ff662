"""Files in many layouts read as what was written to them, and damaged ones fail cleanly."""

import datetime
import decimal
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException

ROWS = 30_000
FILTERS = {
    "true": lambda row: True,
    "id > 29000 OR id < 5": lambda row: row["id"] > 29000 or row["id"] < 5,
    "id BETWEEN 17000 AND 17100 AND word IS NULL": lambda row: 17000 <= row["id"] <= 17100 and row["word"] is None,
    "word LIKE '%é3%' AND price < 40": lambda row: (
        "é3" in (row["word"] or "") and (row["price"] or 0) < 40 and row["price"] is not None
    ),
    "small IN (SELECT CAST(id AS INT) FROM range(3))": lambda row: row["small"] in (0, 1, 2),
}


def random_table(rng):
    def column(make, kind):
        nulls, variety = rng.choice([0, 0, 0.003, 0.05, 0.3, 0.99, 1]), rng.choice([1, 5, 300, 10**9])
        return pa.array([None if rng.random() < nulls else make(rng.randrange(variety)) for _ in range(ROWS)], kind)

    return pa.table(
        {
            "id": pa.array(range(ROWS)),
            "small": column(int, pa.int32()),
            "word": column(lambda n: "xé" * (n % 9) + str(n), pa.string()),
            "price": column(lambda n: decimal.Decimal(n - 3) / 100, pa.decimal128(12, 2)),
            "ratio": column(lambda n: n / 7, pa.float64()),
            "day": column(lambda n: datetime.date(2000, 1, 1) + datetime.timedelta(n % 9000), pa.date32()),
            "items": column(lambda n: [n] * (n % 3), pa.list_(pa.int64())),
        }
    )


@pytest.mark.parametrize("seed", range(10))
def test_parquet_layouts(spark, tmp_path, seed):
    rng = random.Random(seed)
    table, path = random_table(rng), tmp_path / "table.parquet"
    pq.write_table(
        table,
        path,
        row_group_size=rng.choice([7000, ROWS]),
        data_page_size=rng.choice([200, 1 << 20]),
        dictionary_pagesize_limit=rng.choice([2000, 1 << 20]),
        data_page_version=rng.choice(["1.0", "2.0"]),
        use_dictionary=rng.random() < 0.8,
        store_decimal_as_integer=rng.random() < 0.7,
        compression=rng.choice(["none", "snappy", "zstd"]),
    )
    rows, frame = table.to_pylist(), spark.read.parquet(str(path))
    for source in ("file", "cache"):
        frame.createOrReplaceTempView("layout")
        for condition, holds in FILTERS.items():
            found = spark.sql(f"SELECT * FROM layout WHERE {condition} ORDER BY id").toArrow().to_pylist()
            assert found == list(filter(holds, rows)), (source, condition)
        frame.cache()
    frame.unpersist()


def test_damaged_parquet_gives_rows_or_an_error_about_the_file(spark, tmp_path):
    rng = random.Random(0)
    pq.write_table(random_table(rng).slice(0, 300), tmp_path / "sound", compression="none", data_page_size=200)
    sound, conditions = (tmp_path / "sound").read_bytes(), set()
    for attempt in range(300):
        damaged = bytearray(sound)
        for _ in range(3):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        (tmp_path / str(attempt)).write_bytes(damaged)
        try:
            spark.read.parquet(str(tmp_path / str(attempt))).write.format("noop").mode("overwrite").save()
        except PySparkException as error:
            conditions.add(error.getCondition().split(".")[0])
    assert "FAILED_READ_FILE" in conditions
    assert "INTERNAL_ERROR" not in conditions


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_is_split_between_lines(spark, tmp_path, line_end):
    lines = ["é" * (number % 11) for number in range(500)]
    (tmp_path / "lines.txt").write_bytes(line_end.join(lines).encode())
    try:
        for size in (7, 64, 1000):
            spark.conf.set("spark.sql.files.maxPartitionBytes", size)
            assert [row.value for row in spark.read.text(str(tmp_path)).collect()] == lines
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
