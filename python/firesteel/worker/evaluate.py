"""Calls a user's function in the way that its PySpark evaluation type says."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import types as spark

from firesteel.worker.tables import Arrow, Pandas, groups_of
from firesteel.worker.values import from_python, from_rows, to_python

Batches = Iterator[pa.RecordBatch]
Evaluator = Callable[[int, Batches], Iterable[pa.RecordBatch]]

_PANDAS_TYPES = range(200, 207), (216, 217)
_RDD = 0
# Small groups' results are sent together.
_RESULT_ROWS = 8192


@dataclass
class _Task:
    function: Any
    input: spark.StructType
    output: spark.StructType
    view: Arrow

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
        return [self.view.column(array, field.dataType) for array, field in zip(arrays, schema, strict=True)]


def _batch(*columns: pa.Array) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(columns), [str(index) for index in range(len(columns))])


def _each_row(task: _Task, batches: Batches, *, casts: bool) -> Batches:
    call = task.call(task.input.names)
    for batch in batches:
        columns = task.python_columns(batch)
        results = list(map(call, *columns)) if columns else [call() for _ in range(batch.num_rows)]
        if len(results) < batch.num_rows:
            raise RuntimeError("[STOP_ITERATION_OCCURRED] The function raised StopIteration.")
        yield _batch(from_python(results, task.returns, casts=casts))


def _each_batch(task: _Task, batches: Batches) -> Batches:
    call = task.call(task.input.names)
    for batch in batches:
        result = task.view.result_column(call(*task.columns(batch.columns, task.input)), task.returns)
        if len(result) != batch.num_rows:
            raise RuntimeError(f"[RESULT_ROWS_MISMATCH] Got {len(result)} values for {batch.num_rows} rows.")
        yield _batch(result)


def _one_or_all(columns: list[Any]) -> Any:
    return columns[0] if len(columns) == 1 else tuple(columns)


def _all_batches(task: _Task, batches: Batches) -> Batches:
    for result in task.function(_one_or_all(task.columns(batch.columns, task.input)) for batch in batches):
        yield _batch(task.view.result_column(result, task.returns))


def _row_schema(field: spark.StructField) -> spark.StructType:
    return field.dataType.elementType  # type: ignore[attr-defined, no-any-return]


def _aggregate(task: _Task, batches: Batches, *, iterates: bool) -> Batches:
    call, schema = task.call(task.input[0].name.split(",")), _row_schema(task.input[0])
    for batch in batches:
        groups = (task.columns(group, schema) for group in groups_of(batch.column(0)))
        results = [call(iter([_one_or_all(columns)])) if iterates else call(*columns) for columns in groups]
        yield _batch(task.view.result_values(results, task.returns))


def _result_batches(task: _Task, results: Iterable[Any]) -> Batches:
    held: list[list[pa.Array]] = []
    rows = 0
    for columns in filter(None, (task.view.result_table(result, task.output) for result in results)):
        held.append(columns)
        rows += len(columns[0])
        if rows >= _RESULT_ROWS:
            yield _batch(*map(pa.concat_arrays, zip(*held, strict=True)))
            held, rows = [], 0
    if held:
        yield _batch(*map(pa.concat_arrays, zip(*held, strict=True)))


def _map_partition(task: _Task, batches: Batches) -> Batches:
    tables = (task.view.table(batch.columns, task.input) for batch in batches)
    results = task.function(tables if isinstance(task.view, Pandas) else batches)
    if not isinstance(results, Iterable):
        raise TypeError(f"[UDF_RETURN_TYPE] The function must return an iterator, not {type(results).__name__}.")
    return _result_batches(task, results)


def _map_groups(task: _Task, batches: Batches, *, sides: int = 1, iterates: bool = False) -> Batches:
    takes_key = len(inspect.getfullargspec(task.function).args) > sides
    key_fields = spark.StructType([field for field in task.input.fields[:-sides] if field.name])
    schemas = [_row_schema(field) for field in task.input.fields[-sides:]]

    def results() -> Iterator[Any]:
        for batch in batches:
            keys = task.columns(batch.columns[: len(key_fields)], key_fields)
            groups = map(task.view.tables, batch.columns[-sides:], schemas)
            for row, tables in enumerate(zip(*groups, strict=True)):
                key = [task.view.key(keys, row)] if takes_key else []
                if iterates:
                    yield from task.function(
                        *key, iter(tables if isinstance(task.view, Pandas) else tables[0].to_batches())
                    )
                else:
                    yield task.function(*key, *tables)

    return _result_batches(task, results())


def _table_function(task: _Task, batches: Batches) -> Batches:
    instance = task.function()
    evaluate = task.call(task.input.names, instance.eval)
    calls = (list(zip(*task.python_columns(batch), strict=True)) or [()] * batch.num_rows for batch in batches)
    lateral = task.output.names == ["result"] and isinstance(task.returns, spark.ArrayType)
    try:
        if lateral and hasattr(instance, "terminate"):
            raise NotImplementedError("[UNSUPPORTED_FEATURE] Firesteel does not support `terminate` in a lateral join.")
        for arguments in calls:
            results = [list(evaluate(*args) or ()) for args in arguments]
            yield (
                _batch(from_python(results, task.returns, casts=True))
                if lateral
                else from_rows(results[0], task.output)
            )
        if hasattr(instance, "terminate"):
            yield from_rows(list(instance.terminate() or ()), task.output)
    finally:
        getattr(instance, "cleanup", lambda: None)()


_WAYS: dict[tuple[int, ...], Callable[[_Task, Batches], Batches]] = {
    (100,): partial(_each_row, casts=False),
    (101,): partial(_each_row, casts=True),
    (200, 250): _each_batch,
    (204, 251): _all_batches,
    (202, 252): partial(_aggregate, iterates=False),
    (217, 254): partial(_aggregate, iterates=True),
    (205, 207): _map_partition,
    (201, 209): _map_groups,
    (215, 216): partial(_map_groups, iterates=True),
    (206, 210): partial(_map_groups, sides=2),
    (300, 301): _table_function,
}


def evaluator_for(description: dict[str, Any], code: bytes) -> Evaluator:
    evaluation, loaded = description["evaluation"], pickle.loads(code)
    function = loaded[0] if isinstance(loaded, tuple) else loaded
    if evaluation == _RDD:
        return function  # type: ignore[no-any-return]
    safe = description["safe_casts"]
    view = Pandas(description["zone"], safe=safe) if any(evaluation in types for types in _PANDAS_TYPES) else Arrow()
    task = _Task(function, *(spark.StructType.fromJson(description[side]) for side in ("input", "output")), view)  # type: ignore[call-arg, arg-type]
    way = next(way for types, way in _WAYS.items() if evaluation in types)
    return lambda _partition, batches: way(task, batches)
