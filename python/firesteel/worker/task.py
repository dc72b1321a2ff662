"""A user's function, with the schemas that it takes and gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import types as spark

from firesteel.worker.tables import Arrow
from firesteel.worker.values import to_python

Batches = Iterator[pa.RecordBatch]

# Small results are sent together.
RESULT_ROWS = 8192


@dataclass
class Task:
    function: Any
    input: spark.StructType
    output: spark.StructType
    view: Arrow
    # The pickles that follow the function's own.
    attached: bytes

    @property
    def returns(self) -> spark.DataType:
        return self.output[0].dataType

    def call(self, keywords: Sequence[str], function: Any = None) -> Callable[..., Any]:
        """The function, taking all arguments by position."""
        target = function or self.function
        if not any(keywords):
            return target  # type: ignore[no-any-return]
        count = list(keywords).count("")
        return lambda *args: target(*args[:count], **dict(zip(keywords[count:], args[count:], strict=True)))

    def python_columns(self, batch: pa.RecordBatch) -> list[list[Any]]:
        return [to_python(column, field.dataType) for column, field in zip(batch.columns, self.input, strict=True)]

    def columns(self, arrays: Sequence[pa.Array], schema: spark.StructType) -> list[Any]:
        pairs = enumerate(zip(arrays, schema, strict=True))
        return [self.view.column(array, field.dataType, f"_{place}") for place, (array, field) in pairs]


def batch_of(*columns: pa.Array) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(columns), [str(index) for index in range(len(columns))])
