"""Mends a deadlock in the client's bus of streaming listeners.

Removing the last listener holds the bus's lock while it waits for the thread that delivers events, which wants that
lock for any event that is still on its way, such as the end of a query that was just stopped.
"""

from __future__ import annotations

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from pyspark.sql.connect.streaming import query


def install() -> None:
    # PySpark 3.5 has no bus.
    bus: Any = getattr(query, "StreamingQueryListenerBus", None)
    if bus is None:
        return
    post = bus.post_to_all

    def post_unlocked(self: Any, event: Any) -> None:
        post(SimpleNamespace(_lock=nullcontext(), _listener_bus=list(self._listener_bus)), event)

    bus.post_to_all = post_unlocked
