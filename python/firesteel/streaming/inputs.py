"""Where DStreams begin. An input gives what has come since it was last asked."""

from __future__ import annotations

import contextlib
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyspark.storagelevel import StorageLevel

from firesteel.rdd import RDD

if TYPE_CHECKING:
    from firesteel.context import SparkContext

_BLOCK_SECONDS = 0.2
_BLOCK_BYTES = 4 << 20
_MOST_LINE_BYTES = 16 << 20
# When this many blocks wait for a batch, the sender is held back.
_WAITING_BLOCKS = 256
_RECONNECT_SECONDS = 2


class Input:
    """A checkpoint holds it as it is, and `start` follows that too."""

    def start(self, sc: SparkContext) -> None:
        pass

    def take(self, sc: SparkContext) -> RDD | None:
        raise NotImplementedError

    def stop(self) -> None:
        pass


class QueueInput(Input):
    def __init__(self, rdds: list[RDD], one_at_a_time: bool, default: RDD | None) -> None:
        self._rdds, self._one_at_a_time, self._default = rdds, one_at_a_time, default

    def take(self, sc: SparkContext) -> RDD | None:
        count = 1 if self._one_at_a_time else len(self._rdds)
        taken, self._rdds = self._rdds[:count], self._rdds[count:]
        return self._default if not taken else taken[0] if len(taken) == 1 else sc.union(taken)


class FileInput(Input):
    """The files that appear in a folder after the start."""

    def __init__(self, folder: str, read: Callable[[SparkContext, str], RDD]) -> None:
        self._folder, self._read = folder, read
        self._seen: set[str] | None = None

    def _list(self, sc: SparkContext) -> set[str]:
        try:
            return set(sc.session().read.format("binaryFile").load(self._folder).inputFiles())
        except Exception as error:
            if "PATH_NOT_FOUND" not in str(error):
                raise
            return set()

    def start(self, sc: SparkContext) -> None:
        self._seen = self._list(sc) if self._seen is None else self._seen

    def take(self, sc: SparkContext) -> RDD | None:
        before, self._seen = self._seen or set(), self._list(sc)
        new = [self._read(sc, file) for file in sorted(self._seen - before)]
        return sc.union(new) if new else None


class SocketInput(Input):
    """A thread receives lines into blocks, and connects again when the connection ends."""

    def __init__(self, address: tuple[str, int], level: StorageLevel) -> None:
        self._address, self._level = address, level
        self._blocks: queue.Queue[RDD] = queue.Queue()
        self._stopping = threading.Event()

    def __reduce__(self) -> Any:
        return SocketInput, (self._address, self._level)

    def start(self, sc: SparkContext) -> None:
        self._thread = threading.Thread(target=self._receive, args=(sc,), name="socket receiver", daemon=True)
        self._thread.start()

    def _receive(self, sc: SparkContext) -> None:
        while not self._stopping.is_set():
            try:
                with socket.create_connection(self._address, timeout=_RECONNECT_SECONDS) as connection:
                    self._read(sc, connection)
            except OSError as error:
                print(f"firesteel: the socket {self._address} failed, and is tried again: {error}", file=sys.stderr)
            self._stopping.wait(_RECONNECT_SECONDS)

    def _read(self, sc: SparkContext, connection: socket.socket) -> None:
        held, is_open = bytearray(), True
        connection.settimeout(_BLOCK_SECONDS / 4)
        while is_open and not self._stopping.wait(_BLOCK_SECONDS * (self._blocks.qsize() >= _WAITING_BLOCKS)):
            deadline, most = time.monotonic() + _BLOCK_SECONDS, len(held) + _BLOCK_BYTES
            while (
                is_open and time.monotonic() < deadline and len(held) < most and self._blocks.qsize() < _WAITING_BLOCKS
            ):
                with contextlib.suppress(TimeoutError):
                    received = connection.recv(1 << 16)
                    held += received
                    is_open = bool(received)
            end = held.rfind(b"\n") + 1 if is_open else len(held)
            if end:
                block = sc.parallelize([line.decode(errors="replace") for line in held[:end].splitlines()], 1)
                # The engine then holds the lines, until the last RDD that is made of them goes.
                block.persist(self._level).localCheckpoint()
                block.count()
                self._blocks.put(block)
                del held[:end]
            elif len(held) > _MOST_LINE_BYTES:
                raise OSError(f"a line is longer than {_MOST_LINE_BYTES} bytes")

    def take(self, sc: SparkContext) -> RDD | None:
        blocks = [self._blocks.get() for _ in range(self._blocks.qsize())]
        return sc.union(blocks) if blocks else None

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
