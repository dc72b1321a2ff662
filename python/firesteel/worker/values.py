"""Between Arrow and plain Python values, by PySpark's rules."""

from __future__ import annotations

import datetime
import decimal
from collections import namedtuple
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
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
_FORMATS = {pa.int8(): "b", pa.int16(): "h", pa.int32(): "i", pa.int64(): "q", pa.float32(): "f", pa.float64(): "d"}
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
        if column.null_count == 0 and (code := _FORMATS.get(column.type)):
            # `to_numpy` would import pandas, which takes longer than most tasks.
            numbers = memoryview(column.buffers()[1] or b"").cast("B")[
                : (column.offset + len(column)) * column.type.byte_width
            ]
            return numbers.cast(code)[column.offset :].tolist()  # type: ignore[call-overload, no-any-return]
        through_numpy = column.null_count == 0 or isinstance(data_type, spark.StringType)
        values: list[Any] = column.to_numpy(zero_copy_only=False).tolist() if through_numpy else column.to_pylist()
        return values
    return list(map(ArrowTableToRowsConversion._create_converter(data_type), column.to_pylist()))


def to_rows(batch: pa.RecordBatch, schema: spark.StructType) -> Iterable[spark.Row]:
    columns = [to_python(column, field.dataType) for column, field in zip(batch.columns, schema, strict=True)]
    rows = zip(*columns, strict=True) if columns else [()] * batch.num_rows
    return map(tuple.__new__, repeat(_row_class(*schema.names)), rows)


@lru_cache(maxsize=64)
def _row_class(*names: str) -> type:
    """A subclass that knows the fields makes rows, and reads their values, several times faster than `Row` does."""
    named = {name: index for index, name in reversed(list(enumerate(names)))}
    positions: dict[Any, int] = {index: index for index in range(len(names))}
    positions.update(named)
    value_at = tuple.__getitem__

    def get_item(row: Any, item: Any) -> Any:
        try:
            return value_at(row, positions[item])
        except (KeyError, TypeError):
            return spark.Row.__getitem__(row, item)

    plain = namedtuple("plain", [f"f{index}" for index in range(len(names))])  # type: ignore[misc]
    free = (name for name in named if not name.startswith("__") and not hasattr(spark.Row, name))
    attributes = {name: getattr(plain, f"f{named[name]}") for name in free}
    return type("Row", (spark.Row,), {**attributes, "__fields__": list(names), "__getitem__": get_item})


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
