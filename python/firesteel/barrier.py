"""Barrier execution: all tasks of a stage start together, and can wait for each other.

The tasks meet at the driver. Each holds a connection to it for as long as it runs, so a task that fails is noticed, and
fails those that wait for it.
"""

from __future__ import annotations

import contextlib
import functools
import hmac
import json
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from pyspark import BarrierTaskContext, BarrierTaskInfo, TaskContext

if TYPE_CHECKING:
    from firesteel.context import SparkContext

# Spark looks for enough free cores 40 times, 15 seconds apart.
_START_SECONDS = 600
_GREETING_BYTES = 1024


class _Gang:
    """One run of a stage. A meeting ends when all have come, or when one that has not come has left."""

    def __init__(self, size: int) -> None:
        self.members: set[int] = set()
        self.is_broken = False
        self._size, self._changed = size, threading.Condition()
        self._messages: dict[int, str] = {}

    def meet(self, index: int, message: str, seconds: float | None = None) -> list[str] | None:
        with self._changed:
            messages = self._messages
            messages[index] = message
            if len(messages) == self._size:
                self._messages = {}
                self._changed.notify_all()
            self._changed.wait_for(lambda: len(messages) == self._size or self.is_broken, seconds)
            return [messages[at] for at in range(self._size)] if len(messages) == self._size else None

    def leave(self) -> None:
        with self._changed:
            self.is_broken = True
            self._changed.notify_all()


class _Member(socketserver.StreamRequestHandler):
    server: Coordinator

    def handle(self) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            secret, stage, size, index = json.loads(self.rfile.readline(_GREETING_BYTES))
            if hmac.compare_digest(secret, self.server.secret):
                self._serve(self.server.join(stage, size, index), index)

    def _serve(self, gang: _Gang, index: int) -> None:
        try:
            messages = gang.meet(index, "{}:{}".format(*self.client_address), _START_SECONDS)
            while messages is not None:
                self.wfile.write(json.dumps(messages).encode() + b"\n")
                messages = gang.meet(index, json.loads(self.rfile.readline()))
        finally:
            gang.leave()


class Coordinator(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Member)
        self.secret = secrets.token_hex()
        self._forming: dict[str, _Gang] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, name="barrier", daemon=True).start()

    def join(self, stage: str, size: int, index: int) -> _Gang:
        with self._lock:
            gang = self._forming.pop(stage, None)
            if gang is None or gang.is_broken or index in gang.members:
                if gang:
                    gang.leave()
                gang = _Gang(size)
            gang.members.add(index)
            if len(gang.members) < size:
                self._forming[stage] = gang
            return gang


class _Context(BarrierTaskContext):
    _link: Any
    _addresses: list[str]

    def __new__(cls, *_: Any) -> Any:
        """`TaskContext` would give its one instance."""
        return object.__new__(cls)

    def _exchange(self, message: Any) -> list[str]:
        with contextlib.suppress(OSError):
            print(json.dumps(message), file=self._link, flush=True)
            if answer := self._link.readline():
                return list(json.loads(answer))
        raise RuntimeError("[BARRIER_STAGE_FAILED] Another task of this barrier stage has ended, or never started.")

    def barrier(self) -> None:
        self._exchange("")

    def allGather(self, message: str = "") -> list[str]:
        if not isinstance(message, str):
            raise TypeError(f"A message is a str, not a {type(message).__name__}.")
        return self._exchange(message)

    def getTaskInfos(self) -> list[BarrierTaskInfo]:
        return list(map(BarrierTaskInfo, self._addresses))


class _Apart(_Context):
    """For a stage whose tasks cannot all run at once, which matters only if they try to meet."""

    def __init__(self, tasks: int, cores: int) -> None:
        self._shortage = f"needs a core for each of its {tasks} partitions, and there are {cores}"

    def _exchange(self, message: Any) -> list[str]:
        raise RuntimeError(f"[BARRIER_STAGE_FAILED] This barrier stage {self._shortage}. Repartition it first.")

    def getTaskInfos(self) -> list[BarrierTaskInfo]:
        return list(map(BarrierTaskInfo, self._exchange("")))


def _as_task(context: _Context, work: Callable[..., Iterable[Any]], *args: Any) -> Iterator[Any]:
    plain: Any = TaskContext.get()
    vars(context).update(vars(plain))
    TaskContext._taskContext = BarrierTaskContext._taskContext = context
    try:
        yield from work(*args)
    finally:
        TaskContext._taskContext = plain
        del BarrierTaskContext._taskContext


def _in_gang(address: Any, greeting: list[Any], work: Callable[..., Iterable[Any]], *args: Any) -> Iterator[Any]:
    context = _Context()
    with socket.create_connection(address) as connection, connection.makefile("rw") as context._link:
        context._addresses = context._exchange([*greeting, TaskContext._getOrCreate().partitionId()])
        yield from _as_task(context, work, *args)


@functools.cache
def _coordinator(host: str) -> Coordinator:
    return Coordinator(host)


def together(context: SparkContext, tasks: int, work: Callable[..., Iterable[Any]]) -> Callable[..., Iterator[Any]]:
    """`work`, as one of a stage's `tasks`. The caller must see that the engine runs all of them at once."""
    if tasks > (cores := context.engine.cores):
        return functools.partial(_as_task, _Apart(tasks, cores), work)
    given = None if context.master.startswith("local") else context.getConf().get("spark.driver.host")
    coordinator = _coordinator(given or context.engine.host)
    greeting = [coordinator.secret, secrets.token_hex(8), tasks]
    return functools.partial(_in_gang, coordinator.server_address, greeting, work)
