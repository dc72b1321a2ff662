"""`SparkContext` and `SparkFiles` without a JVM. The context owns the engine, as the classic one owns the JVM."""

from __future__ import annotations

import atexit
import getpass
import json
import os
import sys
import threading
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pyspark.conf import SparkConf

from firesteel.engine import Engine

if TYPE_CHECKING:
    from firesteel.embedded import Session

_LOG_LEVELS = {"ALL", "DEBUG", "ERROR", "FATAL", "INFO", "OFF", "TRACE", "WARN"}
_RDD_METHODS = {
    *("accumulator", "binaryFiles", "binaryRecords", "broadcast", "emptyRDD", "parallelize", "pickleFile"),
    *("range", "runJob", "sequenceFile", "textFile", "union", "wholeTextFiles"),
}


def submitted_settings() -> dict[str, str]:
    """What `firesteel submit` gathered from its flags and properties files."""
    return dict(json.loads(os.environ.get("FIRESTEEL_SETTINGS", "{}")))


class SparkContext:
    """The parts of the classic context that programs on DataFrames use."""

    _active_spark_context: ClassVar[SparkContext | None] = None
    _lock = threading.RLock()
    _gateway = _jvm = None
    uiWebUrl = None

    def __init__(
        self,
        master: str | None = None,
        appName: str | None = None,
        sparkHome: str | None = None,
        pyFiles: list[str] | None = None,
        *args: Any,
        conf: SparkConf | None = None,
        **kwargs: Any,
    ) -> None:
        self.startTime = int(time.time() * 1000)
        self.applicationId = f"local-{self.startTime}"
        given = {"spark.master": master, "spark.app.name": appName, "spark.app.id": self.applicationId}
        self._settings = {"spark.master": "local[*]", "spark.app.name": "pyspark-shell", **submitted_settings()}
        self._settings.update(conf.getAll() if conf else ())
        self._settings.update((key, value) for key, value in given.items() if value)
        self.master, self.appName = self._settings["spark.master"], self._settings["spark.app.name"]
        self.sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._checkpoint_folder: str | None = None
        self._thread = threading.local()
        with SparkContext._lock:
            if SparkContext._active_spark_context is not None:
                raise ValueError("Cannot run multiple SparkContexts at once. Stop the other, or use getOrCreate.")
            self.engine = Engine(self._settings)
            SparkContext._active_spark_context = self
        atexit.register(self.engine.stop)
        self.version = self.engine.version
        self.defaultParallelism = int(self._settings.get("spark.default.parallelism", self.engine.cores))
        self.defaultMinPartitions = min(self.defaultParallelism, 2)
        self.files_folder = Path(self.engine.socket).with_name("files")
        self.files_folder.mkdir()
        for path in filter(None, self._settings.get("spark.files", "").split(",")):
            self.addFile(path)
        for path in pyFiles or ():
            self.addPyFile(path)

    @classmethod
    def getOrCreate(cls, conf: SparkConf | None = None) -> SparkContext:
        with SparkContext._lock:
            return SparkContext._active_spark_context or cls(conf=conf)

    def stop(self) -> None:
        with SparkContext._lock:
            if SparkContext._active_spark_context is self:
                SparkContext._active_spark_context = None
        for session in list(self.sessions):
            session.close()
        self.engine.stop()
        atexit.unregister(self.engine.stop)

    def __enter__(self) -> SparkContext:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<SparkContext master={self.master} appName={self.appName}>"

    def __getattr__(self, name: str) -> Any:
        if name in _RDD_METHODS:
            raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support SparkContext.{name}.")
        hint = " Firesteel has no JVM." if name.startswith("_j") else ""
        raise AttributeError(f"'SparkContext' object has no attribute '{name}'.{hint}")

    def getConf(self) -> SparkConf:
        return SparkConf().setAll(list(self._settings.items()))

    _conf = property(getConf)

    def setLogLevel(self, logLevel: str) -> None:
        """The engine keeps no log, so a valid level changes nothing."""
        if logLevel.upper() not in _LOG_LEVELS:
            raise ValueError(f"The log level is one of {', '.join(sorted(_LOG_LEVELS))}, not {logLevel}.")

    def sparkUser(self) -> str:
        return os.environ.get("SPARK_USER") or getpass.getuser()

    def setCheckpointDir(self, dirName: str) -> None:
        self._checkpoint_folder = dirName

    def getCheckpointDir(self) -> str | None:
        return self._checkpoint_folder

    def setLocalProperty(self, key: str, value: str | None) -> None:
        vars(self._thread)[key] = value

    def getLocalProperty(self, key: str) -> str | None:
        return vars(self._thread).get(key)

    def setJobDescription(self, value: str) -> None:
        self.setLocalProperty("spark.job.description", value)

    def setJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> None:
        """A group is a tag on this thread's queries in the sessions that exist."""
        before = self.getLocalProperty("spark.jobGroup.id")
        for session in list(self.sessions):
            session.removeTag(_group_tag(before or ""))
            session.addTag(_group_tag(groupId))
        self.setLocalProperty("spark.jobGroup.id", groupId)
        self.setJobDescription(description)

    def cancelJobGroup(self, groupId: str) -> None:
        for session in list(self.sessions):
            session.interruptTag(_group_tag(groupId))

    def cancelAllJobs(self) -> None:
        for session in list(self.sessions):
            session.interruptAll()

    def addFile(self, path: str, recursive: bool = False) -> None:
        location, _, alias = path.removeprefix("file://").partition("#")
        source = Path(location).resolve(strict=True)
        link = self.files_folder / Path(alias or location).name
        if not link.is_symlink():
            link.symlink_to(source)

    def addPyFile(self, path: str) -> None:
        self.addFile(path)
        sys.path.insert(1, str(self.files_folder if path.endswith(".py") else self.files_folder / Path(path).name))


def _group_tag(group: str) -> str:
    """A tag cannot hold a comma."""
    return "group-" + group.encode().hex()


class SparkFiles:
    """Finds the files of `--files` and `SparkContext.addFile`."""

    @classmethod
    def getRootDirectory(cls) -> str:
        return str(SparkContext.getOrCreate().files_folder)

    @classmethod
    def get(cls, filename: str) -> str:
        return os.path.join(cls.getRootDirectory(), filename)
