"""A stream's functions: `foreach`, and those that keep state for each key.

The engine holds a key's state as bytes. They come with the key's call, and go back with its results and with the time
at which the key is next due. They are a version byte and a pickle of plain values.
"""

from __future__ import annotations

import io
import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import types as spark

from firesteel.worker.tables import Pandas
from firesteel.worker.values import from_rows, to_python, to_rows

Batches = Iterator[pa.RecordBatch]

# PySpark's evaluation types, and one of ours.
_WITH_STATE, _PANDAS_PROCESSORS, _ROW_PROCESSORS, _FOREACH = 208, (211, 212), (213, 214), 900
EVALUATIONS = (_WITH_STATE, *_PANDAS_PROCESSORS, *_ROW_PROCESSORS, _FOREACH)

_VERSION = b"\x01"
_PLAIN_CLASSES = {
    "builtins": ("bytearray",),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "pyspark.sql.types": ("Row", "_create_row"),
}


class _PlainUnpickler(pickle.Unpickler):
    """Whoever can write to a checkpoint must not thereby run code."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN_CLASSES.get(module, ()):
            raise TypeError(f"A stream's state cannot hold a {module}.{name}.")
        return super().find_class(module, name)


def _load(stored: bytes) -> Any:
    if not stored.startswith(_VERSION):
        raise RuntimeError("[CANNOT_LOAD_STATE_STORE] The state is of a version that this program does not know.")
    return _PlainUnpickler(io.BytesIO(stored[1:])).load()


def _dump(state: Any) -> bytes:
    """What could not be loaded again is refused now, while the batch can still fail."""
    stored = _VERSION + pickle.dumps(state, 5)
    _load(stored)
    return stored


def plain(value: Any) -> Any:
    """With Python's own values in place of NumPy's and pandas'."""
    if isinstance(value, spark.Row) and hasattr(value, "__fields__"):
        return spark.Row(*value.__fields__)(*map(plain, value))
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    convert = next(
        filter(None, (getattr(value, name, None) for name in ("to_pydatetime", "to_pytimedelta", "tolist"))), None
    )
    return convert() if convert else value


@dataclass
class Call:
    """One key's turn. Whoever takes it leaves the new state here, and when the key is next due."""

    key: tuple[Any, ...]
    # None when the key is called for being due.
    rows: Any
    are_initial: bool
    state: Any
    clock: str
    # In milliseconds since 1970.
    now: int
    watermark: int | None
    due: int | None = None


def _with_state(function: Any, call: Call, no_rows: Callable[[], Any]) -> Iterator[Any]:
    from pyspark.sql.streaming.state import GroupState

    value = call.state[0] if call.state else None
    state: Any = GroupState(
        optionalValue=value,  # type: ignore[arg-type]
        batchProcessingTimeMs=call.now,
        eventTimeWatermarkMs=-1 if call.watermark is None else call.watermark,
        timeoutConf="NoTimeout" if call.clock == "None" else f"{call.clock}Timeout",
        hasTimedOut=call.rows is None,
        watermarkPresent=call.watermark is not None,
        defined=value is not None,
        updated=False,
        removed=False,
        timeoutTimestamp=-1,
        keyAsUnsafe=b"",
        valueSchema=spark.StructType(),
    )
    yield from function(call.key, iter([no_rows() if call.rows is None else call.rows]), state)
    # A key times out once the clock has passed its time.
    call.due = int(state._timeout_timestamp) + 1 if state._timeout_timestamp >= 0 else None
    call.state = (plain(state.getOption),) if state.exists or call.due else None


class _Keyed:
    """Turns the engine's batches into calls, and what those give into batches."""

    def __init__(self, description: dict[str, Any], taken: Any, made: Any) -> None:
        self.keys = spark.StructType(taken.fields[:-5])
        self.row, self.initial_row = (taken[place].dataType.elementType for place in (-5, -4))
        self.result = made[0].dataType
        is_pandas = description["evaluation"] not in _ROW_PROCESSORS
        self.view = Pandas(description["zone"], safe=description["safe_casts"]) if is_pandas else None

    def no_rows(self, batch: pa.RecordBatch) -> Any:
        return self.view and self.view.table(batch.column(len(self.keys)).values.slice(0, 0).flatten(), self.row)

    def calls(self, batch: pa.RecordBatch) -> Iterator[Call]:
        *keys, arrived, initial, _, states, setting = batch.columns
        are_initial = not initial.null_count
        lists, row = (initial, self.initial_row) if are_initial else (arrived, self.row)
        values = [to_python(column, field.dataType) for column, field in zip(keys, self.keys, strict=True)]
        groups: Iterable[Any]
        if lists.null_count:
            groups = [None] * len(lists)
        elif self.view:
            groups = self.view.tables(lists, row)
        else:
            rows = list(to_rows(pa.RecordBatch.from_struct_array(lists.values), row))
            groups = (rows[start:end] for start, end in pairwise(lists.offsets.to_pylist()))
        known = json.loads(setting[0].as_py())
        for index, (group, state) in enumerate(zip(groups, states.to_pylist(), strict=True)):
            yield Call(tuple(column[index] for column in values), group, are_initial, state and _load(state), **known)

    def run(self, batches: Batches, take: Callable[[Call, pa.RecordBatch], Iterable[Any]]) -> Batches:
        for batch in batches:
            tables, states, dues = [], [], []
            for call in self.calls(batch):
                results = take(call, batch)
                if self.view:
                    tables += [self.view.result_table(result, self.result) for result in results]
                else:
                    tables.append(from_rows(list(results), self.result).columns)
                states.append(None if call.state is None else _dump(call.state))
                dues.append(call.due)
            columns = [pa.concat_arrays(parts) for parts in zip(*filter(None, tables), strict=True)]
            changes = [batch.columns[-3], pa.array(states, pa.binary()), pa.array(dues, pa.int64())]
            yield pa.record_batch([pa.nulls(len(states)), *changes], names=list("0123"))
            if columns:
                rows = pa.StructArray.from_arrays(columns, self.result.names)
                yield pa.record_batch([rows, *(pa.nulls(len(rows), it.type) for it in changes)], names=list("0123"))


def stream_evaluator(description: dict[str, Any], function: Any) -> Callable[[int, Batches], Iterable[pa.RecordBatch]]:
    taken, made = (spark.StructType.fromJson(description[side]) for side in ("input", "output"))

    def foreach(partition: int, batches: Batches) -> Batches:
        context: Any = TaskContext.get()
        context._localProperties["streaming.sql.batchId"] = description["settings"]["spark.firesteel.python.batchId"]
        for _ in function(partition, (row for batch in batches for row in to_rows(batch, taken))):
            pass
        yield from ()

    def with_state(_partition: int, batches: Batches) -> Batches:
        keyed = _Keyed(description, taken, made)
        return keyed.run(batches, lambda call, batch: _with_state(function, call, lambda: keyed.no_rows(batch)))

    def process(_partition: int, batches: Batches) -> Batches:
        from firesteel.worker.processor import Handle

        keyed, handle = _Keyed(description, taken, made), Handle(function.__self__._stateful_processor)
        yield from keyed.run(batches, lambda call, _: handle.take(call, as_tables=bool(keyed.view)))
        handle.close()

    return {_FOREACH: foreach, _WITH_STATE: with_state}.get(description["evaluation"], process)
