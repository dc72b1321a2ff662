"""What a `StatefulProcessor` is given: its handle, and the value, list and map states that come from that.

A key's state is its timers and its variables. Every variable is a dictionary whose entries are a tuple and the time at
which that expires: a value is under one key, and a list's items are under their numbers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from pyspark.sql.streaming.stateful_processor import ExpiredTimerInfo, TimerValues

from firesteel.worker.streams import Call, plain

Values = tuple[Any, ...]


class _Variable:
    def __init__(self, handle: Handle, name: str, lifetime: int | None) -> None:
        if lifetime is not None and handle.call.clock != "ProcessingTime":
            raise ValueError("[STATEFUL_PROCESSOR_INCORRECT_TIME_MODE_TO_ASSIGN_TTL] A TTL needs processing time.")
        self._handle, self._name, self._lifetime = handle, name, lifetime

    @property
    def _entries(self) -> dict[Any, tuple[Values, int | None]]:
        return self._handle.variables.setdefault(self._name, {})

    def _get(self, key: Any) -> Values | None:
        return self._entries.get(key, (None,))[0]

    def _set(self, key: Any, value: Iterable[Any]) -> None:
        expiry = None if self._lifetime is None else self._handle.call.now + self._lifetime
        self._entries[key] = plain(tuple(value)), expiry

    def _values(self) -> Iterator[Values]:
        return iter([value for value, _ in self._entries.values()])

    def exists(self) -> bool:
        return bool(self._entries)

    def clear(self) -> None:
        self._entries.clear()


class _Value(_Variable):
    def get(self) -> Values | None:
        return self._get(0)

    def update(self, newValue: Values) -> None:
        self._set(0, newValue)


class _List(_Variable):
    get = _Variable._values

    def appendValue(self, newState: Values) -> None:
        self._set(next(reversed(self._entries), -1) + 1, newState)

    def appendList(self, newState: list[Values]) -> None:
        for value in newState:
            self.appendValue(value)

    def put(self, newState: list[Values]) -> None:
        self.clear()
        self.appendList(newState)


class _Map(_Variable):
    values = _Variable._values

    def getValue(self, key: Values) -> Values | None:
        return self._get(plain(tuple(key)))

    def containsKey(self, key: Values) -> bool:
        return self.getValue(key) is not None

    def updateValue(self, key: Values, value: Values) -> None:
        self._set(plain(tuple(key)), value)

    def removeKey(self, key: Values) -> None:
        self._entries.pop(plain(tuple(key)), None)

    def keys(self) -> Iterator[Values]:
        return iter(list(self._entries))

    def iterator(self) -> Iterator[tuple[Values, Values]]:
        return zip(self.keys(), self.values(), strict=True)


class Handle:
    """It stands for whichever key is being called."""

    call: Call

    def __init__(self, processor: Any) -> None:
        self._processor, self._has_begun = processor, False
        self._deleted: set[str] = set()
        self._timers: set[int] = set()
        self.variables: dict[str, dict[Any, tuple[Values, int | None]]] = {}

    def getValueState(self, stateName: str, schema: Any, ttlDurationMs: int | None = None) -> _Value:
        return _Value(self, stateName, ttlDurationMs)

    def getListState(self, stateName: str, schema: Any, ttlDurationMs: int | None = None) -> _List:
        return _List(self, stateName, ttlDurationMs)

    def getMapState(
        self, stateName: str, userKeySchema: Any, valueSchema: Any, ttlDurationMs: int | None = None
    ) -> _Map:
        return _Map(self, stateName, ttlDurationMs)

    def deleteIfExists(self, stateName: str) -> None:
        self._deleted.add(stateName)

    def registerTimer(self, expiryTimestampMs: int) -> None:
        if self.call.clock == "None":
            raise ValueError(
                "[STATEFUL_PROCESSOR_CANNOT_PERFORM_OPERATION_WITH_INVALID_TIME_MODE] Timers need a time mode."
            )
        self._timers.add(int(expiryTimestampMs))

    def deleteTimer(self, expiryTimestampMs: int) -> None:
        self._timers.discard(expiryTimestampMs)

    def listTimers(self) -> Iterator[int]:
        return iter(sorted(self._timers))

    def take(self, call: Call, *, as_tables: bool) -> Iterator[Any]:
        """Calls the processor for a key's rows, or for its timers."""
        self.call = call
        if not self._has_begun:
            self._has_begun = True
            self._processor.init(self)
        timers, variables = call.state or ([], {})
        self._timers = set(timers)
        self.variables = {
            name: {key: entry for key, entry in entries.items() if entry[1] is None or entry[1] > call.now}
            for name, entries in variables.items()
            if name not in self._deleted
        }
        watermark = call.watermark if call.clock == "EventTime" and call.watermark is not None else -1
        times = TimerValues(-1 if call.clock == "None" else call.now, watermark)
        if call.are_initial:
            for initial in [call.rows] if as_tables else call.rows:
                self._processor.handleInitialState(call.key, initial, times)
        elif call.rows is not None:
            yield from self._processor.handleInputRows(call.key, iter([call.rows] if as_tables else call.rows), times)
        else:
            for timer in (timer for timer in timers if timer <= (watermark if call.clock == "EventTime" else call.now)):
                if timer in self._timers:
                    yield from self._processor.handleExpiredTimer(call.key, times, ExpiredTimerInfo(timer))
                    self._timers.discard(timer)
        variables = {name: entries for name, entries in self.variables.items() if entries}
        expiries = [expiry for entries in variables.values() for _, expiry in entries.values() if expiry is not None]
        call.state = (sorted(self._timers), variables) if self._timers or variables else None
        call.due = min([*self._timers, *expiries], default=None)

    def close(self) -> None:
        if self._has_begun:
            self._processor.close()
