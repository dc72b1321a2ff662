"""What the driver and its workers share outside of rows: files, broadcast variables and accumulators.

All three pass through the engine's private folder, so they need the driver and the workers on one machine.
"""

from __future__ import annotations

import functools
import importlib
import os
import pickle
import sys
import threading
import uuid
from pathlib import Path
from typing import IO, Any, ClassVar

from pyspark import accumulators, cloudpickle

FILES_SETTING = "spark.firesteel.python.files"
PATH_SETTING = "spark.firesteel.python.path"


class SparkFiles:
    """Finds the files of `--files` and `SparkContext.addFile`."""

    _root: ClassVar[str] = ""

    @classmethod
    def getRootDirectory(cls) -> str:
        return cls._root

    @classmethod
    def get(cls, filename: str) -> str:
        return os.path.join(cls._root, filename)


def serve_files(folder: str | None, driver_path: str) -> None:
    """In a worker: lets it import what the driver can, and what was added to the folder."""
    places = driver_path.split(os.pathsep)
    if folder:
        SparkFiles._root = folder
        archives = (str(path) for path in Path(folder).iterdir() if path.suffix in (".zip", ".egg", ".whl"))
        places += [folder, *archives]
    sys.path.extend(place for place in dict.fromkeys(places) if place and place not in sys.path)
    importlib.invalidate_caches()


@functools.lru_cache(maxsize=16)
def _broadcast_value(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


class Broadcast:
    """A read-only value, which each worker unpickles once however many tasks use it."""

    def __init__(self, path: str) -> None:
        self._path = path

    @classmethod
    def _of(cls, value: Any, folder: Path) -> Broadcast:
        broadcast = cls(str(folder / uuid.uuid4().hex))
        with open(broadcast._path, "wb") as file:
            broadcast.dump(value, file)
        return broadcast

    @functools.cached_property
    def value(self) -> Any:
        self._check()
        return _broadcast_value(self._path)

    def dump(self, value: Any, f: IO[bytes]) -> None:
        try:
            pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError):
            pickled = b"__main__"
        # Only cloudpickle can carry what the script itself defines.
        with f:
            f.write(cloudpickle.dumps(value) if b"__main__" in pickled else pickled)

    def load(self, file: IO[bytes]) -> Any:
        return pickle.load(file)

    def load_from_path(self, path: str) -> Any:
        with open(path, "rb") as file:
            return self.load(file)

    def unpersist(self, blocking: bool = False) -> None:
        """Workers keep only the values that they used last, so there is nothing more to free."""

    def destroy(self, blocking: bool = False) -> None:
        self._check()
        os.unlink(self._path)
        vars(self).pop("value", None)

    def _check(self) -> None:
        if not os.path.exists(self._path):
            raise RuntimeError("[INVALID_BROADCAST_OPERATION] The broadcast variable was used after it was destroyed.")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        self._check()
        return Broadcast, (self._path,)


# In a worker: the accumulators that the running task has added to.
_changed: dict[int, Accumulator] = {}


class Accumulator(accumulators.Accumulator):  # type: ignore[type-arg]
    """A task that succeeds leaves its sum in a file, and the driver adds those up when the value is read."""

    _lock = threading.Lock()

    def __init__(self, folder: str, value: Any, accum_param: Any, in_task: bool = False) -> None:
        self.aid, self.accum_param, self._value = hash(folder), accum_param, value
        self._folder, self._deserialized = folder, in_task

    @property
    def value(self) -> Any:
        if not self._deserialized:
            with self._lock:
                for report in sorted(Path(self._folder).glob("*.sum")):
                    self._value = self.accum_param.addInPlace(self._value, pickle.loads(report.read_bytes()))
                    report.unlink()
        return super().value

    @value.setter
    def value(self, value: Any) -> None:
        self.value  # noqa: B018 (takes in the reports so far, or raises in a task)
        self._value = value

    def add(self, term: Any) -> None:
        self._value = self.accum_param.addInPlace(self._value, term)
        if self._deserialized:
            _changed[id(self)] = self

    def __str__(self) -> str:
        return str(self._value if self._deserialized else self.value)

    def __repr__(self) -> str:
        return f"Accumulator<id={self.aid}, value={self}>"

    def __reduce__(self) -> Any:
        return Accumulator, (self._folder, self.accum_param.zero(self._value), self.accum_param, True)


def report_accumulators() -> None:
    for accumulator in _changed.values():
        draft = Path(accumulator._folder, uuid.uuid4().hex)
        draft.write_bytes(cloudpickle.dumps(accumulator._value))
        draft.rename(draft.with_suffix(".sum"))
    discard_accumulators()


def discard_accumulators() -> None:
    for accumulator in _changed.values():
        accumulator._value = accumulator.accum_param.zero(accumulator._value)
    _changed.clear()
