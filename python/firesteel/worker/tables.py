"""The two ways in which a vectorised function sees columns and tables: as pandas, or as Arrow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa
from pyspark.sql import types as spark
from pyspark.sql.pandas.types import _create_converter_from_pandas, _create_converter_to_pandas

from firesteel.worker.values import arrow_type


def _in_schema_order(names: Sequence[Any], schema: spark.StructType) -> list[int]:
    """Columns match by name if they have names, and else by position."""
    if not any(isinstance(name, str) for name in names):
        if len(names) != len(schema):
            raise RuntimeError(f"[RESULT_COLUMN_SCHEMA_MISMATCH] Got {len(names)} columns, not {len(schema)}.")
        return list(range(len(names)))
    if set(names) != set(schema.names):
        raise RuntimeError(f"[RESULT_COLUMN_NAMES_MISMATCH] Got the columns {list(names)}, not {schema.names}.")
    return [list(names).index(name) for name in schema.names]


def groups_of(lists: pa.ListArray) -> Iterator[list[pa.Array]]:
    """The columns of each list of rows."""
    columns = lists.values.flatten()
    for start, end in pairwise(lists.offsets.to_pylist()):
        yield [column.slice(start, end - start) for column in columns]


class Arrow:
    def column(self, array: pa.Array, data_type: spark.DataType, name: str) -> Any:
        return array

    def table(self, columns: Sequence[pa.Array], schema: spark.StructType) -> Any:
        return pa.Table.from_arrays(list(columns), schema.names)

    def tables(self, lists: pa.ListArray, schema: spark.StructType) -> Iterator[Any]:
        return (self.table(columns, schema) for columns in groups_of(lists))

    def key(self, columns: Sequence[Any], row: int) -> tuple[Any, ...]:
        return tuple(column[row] for column in columns)

    def result_column(self, result: Any, data_type: spark.DataType) -> pa.Array:
        if not isinstance(result, pa.Array | pa.ChunkedArray):
            raise TypeError(f"[UDF_RETURN_TYPE] The function must return a pyarrow.Array, not {type(result).__name__}.")
        whole = result.combine_chunks() if isinstance(result, pa.ChunkedArray) else result
        return whole.cast(arrow_type(data_type))

    def result_values(self, results: list[Any], data_type: spark.DataType) -> pa.Array:
        plain = [result.as_py() if isinstance(result, pa.Scalar) else result for result in results]
        return pa.array(plain, arrow_type(data_type))

    def result_table(self, result: Any, schema: spark.StructType) -> list[pa.Array]:
        if not isinstance(result, pa.Table | pa.RecordBatch):
            raise TypeError(f"[UDF_RETURN_TYPE] The function must give Arrow tables, not {type(result).__name__}.")
        if not result.num_columns and not result.num_rows:
            return []
        pairs = zip(_in_schema_order(result.schema.names, schema), schema, strict=True)
        return [self.result_column(result.column(index), field.dataType) for index, field in pairs]


class Pandas(Arrow):
    def __init__(self, zone: str, *, safe: bool) -> None:
        import pandas

        self._pandas, self._zone, self._safe = pandas, zone, safe

    def series(self, array: pa.Array, data_type: spark.DataType) -> Any:
        series = array.to_pandas(date_as_object=True, coerce_temporal_nanoseconds=True)
        if isinstance(data_type, spark.NumericType | spark.StringType):
            return series
        return _create_converter_to_pandas(data_type, True, timezone=self._zone, struct_in_pandas="dict")(series)

    def column(self, array: pa.Array, data_type: spark.DataType, name: str) -> Any:
        if isinstance(data_type, spark.StructType):
            return self.table(array.flatten(), data_type)
        series = self.series(array, data_type)
        series.name = name
        return series

    def table(self, columns: Sequence[pa.Array], schema: spark.StructType) -> Any:
        series = (self.series(column, field.dataType) for column, field in zip(columns, schema, strict=True))
        frame = self._pandas.DataFrame(dict(enumerate(series)))
        frame.columns = schema.names
        return frame

    def tables(self, lists: pa.ListArray, schema: spark.StructType) -> Iterator[Any]:
        """All groups are converted at once, unless one's nulls would turn another's integers to floats."""
        columns = lists.values.flatten()
        if any(
            column.null_count and (pa.types.is_integer(column.type) or column.type == pa.bool_()) for column in columns
        ):
            return super().tables(lists, schema)
        whole = self.table(columns, schema)
        return (whole.iloc[start:end].reset_index(drop=True) for start, end in pairwise(lists.offsets.to_pylist()))

    def key(self, columns: Sequence[Any], row: int) -> tuple[Any, ...]:
        return tuple(column.iloc[row] for column in columns)

    def result_column(self, result: Any, data_type: spark.DataType) -> pa.Array:
        if isinstance(data_type, spark.StructType) and isinstance(result, self._pandas.DataFrame):
            return pa.StructArray.from_arrays(self.result_table(result, data_type), data_type.names)
        if not hasattr(result, "__len__"):
            raise TypeError(f"[UDF_RETURN_TYPE] The function must return a pandas.Series, not {type(result).__name__}.")
        series = result if isinstance(result, self._pandas.Series) else self._pandas.Series(result)
        if isinstance(series.dtype, self._pandas.CategoricalDtype):
            series = series.astype(series.dtype.categories.dtype)
        if not isinstance(data_type, spark.IntegralType | spark.DoubleType):
            series = _create_converter_from_pandas(data_type, timezone=self._zone)(series)
        wanted = arrow_type(data_type)
        try:
            array = pa.Array.from_pandas(series, type=wanted, safe=self._safe)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            array = pa.Array.from_pandas(series).cast(wanted, safe=self._safe)
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

    def result_values(self, results: list[Any], data_type: spark.DataType) -> pa.Array:
        return self.result_column(self._pandas.Series(results, dtype=object), data_type)

    def result_table(self, result: Any, schema: spark.StructType) -> list[pa.Array]:
        if not isinstance(result, self._pandas.DataFrame):
            raise TypeError(
                f"[UDF_RETURN_TYPE] The function must give a pandas.DataFrame, not {type(result).__name__}."
            )
        if result.empty and not len(result.columns):
            return []
        series = [column for _, column in result.items()]
        pairs = zip(_in_schema_order(result.columns, schema), schema, strict=True)
        return [self.result_column(series[index], field.dataType) for index, field in pairs]
