"""Between Arrow and plain Python values, by PySpark's rules."""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import types as spark
from pyspark.sql.pandas.types import to_arrow_type

try:
    from pyspark.sql.conversion import ArrowTableToRowsConversion, LocalDataToArrowConversion
except ImportError:  # before PySpark 4.0
    from pyspark.sql.connect.conversion import (  # type: ignore[attr-defined, no-redef]
        ArrowTableToRowsConversion,
        LocalDataToArrowConversion,
    )

_NATIVE: dict[type, type] = {
    spark.BooleanType: bool,
    spark.ByteType: int,
    spark.ShortType: int,
    spark.IntegerType: int,
    spark.LongType: int,
    spark.FloatType: float,
    spark.DoubleType: float,
    spark.StringType: str,
}
_ACCEPTED: dict[type, Any] = {
    **_NATIVE,
    spark.BinaryType: (bytes, bytearray, str),
    spark.DecimalType: decimal.Decimal,
    spark.DateType: datetime.date,
    spark.TimestampType: datetime.datetime,
    spark.ArrayType: (list, tuple),
    spark.MapType: dict,
}


def arrow_type(data_type: spark.DataType) -> pa.DataType:
    """All nullable, since the engine reads only the shape."""
    nullable = data_type._as_nullable() if hasattr(data_type, "_as_nullable") else data_type
    try:
        return to_arrow_type(nullable, timezone="UTC")
    except TypeError:  # before PySpark 4.2
        return to_arrow_type(nullable)


def to_python(column: pa.Array, data_type: spark.DataType) -> list[Any]:
    if type(data_type) in _NATIVE:
        through_numpy = column.null_count == 0 or isinstance(data_type, spark.StringType)
        values: list[Any] = column.to_numpy(zero_copy_only=False).tolist() if through_numpy else column.to_pylist()
        return values
    return list(map(ArrowTableToRowsConversion._create_converter(data_type), column.to_pylist()))


def to_rows(batch: pa.RecordBatch, schema: spark.StructType) -> Iterable[spark.Row]:
    columns = [to_python(column, field.dataType) for column, field in zip(batch.columns, schema, strict=True)]
    # Naming the fields once, in a subclass, is several times faster than naming them in each row.
    named = type("Row", (spark.Row,), {"__fields__": schema.names})
    return map(partial(tuple.__new__, named), zip(*columns, strict=True))


def from_python(values: Sequence[Any], data_type: spark.DataType, *, casts: bool) -> pa.Array:
    """With `casts`, a value of another type is cast, as Arrow UDFs do. Without, it is null, as pickled UDFs have it."""
    wanted = arrow_type(data_type)
    if isinstance(data_type, spark.StructType) and not data_type.fields:
        return pa.nulls(len(values))
    if set(map(type, values)) <= {_NATIVE.get(type(data_type)), type(None)}:
        try:
            return pa.array(values, wanted)
        except (pa.ArrowInvalid, OverflowError):
            if casts:
                raise
    if not casts:
        values = [_or_null(value, data_type) for value in values]
    converted = list(map(LocalDataToArrowConversion._create_converter(data_type), values))
    try:
        return pa.array(converted, wanted)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(converted).cast(wanted)


def _or_null(value: Any, data_type: spark.DataType) -> Any:
    if value is None or isinstance(data_type, spark.StringType):
        return value
    accepted = _ACCEPTED.get(type(data_type), object)
    if not isinstance(value, accepted) or (accepted is int and isinstance(value, bool)):
        return None
    if accepted is int:
        half = 1 << (arrow_type(data_type).bit_width - 1)
        return (value + half) % (2 * half) - half
    if isinstance(data_type, spark.ArrayType):
        return [_or_null(item, data_type.elementType) for item in value]
    if isinstance(data_type, spark.MapType):
        return {key: _or_null(item, data_type.valueType) for key, item in value.items()}
    if isinstance(data_type, spark.StructType) and isinstance(value, tuple | list) and len(value) == len(data_type):
        return tuple(_or_null(item, field.dataType) for item, field in zip(value, data_type, strict=True))
    return value.encode() if isinstance(data_type, spark.BinaryType) and isinstance(value, str) else value


def from_rows(rows: Sequence[Any], schema: spark.StructType) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(from_python(rows, schema, casts=True))
