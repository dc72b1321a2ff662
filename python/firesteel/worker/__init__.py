"""A worker: a process that runs users' functions for the engine, one task after another.

The engine's end of a socket is this process's standard input. `crates/workers` describes the frames.
"""

from __future__ import annotations

import gc
import json
import os
import socket
import struct
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from firesteel import enable, shared
from firesteel.worker.evaluate import Evaluator, evaluator_for
from firesteel.worker.task import Batches

_HEAD = struct.Struct("<cQ")
_PACKAGE = str(Path(__file__).parents[1])


class _Link:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        self._reader = self._socket.makefile("rb")
        # A function that reads its standard input must not take the engine's frames.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def receive(self) -> tuple[bytes, bytes]:
        head = self._reader.read(_HEAD.size)
        if len(head) < _HEAD.size:
            os._exit(0)
        tag, length = _HEAD.unpack(head)
        return tag, self._reader.read(length)

    def send(self, tag: bytes, payload: Any = b"") -> None:
        self._socket.sendall(_HEAD.pack(tag, len(payload)))
        self._socket.sendall(payload)

    def batches(self) -> Batches:
        while (frame := self.receive())[0] == b"B":
            yield pa.ipc.open_stream(frame[1]).read_next_batch()

    def send_batch(self, batch: pa.RecordBatch) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        self.send(b"B", sink.getvalue())


def _load(description: dict[str, Any], code: bytes) -> Evaluator:
    version = "{}.{}".format(*sys.version_info)
    if description["version"] != version:
        raise RuntimeError(
            f"[PYTHON_VERSION_MISMATCH] The function comes from Python {description['version']}, and the worker is "
            f"Python {version}. Set PYSPARK_PYTHON to the driver's Python."
        )
    settings: dict[str, str] = description["settings"]
    prefix = "spark.executorEnv."
    os.environ.update({key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)})
    shared.serve_files(settings.get(shared.FILES_SETTING), settings.get(shared.PATH_SETTING, ""))
    return evaluator_for(description, code)


def _describe_failure(error: BaseException) -> str:
    """The traceback, without our own frames where the user's follow them."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)] or report.stack
    return "".join(report.format())


def _run_task(link: _Link, kept: dict[int, Evaluator]) -> None:
    task, code = json.loads(link.receive()[1]), link.receive()[1]
    batches = link.batches()
    context: Any = TaskContext._getOrCreate()
    context._partitionId = context._taskAttemptId = task["partition"]
    context._stageId, context._attemptNumber, context._cpus = 0, task["attempt"], 1
    context._localProperties, context._resources = {}, {}
    if task["forget"]:
        kept.clear()
    try:
        evaluate = _load(task["function"], code) if task["function"] else kept[task["keep_as"]]
        if task["keep_as"] is not None:
            kept[task["keep_as"]] = evaluate
        # A function may close its input, and the link must still be read to its end.
        lent: Iterator[pa.RecordBatch] = (batch for batch in batches)
        for batch in evaluate(task["partition"], lent):
            link.send_batch(batch)
        ending = b"E", shared.report_accumulators()
    except BaseException as error:
        shared.discard_accumulators()
        ending = b"X", _describe_failure(error).encode(errors="replace")
    sys.stdout.flush()
    link.send(*ending)
    for _ in batches:
        pass


def main() -> None:
    # The Connect client takes a main module with no file for its own test run.
    sys.modules["__main__"].__file__ = __file__
    # Users' modules import `SparkFiles` and its kin from `pyspark`, here as on the driver.
    enable()
    link = _Link()
    kept: dict[int, Evaluator] = {}
    # Tasks make millions of small objects and almost no cycles.
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)
    while True:
        _run_task(link, kept)
