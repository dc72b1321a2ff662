"""ORC beside pyarrow, Avro beside its specification, and XML and binary files beside answers from Spark 4.3."""

import datetime
import decimal
import json
import random
import uuid
from pathlib import Path

import fastavro
import pyarrow as pa
import pytest
from pyarrow import orc
from pyspark.errors import PySparkException

FLAT = """
    SELECT id, xxhash64(id) AS wide, hash(id) AS narrow, CAST(hash(id) % 32000 AS SHORT) AS short,
        IF(id % 50 = 0, xxhash64(id), id % 9) AS outliers, IF(id > 9000 AND id % 3 = 0, NULL, id % 2 = 0) AS flag,
        IF(id % 7 = 0, NULL, 'é' || id) AS word, id / 7 AS real, CAST('x' || id AS BINARY) AS bytes,
        date_add(DATE'1950-01-01', CAST(id AS INT)) AS day
    FROM range(0, 20000, 1, 1)
"""
BOOKS = """<?xml version="1.0"?>
<all><!-- <b>no</b> -->
<b id="1"><t>A &amp; B</t><p c="EUR">1.5</p><k>x</k></b>
<bb/><b id="2"><t><![CDATA[</b>]]></t><p>2</p><k>y</k><k>z</k><d>2020-01-02</d></b><b id="3"/><b><t>bad</k></b></all>"""


def as_json(frame):
    return [json.loads(row[0]) for row in frame.selectExpr("to_json(struct(*))").collect()]


def failure(action):
    with pytest.raises(PySparkException) as raised:
        action()
    return raised.value


@pytest.mark.parametrize("codec", ["none", "snappy", "zlib", "zstd", "lz4"])
def test_pyarrow_reads_our_orc(spark, tmp_path, codec):
    frame = spark.sql(FLAT)
    frame.write.orc(str(tmp_path / "out"), compression=codec)
    [file] = (tmp_path / "out").glob("*.orc")
    assert orc.read_table(file).to_pylist() == frame.toArrow().to_pylist()


def test_orc_stripes_and_columns(spark, tmp_path):
    rng = random.Random(1)
    rows = [
        {
            "id": id,
            "price": rng.choice([None, decimal.Decimal(rng.randrange(10**6)) / 100]),
            "tags": rng.choice([None, [], ["a", None, str(id)]]),
            "point": rng.choice([None, {"x": rng.random(), "day": datetime.date(2020, 1, 1 + id % 28)}]),
        }
        for id in range(30_000)
    ]
    orc.write_table(pa.Table.from_pylist(rows), tmp_path / "a.orc", stripe_size=1 << 16)
    assert orc.ORCFile(tmp_path / "a.orc").nstripes > 2
    frame = spark.read.orc(str(tmp_path))
    assert frame.toArrow().to_pylist() == rows
    assert frame.count() == len(rows)
    frame.coalesce(1).write.orc(str(tmp_path / "_copy"))
    assert orc.read_table(next(tmp_path.glob("_copy/*.orc"))).to_pylist() == rows
    other = spark.read.schema("TAGS array<string>, absent int, id long").orc(str(tmp_path)).where("id = 29999")
    assert other.collect() == [(rows[-1]["tags"], None, 29999)]
    mistyped = spark.read.schema("id date").orc(str(tmp_path))
    assert failure(mistyped.collect).getCondition() == "FAILED_READ_FILE.NO_HINT"


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_orc_keeps_awkward_integers(spark, tmp_path, bits):
    rng, most, values = random.Random(bits), (1 << bits - 1) - 1, []

    def any_value():
        return rng.choice([1, -1]) * rng.getrandbits(rng.randrange(bits))

    for _ in range(400):
        base, step, count = any_value(), rng.choice([0, 1, -128, 128, any_value()]), rng.choice([1, 2, 3, 30, 600])
        run = [max(-most - 1, min(most, base + step * index)) for index in range(count)]
        values += [rng.choice([any_value(), None, most, -most - 1]) if rng.random() < 0.03 else v for v in run]
    table = pa.table({"v": pa.array(values, f"int{bits}")})
    spark.createDataFrame(table).coalesce(1).write.orc(str(tmp_path / "out"))
    assert orc.read_table(next(tmp_path.glob("out/*.orc")))["v"].to_pylist() == values
    assert spark.read.orc(str(tmp_path / "out")).toArrow()["v"].to_pylist() == values


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_orc_written_by_spark(spark, tmp_path, is_rewritten):
    frame = spark.read.orc(str(Path(__file__).parent / "data" / "written_by_spark.orc"))
    if is_rewritten:
        frame.write.orc(str(tmp_path / "out"))
        frame = spark.read.orc(str(tmp_path / "out"))
    assert frame.schema.simpleString() == (
        "struct<n:timestamp_ntz,ym:interval month,dt:interval hour,d:decimal(4,2),a:array<timestamp>,"
        "m:map<string,struct<x:int>>,c:string>"
    )
    assert as_json(frame.drop("a")) == [
        {
            "n": "2020-01-02T03:04:05.678",
            "ym": "INTERVAL '3' MONTH",
            "dt": "INTERVAL '02' HOUR",
            "d": 12.34,
            "m": {"k": {"x": 1}},
            "c": "a",
        }
    ]
    # Written in New York at 2300-07-01T00:00Z, in daylight time. The wall clock is kept.
    assert frame.select("a").first().a == [datetime.datetime(2300, 6, 30, 20), None]


@pytest.mark.parametrize(
    ("format", "value", "named"),
    [
        ("avro", "map(1, 2)", "MAP<INT, INT>"),
        ("avro", "named_struct('a b', 2)", "`a b`"),
    ],
)
def test_what_cannot_be_written_is_named(spark, tmp_path, format, value, named):
    writer = spark.sql(f"SELECT {value} AS v").write.format(format)
    assert named in str(failure(lambda: writer.save(str(tmp_path / "out"))))
    assert not list(tmp_path.rglob("part-*"))


@pytest.mark.parametrize("format", ["orc", "avro"])
def test_damaged_files_fail(spark, tmp_path, format):
    spark.sql(FLAT).write.format(format).save(str(tmp_path / "out"))
    [file] = (tmp_path / "out").glob("part-*")
    file.write_bytes(file.read_bytes()[:-999])
    cause = failure(lambda: spark.read.format(format).load(str(file)).collect())
    assert cause.getCondition().startswith("FAILED_READ_FILE")


@pytest.mark.parametrize("codec", ["uncompressed", "snappy", "deflate", "zstandard", "bzip2"])
def test_avro_round_trip(spark, tmp_path, codec):
    frame = spark.sql(FLAT).selectExpr(
        "*",
        "CAST(id / 3 AS DECIMAL(20, 2)) AS price",
        "timestamp_micros(narrow) AS at",
        "TIMESTAMP_NTZ'2020-01-02 03:04:05.678' AS clock",
        "IF(flag, array(struct(id, word), NULL), NULL) AS items",
        "map('k', struct(day)) AS pairs",
    )
    frame.write.format("avro").save(str(tmp_path / "out"), compression=codec)
    spark.conf.set("spark.sql.files.maxPartitionBytes", "100k")
    back = spark.read.format("avro").load(str(tmp_path / "out"))
    spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert back.dtypes == [(name, kind.replace("smallint", "int")) for name, kind in frame.dtypes]
    assert back.rdd.getNumPartitions() > 1
    assert as_json(back.orderBy("id")) == as_json(frame)
    assert as_json(back.select("pairs", "id").orderBy("id")) == as_json(frame.select("pairs", "id"))
    assert back.count() == 20000


def encoded(*values):
    """Integers and strings in Avro's encoding."""
    out = bytearray()
    for value in values:
        number = 2 * (value if isinstance(value, int) else len(value))
        while number > 127:
            out.append(number & 127 | 128)
            number >>= 7
        out += bytes([number]) + (b"" if isinstance(value, int) else value)
    return bytes(out)


def test_avro_unions_enums_and_logical_types(spark, tmp_path):
    types = {
        "number": ["int", "null", "long"],
        "either": ["null", "string", "int"],
        "suit": {"type": "enum", "name": "Suit", "symbols": ["HEARTS", "CLUBS"]},
        "again": ["null", "Suit"],
        "key": {"type": "string", "logicalType": "uuid"},
        "at": {"type": "long", "logicalType": "local-timestamp-millis"},
    }
    schema = {"type": "record", "name": "a.Row", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    key, marker = str(uuid.UUID(int=7)), bytes(range(16))
    rows = encoded(0, 5, 1, b"x", 1, 0, key.encode(), 1500) + encoded(2, 1 << 40, 0, 0, 1, 1, key.encode(), 0)
    header = b"Obj\x01" + encoded(2, b"avro.schema", json.dumps(schema).encode(), b"note", marker, 0) + marker
    (tmp_path / "a.avro").write_bytes(header + encoded(2, rows) + marker)
    frame = spark.read.format("avro").load(str(tmp_path))
    assert frame.schema.simpleString() == (
        "struct<number:bigint,either:struct<member0:string,member1:int>,suit:string,again:string,key:string,"
        "at:timestamp_ntz>"
    )
    assert frame.collect() == [
        (5, ("x", None), "CLUBS", None, key, datetime.datetime(1970, 1, 1, 0, 0, 1, 500_000)),
        (1 << 40, None, "HEARTS", "CLUBS", key, datetime.datetime(1970, 1, 1)),
    ]
    assert frame.select("again", "either").collect() == [(None, ("x", None)), ("CLUBS", None)]


def test_xml_is_read(spark, tmp_path):
    (tmp_path / "a.xml").write_text(BOOKS)
    frame = spark.read.xml(str(tmp_path), rowTag="b", mode="DROPMALFORMED")
    assert frame.schema.simpleString() == (
        "struct<_id:bigint,d:date,k:array<string>,p:struct<_VALUE:double,_c:string>,t:string>"
    )
    assert as_json(frame) == [
        {"_id": 1, "k": ["x"], "p": {"_VALUE": 1.5, "_c": "EUR"}, "t": "A & B"},
        {"_id": 2, "d": "2020-01-02", "k": ["y", "z"], "p": {"_VALUE": 2.0}, "t": "</b>"},
        {"_id": 3},
    ]
    kept = spark.read.xml(str(tmp_path), rowTag="b").collect()
    assert [row._corrupt_record is not None for row in kept] == [False, False, False, True]
    assert failure(lambda: spark.read.xml(str(tmp_path)).collect()).getCondition() == "XML_ROW_TAG_MISSING"


def test_xml_prefixes_are_refused(spark, tmp_path):
    (tmp_path / "a.xml").write_text('<all xmlns:n="urn:n"><b><n:t>1</n:t></b></all>')
    assert "namespace prefixes" in str(failure(lambda: spark.read.xml(str(tmp_path), rowTag="b").collect()))


def test_xml_is_written(spark, tmp_path):
    frame = spark.sql("SELECT 1 _id, 'a<b' t, array(1, 2) k, named_struct('x', int(NULL), 'y', DATE'2020-01-02') s")
    frame.write.xml(str(tmp_path / "out"), rowTag="r", rootTag="all")
    [file] = (tmp_path / "out").glob("*.xml")
    assert file.read_text() == (
        '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n<all>\n    <r id="1">\n        <t>a&lt;b</t>\n'
        "        <k>1</k>\n        <k>2</k>\n        <s>\n            <y>2020-01-02</y>\n        </s>\n    </r>\n</all>"
    )


def test_binary_files(spark, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x00\xff\n")
    (tmp_path / "b.txt").write_text("other")
    frame = spark.read.format("binaryFile").load(str(tmp_path), pathGlobFilter="*.png")
    assert frame.columns == ["path", "modificationTime", "length", "content"]
    assert frame.drop("modificationTime").collect() == [(f"file:{tmp_path}/a.png", 3, b"\x00\xff\n")]
    assert frame.first().modificationTime.timestamp() == pytest.approx((tmp_path / "a.png").stat().st_mtime, abs=0.01)
    cause = failure(lambda: frame.write.format("binaryFile").save(str(tmp_path / "out")))
    assert cause.getCondition() == "UNSUPPORTED_FEATURE.WRITE_FOR_BINARY_SOURCE"


def test_avro_goes_both_ways_with_fastavro(spark, tmp_path):
    extras = """CAST(id / 7 AS DECIMAL(20, 3)) AS exact, timestamp_micros(id) AS instant, array(id, NULL) AS items,
        named_struct('a', word) AS nested"""
    frame = spark.sql(f"SELECT *, {extras} FROM ({FLAT})").where("id % 100 = 0")
    frame.write.format("avro").save(str(tmp_path / "ours"), compression="deflate")
    with next((tmp_path / "ours").glob("*.avro")).open("rb") as file:
        reader = fastavro.reader(file)
        records = list(reader)
    assert records == frame.toArrow().to_pylist()
    with (tmp_path / "theirs.avro").open("wb") as file:
        fastavro.writer(file, reader.writer_schema, records, codec="bzip2", sync_interval=500)
    assert spark.read.format("avro").load(str(tmp_path / "theirs.avro")).collect() == frame.collect()


def test_avro_from_spark_2_is_rebased(spark, tmp_path):
    day = {"name": "day", "type": {"type": "int", "logicalType": "date"}}
    with (tmp_path / "old.avro").open("wb") as file:
        # The day before the Gregorian calendar began.
        rows, version = [{"day": -141428}], {"org.apache.spark.version": "2.4.8"}
        fastavro.writer(file, {"type": "record", "name": "r", "fields": [day]}, rows, metadata=version)
    assert spark.read.format("avro").load(str(tmp_path)).head()[0] == datetime.date(1582, 10, 4)
