"""Makes a large result into a pandas frame without the copies that the client makes to put its columns together.

Values and types are those that PySpark's own conversion gives.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pyspark.sql import types as spark
from pyspark.sql.connect.client import core

_LEAST_ROWS = 100_000
# pandas warns of a frame that has over a hundred separate blocks when a column is added.
_MOST_COLUMNS = 50
# What the offsets of one Arrow dictionary can reach.
_MOST_TEXT_BYTES = 2**31 - 1


def _texts(values: Any) -> Any:
    """Makes an object of each distinct string, as Arrow does, but finds them without holding the interpreter's lock."""
    import numpy
    import pandas

    chunks = values.dictionary_encode(null_encoding="encode").chunks
    distinct = chunks[-1].dictionary.to_numpy(zero_copy_only=False)
    texts, start = numpy.empty(len(values), object), 0
    for chunk in chunks:
        texts[start : start + len(chunk)] = distinct[chunk.indices.to_numpy()]
        start += len(chunk)
    return pandas.Series(texts, dtype=object, copy=False)


def _column(values: Any, field: spark.StructField, timezone: str) -> Any:
    import pandas
    from pyspark.sql.pandas.types import _create_converter_to_pandas

    is_text = isinstance(field.dataType, spark.StringType) and values.nbytes <= _MOST_TEXT_BYTES
    is_objects = is_text and values[:1].to_pandas().dtype == object
    series = _texts(values) if is_objects else values.to_pandas(coerce_temporal_nanoseconds=True)
    if isinstance(series.dtype, pandas.DatetimeTZDtype) and pandas.__version__.startswith("2."):
        is_utc = timezone in ("UTC", "Etc/UTC")
        converted = series.values if is_utc else series.array.tz_convert(timezone).tz_localize(None)
    else:
        converted = _create_converter_to_pandas(field.dataType, field.nullable, timezone=timezone)(series)
    # A lone chunk is not copied out of Arrow's memory, which cannot be written.
    return converted if values.num_chunks > 1 else converted.copy()


def install() -> None:
    client: Any = core
    stock = getattr(client, "_convert_arrow_table_to_pandas", None)

    def convert(arrow_table: Any, schema: spark.StructType, **options: Any) -> Any:
        is_flat = all(isinstance(field.dataType, spark.AtomicType) for field in schema)
        is_usual = is_flat and not options.get("self_destruct") and not options.get("date_as_object")
        if not (is_usual and arrow_table.num_rows >= _LEAST_ROWS and 0 < len(schema) <= _MOST_COLUMNS):
            return stock(arrow_table, schema, **options)  # type: ignore[misc]
        import pandas

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            columns = pool.map(partial(_column, timezone=options["timezone"]), arrow_table.columns, schema)
            frame = pandas.DataFrame(dict(enumerate(columns)), copy=False)
        frame.columns = pandas.Index(schema.names)
        return frame

    # Older clients have no such step.
    if stock:
        client._convert_arrow_table_to_pandas = convert
