"""`StreamingContext`: a thread that, batch after batch, asks the inputs for RDDs and runs the output operations.

A checkpoint is written after each batch. It is the context itself, pickled with its streams and their functions, beside
a folder for each RDD that later batches need. So it is code, and must be kept where only its owner can write.
"""

from __future__ import annotations

import os
import pickle
import shutil
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from pyspark import cloudpickle
from pyspark.storagelevel import StorageLevel

from firesteel.context import SparkContext
from firesteel.rdd import RDD
from firesteel.streaming.dstream import DStream, Function, combine
from firesteel.streaming.inputs import FileInput, Input, QueueInput, SocketInput

_CHECKPOINT = "firesteel-dstreams"
# Its last byte is the format's version.
_MAGIC = b"FSDSTREAMS\x01"


class StreamingListener:
    """Programs subclass it at import, and are refused only when they add one."""


class StreamingContext:
    _active: ClassVar[StreamingContext | None] = None

    def __init__(self, sparkContext: SparkContext, batchDuration: float) -> None:
        # In milliseconds, like the time of batch 0.
        self.interval = round(batchDuration * 1000)
        if self.interval <= 0:
            raise ValueError("The batch duration must be at least a millisecond.")
        self._zero: int | None = None
        self._batch = self.remembered = 0
        self._streams: list[DStream] = []
        self._inputs: list[tuple[DStream, Input]] = []
        self._outputs: list[tuple[DStream, Function]] = []
        self._folder: Path | None = None
        # The stream and the batch of each RDD in the checkpoint.
        self._saved: set[tuple[int, int]] = set()
        self._attach(sparkContext)

    def _attach(self, sc: SparkContext) -> None:
        self.sparkContext = sc
        self._thread: threading.Thread | None = None
        self._stopping, self._ended = threading.Event(), threading.Event()
        self._drains = False
        self._failure: BaseException | None = None

    def __getstate__(self) -> dict[str, Any]:
        of_this_run = ("sparkContext", "_thread", "_stopping", "_ended", "_drains", "_failure")
        return {name: value for name, value in vars(self).items() if name not in of_this_run}

    @classmethod
    def getOrCreate(cls, checkpointPath: str, setupFunc: Callable[[], StreamingContext]) -> StreamingContext:
        folder = _local_folder(checkpointPath)
        if not (folder / _CHECKPOINT).exists():
            ssc = setupFunc()
            ssc.checkpoint(checkpointPath)
            return ssc
        stored, sc = (folder / _CHECKPOINT).read_bytes(), SparkContext.getOrCreate()
        if not stored.startswith(_MAGIC):
            raise RuntimeError(
                f"[STREAMING_CHECKPOINT_UNREADABLE] {folder} is of a version that this program does not know."
            )
        restored: StreamingContext = pickle.loads(stored.removeprefix(_MAGIC))
        restored._attach(sc)
        restored._folder = folder
        for number, batch in restored._saved:
            rdd = restored._streams[number].rdds[batch] = sc.pickleFile(str(folder / f"rdd-{number}-{batch}"))
            rdd.localCheckpoint()
            rdd.count()
        return restored

    @classmethod
    def getActive(cls) -> StreamingContext | None:
        return cls._active

    @classmethod
    def getActiveOrCreate(
        cls, checkpointPath: str | None, setupFunc: Callable[[], StreamingContext]
    ) -> StreamingContext:
        return cls._active or (cls.getOrCreate(checkpointPath, setupFunc) if checkpointPath else setupFunc())

    def checkpoint(self, directory: str) -> None:
        self._folder = _local_folder(directory)

    def remember(self, duration: float) -> None:
        self.remembered = -(-round(duration * 1000) // self.interval)

    def time_of(self, batch: int) -> datetime:
        return datetime.fromtimestamp(((self._zero or 0) + batch * self.interval) / 1000)

    def _check_not_started(self) -> None:
        if self._thread or self._stopping.is_set():
            raise RuntimeError("The StreamingContext has been started or stopped already.")

    def add_stream(self, stream: DStream) -> int:
        self._check_not_started()
        self._streams.append(stream)
        return len(self._streams) - 1

    def add_output(self, stream: DStream, function: Function) -> None:
        self._check_not_started()
        self._outputs.append((stream, function))

    def add_input(self, source: Input) -> DStream:
        stream = DStream(self, lambda own, _: source.take(own.ssc.sparkContext))
        self._inputs.append((stream, source))
        return stream

    def socketTextStream(
        self, hostname: str, port: int, storageLevel: StorageLevel = StorageLevel.MEMORY_AND_DISK_2
    ) -> DStream:
        return self.add_input(SocketInput((hostname, port), storageLevel))

    def textFileStream(self, directory: str) -> DStream:
        return self.add_input(FileInput(directory, lambda sc, file: sc.textFile(file)))

    def binaryRecordsStream(self, directory: str, recordLength: int) -> DStream:
        return self.add_input(FileInput(directory, lambda sc, file: sc.binaryRecords(file, recordLength)))

    def queueStream(self, rdds: list[Any], oneAtATime: bool = True, default: Any = None) -> DStream:
        last, *queued = (
            it if it is None or isinstance(it, RDD) else self.sparkContext.parallelize(it) for it in (default, *rdds)
        )
        return self.add_input(QueueInput([rdd for rdd in queued if rdd is not None], oneAtATime, last))

    def transform(self, dstreams: list[DStream], transformFunc: Function) -> DStream:
        return combine(dstreams, lambda _time, rdds: transformFunc(rdds))

    def union(self, *dstreams: DStream) -> DStream:
        if not dstreams:
            raise ValueError("A union needs at least one DStream.")
        return self.transform(list(dstreams), lambda rdds: rdds[0].context.union(rdds))

    def addStreamingListener(self, streamingListener: StreamingListener) -> None:
        raise NotImplementedError("[UNSUPPORTED_FEATURE] Firesteel does not support listeners of DStreams.")

    def start(self) -> None:
        self._check_not_started()
        if not self._outputs:
            raise ValueError("No output operations are registered, so there is nothing to execute.")
        if StreamingContext._active:
            raise RuntimeError("Only one StreamingContext may be active at a time.")
        used = {stream for stream, _ in self._outputs}
        for stream in reversed(self._streams):
            used.update(stream.parents if stream in used else ())
        self._inputs = [(stream, source) for stream, source in self._inputs if stream in used]
        for _, source in self._inputs:
            source.start(self.sparkContext)
        self._zero = self._zero or int(time.time() * 1000) // self.interval * self.interval
        StreamingContext._active = self
        kept = [stream for stream in self._streams if stream in used and stream.reach]
        self._thread = threading.Thread(target=self._run, args=(kept,), name="dstreams", daemon=True)
        self._thread.start()

    def _run(self, kept: list[DStream]) -> None:
        try:
            try:
                while not self._stopping.wait(self.time_of(self._batch + 1).timestamp() - time.time()):
                    self._run_batch(kept)
            finally:
                for _, source in self._inputs:
                    source.stop()
            if self._drains:
                self._run_batch(kept)
        except BaseException as failure:
            self._failure = failure
        StreamingContext._active = None
        self._ended.set()

    def _run_batch(self, kept: list[DStream]) -> None:
        """`kept` are the streams whose RDDs later batches need, whether or not an output asks for them now."""
        batch = self._batch + 1
        for stream in [stream for stream, _ in self._inputs] + kept:
            if batch % stream.slide == 0:
                stream.rdd(batch)
        for stream, function in self._outputs:
            if batch % stream.slide == 0:
                function(self.time_of(batch), stream.rdd(batch))
        self._batch = batch
        for stream in self._streams:
            stream.forget(batch)
        # As in Spark, state needs a folder to be named, and so programs with a queue name one that they cannot use.
        if self._folder and not any(isinstance(source, QueueInput) for _, source in self._inputs):
            self._save(self._folder, kept)

    def _save(self, folder: Path, kept: list[DStream]) -> None:
        needed = {(stream.number, batch): rdd for stream in kept for batch, rdd in stream.rdds.items()}
        folder.mkdir(parents=True, exist_ok=True)
        for number, batch in needed.keys() - self._saved:
            shutil.rmtree(folder / f"rdd-{number}-{batch}", ignore_errors=True)
            needed[number, batch].saveAsPickleFile(str(folder / f"rdd-{number}-{batch}"))
        self._saved = set(needed)
        with open(folder / f"{_CHECKPOINT}.new", "wb") as file:
            file.write(_MAGIC + cloudpickle.dumps(self))  # type: ignore[no-untyped-call, unused-ignore]
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, folder / _CHECKPOINT)
        for old in set(folder.glob("rdd-*-*")) - {folder / f"rdd-{number}-{batch}" for number, batch in needed}:
            shutil.rmtree(old)

    def awaitTerminationOrTimeout(self, timeout: float | None) -> bool:
        has_ended = self._ended.wait(timeout)
        if self._failure:
            raise self._failure
        return has_ended

    def awaitTermination(self, timeout: float | None = None) -> None:
        self.awaitTerminationOrTimeout(timeout)

    def stop(self, stopSparkContext: bool = True, stopGraceFully: bool = False) -> None:
        """A graceful stop runs one more batch, of all that was received."""
        self._drains = stopGraceFully
        self._stopping.set()
        if self._thread is None:
            self._ended.set()
        elif self._thread is not threading.current_thread():
            self._thread.join()
        if stopSparkContext:
            self.sparkContext.stop()


def _local_folder(path: str) -> Path:
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        raise NotImplementedError(
            "[UNSUPPORTED_FEATURE] Firesteel keeps a DStream checkpoint only in a mounted folder."
        )
    return Path(text).absolute()
