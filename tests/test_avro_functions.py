"""`from_avro` and `to_avro`. The bytes are the examples of Avro's specification, or follow from its rules."""

import json

import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions as F
from pyspark.sql.avro.functions import from_avro, to_avro

RECORD = {"type": "record", "name": "test", "fields": [{"name": "a", "type": "long"}, {"name": "b", "type": "string"}]}


@pytest.mark.parametrize(
    ("schema", "value", "encoded"),
    [
        ("long", "-64L", "7f"),
        ("long", "64L", "8001"),
        (RECORD, "named_struct('a', 27L, 'b', 'foo')", "3606666f6f"),
        ({"type": "array", "items": "long"}, "array(3L, 27L)", "04063600"),
        (["null", "string"], "'a'", "020261"),
        ({"type": "enum", "name": "Foo", "symbols": ["A", "B", "C", "D"]}, "'D'", "06"),
        ({"type": "map", "values": ["null", "double"]}, "map('k', double(NULL))", "02026b0000"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2}, "-1.29", "04ff7f"),
        ({"type": "long", "logicalType": "timestamp-millis"}, "timestamp_millis(-1)", "01"),
        (["int", "string"], "named_struct('member0', int(NULL), 'member1', '')", "0200"),
    ],
)
def test_a_value_and_its_bytes(spark, schema, value, encoded):
    text, one = json.dumps(schema), spark.range(1)
    assert one.select(to_avro(F.expr(value), text)).first()[0].hex() == encoded
    read, expected = one.select(from_avro(F.lit(bytes.fromhex(encoded)), text), F.expr(value)).first()
    assert read == expected


def test_with_no_schema_what_may_be_null_is_a_union_with_null_last(spark):
    rows = spark.range(2).select(to_avro(F.struct("id", F.expr("nullif(id, 0)"))))
    assert [row[0].hex() for row in rows.collect()] == ["0002", "020002"]


def test_a_malformed_message_fails_or_is_null(spark):
    cut = spark.range(1).select(F.lit(bytes.fromhex("360666")).alias("m"))
    assert cut.select(from_avro("m", json.dumps(RECORD), {"mode": "PERMISSIVE"})).first()[0] == (None, None)
    with pytest.raises(PySparkException, match="MALFORMED_AVRO_MESSAGE"):
        cut.select(from_avro("m", json.dumps(RECORD))).collect()


def test_a_null_where_the_schema_has_none_fails(spark):
    with pytest.raises(PySparkException, match="AVRO_CANNOT_WRITE_NULL_FIELD"):
        spark.sql("SELECT named_struct('b', string(NULL), 'a', 1L) r").select(to_avro("r", json.dumps(RECORD))).first()
