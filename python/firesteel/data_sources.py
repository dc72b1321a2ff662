"""Data sources written in Python. The driver plans a read or a write, and workers do it as an RDD."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkNotImplementedError
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.readwriter import DataFrameReader, DataFrameWriter

from firesteel.rdd import RDD
from firesteel.rdd.saving import rows_to_batches


class Registration:
    """`spark.dataSource`."""

    def __init__(self) -> None:
        self.sources: dict[str, Any] = {}

    def register(self, dataSource: Any) -> None:
        self.sources[dataSource.name().lower()] = dataSource


def _source(session: Any, name: str | None, options: dict[str, Any], path: Any) -> Any:
    registration = getattr(session, "dataSource", None)
    kind = registration.sources.get((name or "").lower()) if isinstance(registration, Registration) else None
    if kind is None:
        return None
    from pyspark.sql.datasource import CaseInsensitiveDict

    given = {**options, "path": path}
    texts = {key: str(it).lower() if isinstance(it, bool) else str(it) for key, it in given.items() if it is not None}
    return kind(CaseInsensitiveDict(texts))


def _read_batches(reader: Any, schema: Any, index: int, partitions: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    items = chain.from_iterable(map(reader.read, partitions))
    for first in islice(items, 1):
        whole = chain([first], items)
        yield from whole if isinstance(first, pa.RecordBatch) else rows_to_batches(schema, index, whole)


def _read(session: Any, source: Any, schema: Any) -> Any:
    schema = schema or source.schema()
    schema = (
        session.client._analyze(method="ddl_parse", ddl_string=schema).parsed if isinstance(schema, str) else schema
    )
    reader = source.reader(schema)
    try:
        partitions = list(reader.partitions()) or [None]
    except PySparkNotImplementedError:
        partitions = [None]
    planned = session.sparkContext.parallelize(partitions, len(partitions))
    return DataFrame(planned._stage(partial(_read_batches, reader, schema), schema)._plan, session)


def _write(frame: Any, source: Any, mode: str | None) -> None:
    from pyspark.sql import datasource

    if mode not in ("append", "overwrite"):
        raise AnalysisException("[UNSUPPORTED_DATA_SOURCE_SAVE_MODE] A Python data source takes append or overwrite.")
    writer = source.writer(frame.schema, mode == "overwrite")
    items = frame.rdd
    if isinstance(writer, getattr(datasource, "DataSourceArrowWriter", ())):
        items = RDD(items.ctx, lambda: frame, lambda _, batches: batches, items.getNumPartitions)
    try:
        messages = items.mapPartitions(lambda own: [writer.write(own)]).collect()
    except Exception:
        writer.abort([None] * items.getNumPartitions())
        raise
    writer.commit(messages)


def install() -> None:
    reader_class: Any = DataFrameReader
    writer_class: Any = DataFrameWriter
    load, save = reader_class.load, writer_class.save

    def load_any(self: Any, path: Any = None, format: str | None = None, schema: Any = None, **options: Any) -> Any:
        source = _source(self._client, format or self._format, {**self._options, **options}, path)
        if source is None:
            return load(self, path, format, schema, **options)
        given = copy.copy(self).schema(schema)._schema if schema else self._schema
        return _read(self._client, source, given)

    def save_any(
        self: Any,
        path: Any = None,
        format: str | None = None,
        mode: str | None = None,
        partitionBy: Any = None,
        **options: Any,
    ) -> None:
        source = _source(self._spark, format or self._write.source, {**self._write.options, **options}, path)
        if source is None:
            save(self, path, format, mode, partitionBy, **options)
        else:
            _write(DataFrame(self._df, self._spark), source, mode or self._write.mode)

    reader_class.load, writer_class.save = load_any, save_any
