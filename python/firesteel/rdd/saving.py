"""From an RDD to a DataFrame or to files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from typing import Any

from pyspark.sql import types as spark

from firesteel.rdd import chunks, sequence_files
from firesteel.rdd.pairs import PairFunctions
from firesteel.worker.values import from_rows

_BATCH_ROWS = 8192
_INFERENCE_ROWS = 100
_CODECS = {"GzipCodec": "gzip", "BZip2Codec": "bzip2", "DefaultCodec": "deflate", "ZStandardCodec": "zstd"}


def rows_to_batches(schema: spark.StructType, _index: int, rows: Iterator[Any]) -> chunks.Batches:
    while held := list(islice(rows, _BATCH_ROWS)):
        yield from_rows(held, schema)


def as_text(element: Any) -> str:
    return element.decode() if isinstance(element, bytes) else str(element)


class Saving(PairFunctions):
    def toDF(self, schema: Any = None, sampleRatio: float | None = None) -> Any:
        rows: PairFunctions = self
        if isinstance(schema, str):
            schema = self.ctx.session().client._analyze(method="ddl_parse", ddl_string=schema).parsed
        if not isinstance(schema, spark.DataType):
            schema = self._infer_schema(schema, sampleRatio)
        elif not isinstance(schema, spark.StructType):
            rows, schema = self.map(lambda value: (value,)), spark.StructType().add("value", schema)
        return rows._stage(partial(rows_to_batches, schema), schema)

    def _infer_schema(self, names: Any, ratio: float | None) -> spark.StructType:
        rows = self.take(_INFERENCE_ROWS) if ratio is None else self.sample(False, ratio).collect()
        if not rows:
            raise ValueError("RDD is empty")
        schema = reduce(spark._merge_type, (spark._infer_schema(row, names and list(names)) for row in rows))
        if spark._has_nulltype(schema):
            raise ValueError(f"[CANNOT_DETERMINE_TYPE] The first {len(rows)} rows leave a type open. Give a schema.")
        renamed = zip([*(names or ()), *schema.names[len(names or ()) :]], schema, strict=True)
        return spark.StructType([spark.StructField(name, field.dataType) for name, field in renamed])

    def saveAsTextFile(self, path: str, compressionCodecClass: str | None = None) -> None:
        codec = compressionCodecClass and compressionCodecClass.rpartition(".")[2]
        self.map(as_text).toDF(spark.StringType()).write.text(path, compression=codec and _CODECS.get(codec, codec))

    saveAsSequenceFile = sequence_files.save

    def saveAsPickleFile(self, path: str, batchSize: int = 10) -> None:
        """As Parquet files of pickled chunks, which `pickleFile` reads here and Spark's does not."""
        self._chunk_frame().write.parquet(path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("saveAs") or name == "withResources":
            raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support RDD.{name}.")
        raise AttributeError(f"'RDD' object has no attribute '{name}'")
