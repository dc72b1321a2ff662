"""Calls a user's function in the way that its PySpark evaluation type says."""

from __future__ import annotations

import inspect
import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import types as spark

from firesteel.worker import streams, table_functions
from firesteel.worker.tables import Arrow, Pandas, groups_of
from firesteel.worker.task import RESULT_ROWS, Batches, Task, batch_of
from firesteel.worker.values import from_python

Evaluator = Callable[[int, Batches], Iterable[pa.RecordBatch]]

_PANDAS_TYPES = range(200, 207), (216, 217)
_RDD_TYPES = 0, 1
# For these, more functions may follow in the code, each of which takes the result of the one before.
_CHAINED_TYPES = 100, 101, 200, 250


def _each_row(task: Task, batches: Batches, *, casts: bool) -> Batches:
    call = task.call(task.input.names)
    for batch in batches:
        columns = task.python_columns(batch)
        results = list(map(call, *columns)) if columns else [call() for _ in range(batch.num_rows)]
        if len(results) < batch.num_rows:
            raise RuntimeError("[STOP_ITERATION_OCCURRED] The function raised StopIteration.")
        yield batch_of(from_python(results, task.returns, casts=casts))


def _each_batch(task: Task, batches: Batches) -> Batches:
    call = task.call(task.input.names)
    for batch in batches:
        result = task.view.result_column(call(*task.columns(batch.columns, task.input)), task.returns)
        if len(result) != batch.num_rows:
            raise RuntimeError(f"[RESULT_ROWS_MISMATCH] Got {len(result)} values for {batch.num_rows} rows.")
        yield batch_of(result)


def _one_or_all(columns: list[Any]) -> Any:
    return columns[0] if len(columns) == 1 else tuple(columns)


def _all_batches(task: Task, batches: Batches) -> Batches:
    for result in task.function(_one_or_all(task.columns(batch.columns, task.input)) for batch in batches):
        yield batch_of(task.view.result_column(result, task.returns))


def _row_schema(field: spark.StructField) -> spark.StructType:
    return field.dataType.elementType  # type: ignore[attr-defined, no-any-return]


def _aggregate(task: Task, batches: Batches, *, iterates: bool) -> Batches:
    call, schema = task.call(task.input[0].name.split(",")), _row_schema(task.input[0])
    for batch in batches:
        groups = (task.columns(group, schema) for group in groups_of(batch.column(0)))
        results = [call(iter([_one_or_all(columns)])) if iterates else call(*columns) for columns in groups]
        yield batch_of(task.view.result_values(results, task.returns))


def _result_batches(task: Task, results: Iterable[Any]) -> Batches:
    held: list[list[pa.Array]] = []
    rows = 0
    for columns in filter(None, (task.view.result_table(result, task.output) for result in results)):
        held.append(columns)
        rows += len(columns[0])
        if rows >= RESULT_ROWS:
            yield batch_of(*map(pa.concat_arrays, zip(*held, strict=True)))
            held, rows = [], 0
    if held:
        yield batch_of(*map(pa.concat_arrays, zip(*held, strict=True)))


def _map_partition(task: Task, batches: Batches) -> Batches:
    tables = (task.view.table(batch.columns, task.input) for batch in batches)
    results = task.function(tables if isinstance(task.view, Pandas) else batches)
    if not isinstance(results, Iterable):
        raise TypeError(f"[UDF_RETURN_TYPE] The function must return an iterator, not {type(results).__name__}.")
    return _result_batches(task, results)


def _map_groups(task: Task, batches: Batches, *, sides: int = 1, iterates: bool = False) -> Batches:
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


_WAYS: dict[tuple[int, ...], Callable[[Task, Batches], Batches]] = {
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
    (300, 301): table_functions.by_rows,
    (302,): table_functions.by_batches,
    (398,): table_functions.lateral,
    (399,): table_functions.analyze,
}


def _load_function(pickles: io.BytesIO) -> Any:
    loaded = pickle.load(pickles)
    return loaded[0] if isinstance(loaded, tuple) else loaded


def _chained(inner: Any, outer: Any, /, *args: Any, **kwargs: Any) -> Any:
    return outer(inner(*args, **kwargs))


def evaluator_for(description: dict[str, Any], code: bytes) -> Evaluator:
    evaluation, pickles = description["evaluation"], io.BytesIO(code)
    function = _load_function(pickles)
    while evaluation in _CHAINED_TYPES and pickles.tell() < len(code):
        function = partial(_chained, function, _load_function(pickles))
    if evaluation in _RDD_TYPES:
        return function  # type: ignore[no-any-return]
    if evaluation in streams.EVALUATIONS:
        return streams.stream_evaluator(description, function)
    safe = description["safe_casts"]
    view = Pandas(description["zone"], safe=safe) if any(evaluation in types for types in _PANDAS_TYPES) else Arrow()
    takes, gives = (spark.StructType.fromJson(description[side]) for side in ("input", "output"))
    task = Task(function, takes, gives, view, pickles.read())
    way = next(way for types, way in _WAYS.items() if evaluation in types)
    return lambda _partition, batches: way(task, batches)
