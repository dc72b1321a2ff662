"""Runs on either engine: writes the same rows in every way, and prints what it reads of what the other wrote.

exchange.py FOLDER OWN_NAME [OTHER_NAME ...]
"""

import json
import sys

from pyspark.sql import SparkSession

FLAT = """id, id % 2 = 0 AS flag, CAST(id AS BYTE) AS b, CAST(-id AS SHORT) AS s, hash(id) AS i,
    CAST(id / 4 AS FLOAT) AS f, id / 3 AS d, CAST(id / 7 AS DECIMAL(9, 2)) AS small,
    CAST(id * 1e25BD / 7 AS DECIMAL(38, 9)) AS big, nullif('é,"' || id, 'é,"2') AS word,
    array(DATE'2020-02-29', DATE'1000-03-01', DATE'1582-10-04', NULL)[int(id)] AS day,
    timestamp_millis(array(1699162200123, 1699165800123, -1500, NULL)[int(id)]) AS instant"""
NESTED = """CAST('x' || id AS BINARY) AS y, array(id, NULL) AS items, map('k', nullif(id, 1)) AS pairs,
    named_struct('a', nullif(id, 1), 'b', nullif(string(id), '2')) AS nested"""
OLD = """TIMESTAMP'1001-01-01 01:02:03.4' AS ancient, TIMESTAMP'1880-01-01 00:00:00' AS victorian,
    array(DATE'0001-01-01') AS days"""
RARE = """TIMESTAMP_NTZ'2020-01-02 03:04:05.6' AS clock, INTERVAL '1-2' YEAR TO MONTH AS months,
    INTERVAL '3 04' DAY TO HOUR AS hours"""
VARIANT = (
    """parse_json(array('{"a": [1, 2.5], "b": {"c": "x"}}', '{"a": [null], "b": 1, "d": true}', '7', NULL)[int(id)])"""
)
FILES = {
    "parquet": ("parquet", [FLAT, NESTED, OLD, RARE, f"{VARIANT} AS v"], {}),
    "legacy": ("parquet", [FLAT, OLD], {}),
    "orc": ("orc", [FLAT, NESTED, OLD, RARE], {}),
    "json": ("json", [FLAT, NESTED, RARE], {"compression": "snappy"}),
    "csv": ("csv", [FLAT, RARE], {"compression": "lz4"}),
    "xml": ("xml", [FLAT], {"rowTag": "row"}),
}
PAIRS = {
    "plain": ([(1, "é"), (-2, "")], None),
    "blocks": ([(b"\0", 1.5)] * 300, "org.apache.hadoop.io.compress.DefaultCodec"),
}
TABLES = {
    "source": "USING parquet PARTITIONED BY (word)",
    "lines": "USING json",
    "buckets": "USING parquet CLUSTERED BY (i) SORTED BY (id) INTO 3 BUCKETS",
    "hive_parquet": "STORED AS parquet PARTITIONED BY (flag)",
    "hive_orc": "STORED AS orc",
    "hive_text": "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' STORED AS textfile",
}

folder, own, *others = sys.argv[1:]
spark = SparkSession.builder.enableHiveSupport().config("hive.exec.dynamic.partition.mode", "nonstrict").getOrCreate()


def query(parts):
    return f"SELECT {', '.join(parts)} FROM range(0, 4, 1, 1)"


def shown(frame):
    instants = [f"unix_micros(`{name}`)" for name, kind in frame.dtypes if kind == "timestamp"]
    texts = frame.selectExpr(*(f"string(`{name}`)" for name in frame.columns), *instants).collect()
    return [frame.schema.simpleString(), sorted(map(list, texts), key=repr)]


def write():
    for name, (form, parts, options) in FILES.items():
        for kind in ("datetime", "int96"):
            spark.conf.set(f"spark.sql.parquet.{kind}RebaseModeInWrite", "LEGACY" if name == "legacy" else "CORRECTED")
        spark.sql(query(parts)).write.format(form).options(**options).save(f"{folder}/{own}/{name}")
    for name, (pairs, codec) in PAIRS.items():
        spark.sparkContext.parallelize(pairs, 1).saveAsSequenceFile(f"{folder}/{own}/{name}", codec)
    spark.sql(f"CREATE DATABASE {own}")
    # Hive 2's own writers know only the hybrid calendar, and its text cannot tell a repeated hour's two passes apart.
    recent = query([FLAT, NESTED]).replace("1000-03", "2000-03").replace("1582", "1982").replace("16991", "15991")
    for name, clauses in TABLES.items():
        spark.sql(f"CREATE TABLE {own}.{name} {clauses} AS {recent}")
    spark.sql(f"CREATE VIEW {own}.totals (Total) AS SELECT sum(id) AS s FROM {own}.source")


def read(writer):
    found = {}
    for name, (form, parts, options) in FILES.items():
        reader = spark.read if form in ("parquet", "orc") else spark.read.schema(spark.sql(query(parts)).schema)
        found[name] = shown(reader.format(form).options(**options).load(f"{folder}/{writer}/{name}"))
    found |= {
        name: repr(
            [
                (bytes(k) if isinstance(k, bytearray) else k, v)
                for k, v in spark.sparkContext.sequenceFile(f"{folder}/{writer}/{name}").collect()
            ]
        )
        for name in PAIRS
    }
    found |= {name: shown(spark.table(f"{writer}.{name}")) for name in [*TABLES, "totals"]}
    found["partitions"] = shown(spark.sql(f"SHOW PARTITIONS {writer}.source"))
    found["placed"] = shown(
        spark.table(f"{writer}.buckets").selectExpr(
            "id", "int(regexp_extract(_metadata.file_name, '_(\\\\d+)')) AS bucket"
        )
    )
    return found


if own != "-":
    write()
print(json.dumps({writer: read(writer) for writer in others}))
