"""What a script and its workers share outside of rows: files, broadcast variables and accumulators.

Files and broadcast values lie in the application's folder, from which a cluster sends them to its executors.
What a task adds to accumulators comes back with the task's end, so the engine can count it once.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pickle
import shutil
import sys
import tarfile
import tempfile
import threading
import uuid
import weakref
from pathlib import Path
from typing import IO, Any, ClassVar

from pyspark import accumulators, cloudpickle

from firesteel.engine import Engine, EngineError

FILES_SETTING = "spark.firesteel.python.files"
PATH_SETTING = "spark.firesteel.python.path"

# The engine's `workers` crate knows these three too.
_FOLDERS, _BROADCASTS, _BROADCAST_PREFIX = ".folders", ".broadcasts", "firesteel-broadcast-"
_KEPT_VALUES = 16


class SparkFiles:
    """Finds the files of `--files` and `SparkContext.addFile`."""

    _root: ClassVar[str] = ""

    @classmethod
    def getRootDirectory(cls) -> str:
        return cls._root

    @classmethod
    def get(cls, filename: str) -> str:
        return os.path.join(cls._root, filename)


def share_file(engine: Engine, name: str) -> None:
    """Lets a cluster's executors have a file or a folder that was added. A folder travels as one archive."""
    if not engine.is_cluster:
        return
    if (engine.files / name).is_dir():
        (engine.files / _FOLDERS).mkdir(exist_ok=True)
        draft = engine.files.with_name(uuid.uuid4().hex)
        with tarfile.open(draft, "w") as archive:
            archive.add((engine.files / name).resolve(), name)
        name = f"{_FOLDERS}/{name}"
        draft.replace(engine.files / name)
    engine.put_file(name)


def _unpack_folders(folder: Path) -> None:
    """Several workers may race, and the first to finish wins."""
    for archive in (folder / _FOLDERS).glob("*"):
        if not (folder / archive.name).exists():
            with tempfile.TemporaryDirectory(dir=folder / _BROADCASTS) as draft, contextlib.suppress(OSError):
                shutil.unpack_archive(archive, draft, "tar")
                Path(draft, archive.name).rename(folder / archive.name)


def serve_files(folder: str | None, driver_path: str) -> None:
    """In a worker: lets it import what the driver can, and what was added to the folder."""
    places = driver_path.split(os.pathsep)
    if folder:
        SparkFiles._root = folder
        _unpack_folders(Path(folder))
        archives = (str(path) for path in Path(folder).iterdir() if path.suffix in (".zip", ".egg", ".whl"))
        places += [folder, *archives]
    sys.path.extend(place for place in dict.fromkeys(places) if place and place not in sys.path)
    importlib.invalidate_caches()


@functools.lru_cache(maxsize=_KEPT_VALUES)
def _broadcast_value(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


def _release(engine: Engine, name: str) -> None:
    """The value stays on the driver's disk, since a lost partition may be computed from it again."""
    with contextlib.suppress(OSError, EngineError):
        engine.touch_file(name)


class Broadcast:
    """A read-only value, which each worker unpickles once however many tasks use it."""

    def __init__(self, name: str, engine: Engine | None = None) -> None:
        self._name, self._engine = name, engine

    @classmethod
    def _of(cls, value: Any, engine: Engine) -> Broadcast:
        broadcast = cls(f"{_BROADCASTS}/{_BROADCAST_PREFIX}{uuid.uuid4().hex}", engine)
        (engine.files / _BROADCASTS).mkdir(exist_ok=True)
        with open(broadcast._path, "wb") as file:
            broadcast.dump(value, file)
        engine.put_file(broadcast._name)
        weakref.finalize(broadcast, _release, engine, broadcast._name).atexit = False
        return broadcast

    @property
    def _path(self) -> str:
        return os.path.join(self._engine.files if self._engine else SparkFiles._root, self._name)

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
        """Frees the executors' copies. A later task fetches the value again."""
        self._check()
        _release(self._on_driver(), self._name)

    def destroy(self, blocking: bool = False) -> None:
        self._check()
        self._on_driver().remove_file(self._name)
        vars(self).pop("value", None)

    def _on_driver(self) -> Engine:
        if self._engine is None:
            raise RuntimeError("[INVALID_BROADCAST_OPERATION] Only the driver can free a broadcast variable.")
        return self._engine

    def _check(self) -> None:
        if not os.path.exists(self._path):
            raise RuntimeError("[INVALID_BROADCAST_OPERATION] The broadcast variable was used after it was destroyed.")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        self._check()
        return Broadcast, (self._name,)


# In a worker: the accumulators that the running task has added to.
_changed: dict[int, Accumulator] = {}


class Accumulator(accumulators.Accumulator):  # type: ignore[type-arg]
    """The driver takes in what tasks have reported whenever a value is read."""

    _lock = threading.Lock()
    _known: ClassVar[weakref.WeakValueDictionary[int, Accumulator]] = weakref.WeakValueDictionary()

    def __init__(self, aid: int, value: Any, accum_param: Any, engine: Engine | None = None) -> None:
        self.aid, self.accum_param, self._value = aid, accum_param, value
        self._engine, self._deserialized = engine, engine is None
        if engine:
            self._known[aid] = self

    @classmethod
    def take_reports(cls, engine: Engine) -> None:
        with cls._lock:
            for aid, term in (change for report in engine.reports() for change in pickle.loads(report)):
                if accumulator := cls._known.get(aid):
                    accumulator.add(term)

    @property
    def value(self) -> Any:
        if self._engine:
            self.take_reports(self._engine)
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
        return Accumulator, (self.aid, self.accum_param.zero(self._value), self.accum_param)


def report_accumulators() -> bytes:
    """What the task has added, or nothing."""
    changes = [(accumulator.aid, accumulator._value) for accumulator in _changed.values()]
    report: bytes = cloudpickle.dumps(changes) if changes else b""
    discard_accumulators()
    return report


def discard_accumulators() -> None:
    for accumulator in _changed.values():
        accumulator._value = accumulator.accum_param.zero(accumulator._value)
    _changed.clear()
