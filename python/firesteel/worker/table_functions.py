"""Runs users' table functions. The engine's `analyzer/src/python_table.rs` says what the input's fields stand for."""

from __future__ import annotations

import contextlib
import inspect
import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import types as spark
from pyspark.sql import udtf

from firesteel.worker.task import RESULT_ROWS, Batches, Task, batch_of
from firesteel.worker.values import from_python, from_rows

_SkipRest: type[Exception] = getattr(udtf, "SkipRestOfInputTableException", type("Never", (Exception,), {}))
# The partition key of a call of `eval`, and its arguments.
Call = tuple[Any, Iterable[Any]]


def _role(field: spark.StructField) -> str:
    return str(field.metadata.get("role", ""))


def _keywords(task: Task) -> list[str]:
    return [field.name for field in task.input if _role(field) != "key"]


def _rows(task: Task, batch: pa.RecordBatch) -> list[tuple[Any, ...]]:
    return list(zip(*task.python_columns(batch), strict=True)) or [()] * batch.num_rows


def analyze(task: Task, batches: Batches) -> Batches:
    (values,) = _rows(task, next(batches))
    arguments = [
        udtf.AnalyzeArgument(field.dataType, value, _role(field) == "table", _role(field) == "constant")
        for field, value in zip(task.input, values, strict=True)
    ]
    result = task.call(task.input.names, task.function.analyze)(*arguments)
    if not isinstance(result, udtf.AnalyzeResult) or not isinstance(result.schema, spark.StructType):
        raise TypeError("`analyze` must return an AnalyzeResult whose schema is a StructType.")
    single, keys = result.withSinglePartition, [key.name for key in result.partitionBy]
    if (single or keys or result.select) and not any(argument.isTable for argument in arguments):
        raise ValueError("`analyze` asks for partitions or columns of a table, and the call gives no table.")
    if (single and keys) or (result.orderBy and not single and not keys):
        raise ValueError("`analyze` may ask for one of withSinglePartition and partitionBy, and orderBy needs one.")
    order = [
        (key.name, key.ascending, key.ascending if key.overrideNullsFirst is None else key.overrideNullsFirst)
        for key in result.orderBy
    ]
    selected = [(column.name, column.alias) for column in result.select]
    yield from_rows([(result.schema.json(), cloudpickle.dumps(result), single, keys, order, selected)], task.output)


@contextlib.contextmanager
def _instance(task: Task) -> Iterator[Any]:
    takes_result = task.attached and len(inspect.signature(task.function).parameters) == 1
    instance = task.function(pickle.loads(task.attached)) if takes_result else task.function()
    try:
        yield instance
    finally:
        getattr(instance, "cleanup", lambda: None)()


def _final(instance: Any) -> Iterable[Any]:
    return _given(instance.terminate()) if hasattr(instance, "terminate") else ()


def _given(results: Any) -> Iterable[Any]:
    if results is not None and not isinstance(results, Iterable):
        raise TypeError(f"[UDTF_RETURN_NOT_ITERABLE] A table function gives rows, not a {type(results).__name__}.")
    return () if results is None else results


def _results(task: Task, calls: Iterable[Call]) -> Iterator[Any]:
    """Each key has an instance of its own."""
    for _, of_key in groupby(calls, itemgetter(0)):
        with _instance(task) as instance:
            evaluate = task.call(_keywords(task), instance.eval)
            with contextlib.suppress(_SkipRest):
                for _, args in of_key:
                    yield from _given(evaluate(*args))
            yield from _final(instance)


def _checked(schema: spark.StructType, rows: Iterable[Any]) -> list[Any]:
    checked = [(None,) * len(schema) if row is None else row for row in rows]
    for row in checked:
        if not isinstance(row, tuple | list | dict) and not hasattr(row, "__dict__"):
            raise TypeError(f"[UDTF_INVALID_OUTPUT_ROW_TYPE] A row is a tuple, not a {type(row).__name__}.")
        if isinstance(row, tuple | list) and len(row) != len(schema):
            raise RuntimeError(f"[UDTF_RETURN_SCHEMA_MISMATCH] Got a row of {len(row)} values, not {len(schema)}.")
    return checked


def _comparable(key: Iterable[Any]) -> list[Any]:
    """NaN is one key."""
    return [value if value == value else ... for value in key]


def by_rows(task: Task, batches: Batches) -> Batches:
    width = len(_keywords(task))
    results = _results(task, ((_comparable(row[width:]), row[:width]) for it in batches for row in _rows(task, it)))
    while rows := _checked(task.output, islice(results, RESULT_ROWS)):
        yield from_rows(rows, task.output)


def by_batches(task: Task, batches: Batches) -> Batches:
    width = len(_keywords(task))
    views: list[Callable[[Any], Any]] = [
        (lambda rows, names=field.dataType.names: pa.record_batch(rows.flatten(), names))  # type: ignore[attr-defined, misc]
        if _role(field) == "table"
        else (lambda column: column)
        for field in task.input.fields[:width]
    ]

    def calls() -> Iterator[Call]:
        for batch in batches:
            keys = list(zip(*(column.to_pylist() for column in batch.columns[width:]), strict=True))
            start = 0
            for key, rows in groupby(keys or [()] * batch.num_rows, _comparable):
                piece = batch.slice(start, sum(1 for _ in rows))
                start += piece.num_rows
                yield key, [view(column) for view, column in zip(views, piece.columns, strict=False)]

    for result in _results(task, calls()):
        if columns := task.view.result_table(result, task.output):
            yield batch_of(*columns)


def lateral(task: Task, batches: Batches) -> Batches:
    """An array of rows for each row. As in Spark, those of `terminate` go with the partition's last row."""
    schema = task.returns.elementType  # type: ignore[attr-defined]
    held: list[list[Any]] = []
    with contextlib.ExitStack() as stack:
        instance, skips = None, False
        for batch in batches:
            if held:
                yield batch_of(from_python(held, task.returns, casts=True))
            else:
                instance = stack.enter_context(_instance(task))
            evaluate = task.call(task.input.names, instance.eval)  # type: ignore[union-attr]
            held = [[] for _ in range(batch.num_rows)]
            try:
                for rows, args in zip(held, () if skips else _rows(task, batch), strict=False):
                    rows += _given(evaluate(*args))
            except _SkipRest:
                skips = True
            held = [_checked(schema, rows) for rows in held]
        if held:
            held[-1] += _checked(schema, _final(instance))
            yield batch_of(from_python(held, task.returns, casts=True))
