"""Hadoop's sequence files of the standard Writables, which the engine reads and writes as a key and a value."""

from __future__ import annotations

from typing import Any

from pyspark.sql import types as spark

_INT_RANGE = range(-(1 << 31), 1 << 31)
_TYPES: dict[type, spark.DataType] = {
    str: spark.StringType(),
    bool: spark.BooleanType(),
    float: spark.DoubleType(),
    bytes: spark.BinaryType(),
    bytearray: spark.BinaryType(),
    type(None): spark.NullType(),
}


def _type_of(value: object) -> spark.DataType:
    if type(value) is int:
        return spark.IntegerType() if value in _INT_RANGE else spark.LongType()
    if type(value) not in _TYPES:
        kind = type(value).__name__
        raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support a {kind} in a sequence file.")
    return _TYPES[type(value)]


def save(rdd: Any, path: str, compressionCodecClass: str | None = None) -> None:
    """As in Spark, the first pair's types choose the Writables."""
    key, value = rdd.first()
    schema = spark.StructType().add("key", _type_of(key)).add("value", _type_of(value))
    rdd.toDF(schema).write.format("sequencefile").save(path, compression=compressionCodecClass or "none")


def read(
    context: Any,
    path: str,
    keyClass: str | None = None,
    valueClass: str | None = None,
    keyConverter: str | None = None,
    valueConverter: str | None = None,
    minSplits: int | None = None,
    batchSize: int = 0,
) -> Any:
    """The files name their own classes."""
    if keyConverter or valueConverter:
        raise NotImplementedError("[UNSUPPORTED_FEATURE] Firesteel does not support converters, as it has no JVM.")
    return context.session().read.format("sequencefile").load(path.split(",")).rdd.map(tuple)
