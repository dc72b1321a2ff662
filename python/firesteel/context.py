"""`SparkContext` and its kin without a JVM. The context owns the engine, as the classic one owns the JVM."""

from __future__ import annotations

import atexit
import contextlib
import getpass
import json
import os
import shutil
import sys
import tempfile
import threading
import time
import uuid
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pyspark.sql
from pyspark.accumulators import AddingAccumulatorParam
from pyspark.conf import SparkConf

from firesteel import jobs, jvm
from firesteel.engine import Engine, EngineError
from firesteel.hadoop import SharedConfiguration
from firesteel.rdd.sources import Sources
from firesteel.shared import FILES_SETTING, PATH_SETTING, Accumulator, Broadcast, SparkFiles, share_file

if TYPE_CHECKING:
    from firesteel.spark_session import SparkSession

_LOG_LEVELS = {"ALL", "DEBUG", "ERROR", "FATAL", "INFO", "OFF", "TRACE", "WARN"}
_CHECKPOINT_SETTING = "spark.checkpoint.dir"
_SETTINGS_VARIABLE = "FIRESTEEL_SETTINGS"

_system_properties: dict[str, str] = {}


def submitted_settings() -> dict[str, str]:
    """What `firesteel submit` gathered from its flags and properties files."""
    by_script = {key: value for key, value in _system_properties.items() if key.startswith("spark.")}
    return {**json.loads(os.environ.get(_SETTINGS_VARIABLE, "{}")), **by_script}


class SparkContext(Sources):
    _active_spark_context: ClassVar[SparkContext | None] = None
    _lock = threading.RLock()
    _gateway = None
    _jvm: Any = None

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
        self.sessions: weakref.WeakSet[SparkSession] = weakref.WeakSet()
        self.pythonExec = os.environ.get("PYSPARK_PYTHON") or sys.executable
        self.pythonVer = "{}.{}".format(*sys.version_info)
        self._archives: list[str] = []
        self._tracker = jobs.StatusTracker()
        self.resources: dict[str, Any] = {}
        with SparkContext._lock:
            if SparkContext._active_spark_context is not None:
                raise ValueError("Cannot run multiple SparkContexts at once. Stop the other, or use getOrCreate.")
            self.engine = Engine({"spark.pyspark.python": self.pythonExec, **self._settings})
            SparkContext._active_spark_context = self
        atexit.register(self.engine.stop)
        self.version, self.uiWebUrl = self.engine.version, self.engine.ui_url
        self.files_folder = self.engine.files
        SparkFiles._root = str(self.files_folder)
        self.hadoop_settings = SharedConfiguration(self._settings, self.sessions)
        self._jvm, self._jsc = jvm.Package(), jvm.java_context(self.hadoop_settings)
        for path in filter(None, self._settings.get("spark.files", "").split(",")):
            self.addFile(path)
        for path in filter(None, self._settings.get("spark.archives", "").split(",")):
            self.addArchive(path)
        submitted = self._settings.get("spark.submit.pyFiles", "") if self.engine.is_cluster else ""
        for path in [*filter(None, submitted.split(",")), *(pyFiles or ())]:
            self.addPyFile(path)

    @classmethod
    def getOrCreate(cls, conf: SparkConf | None = None) -> SparkContext:
        with SparkContext._lock:
            return SparkContext._active_spark_context or cls(conf=conf)

    @property
    def defaultParallelism(self) -> int:
        return int(self._settings.get("spark.default.parallelism") or self.engine.cores)

    @property
    def defaultMinPartitions(self) -> int:
        return min(self.defaultParallelism, 2)

    def stop(self) -> None:
        with SparkContext._lock:
            if SparkContext._active_spark_context is self:
                SparkContext._active_spark_context = None
        for session in list(self.sessions):
            session.close()
        if Accumulator._known:
            with contextlib.suppress(EngineError):
                Accumulator.take_reports(self.engine)
        self.engine.stop()
        atexit.unregister(self.engine.stop)

    def __enter__(self) -> SparkContext:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<SparkContext master={self.master} appName={self.appName}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("hadoop", "newAPIHadoop")) or name in ("show_profiles", "dump_profiles"):
            raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support SparkContext.{name}.")
        hint = " Firesteel has no JVM." if name.startswith("_j") else ""
        raise AttributeError(f"'SparkContext' object has no attribute '{name}'.{hint}")

    def __reduce__(self) -> Any:
        raise RuntimeError(
            "[CONTEXT_ONLY_VALID_ON_DRIVER] A function that runs in a worker cannot use the SparkContext."
        )

    def session(self) -> Any:
        """The session that RDDs run in."""
        return pyspark.sql.SparkSession.getActiveSession() or pyspark.sql.SparkSession.builder.getOrCreate()

    def session_settings(self) -> dict[str, str]:
        """What a new session needs, beyond the settings that the engine started with."""
        known = {
            FILES_SETTING: str(self.engine.engines_files),
            PATH_SETTING: os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        folder = self.getCheckpointDir()
        return known | ({_CHECKPOINT_SETTING: folder} if folder else {})

    def private_folder(self) -> str:
        """A new folder that goes when the engine stops."""
        return tempfile.mkdtemp(dir=self.files_folder.parent)

    def broadcast(self, value: Any) -> Broadcast:
        return Broadcast._of(value, self.engine)

    def accumulator(self, value: Any, accum_param: Any = None) -> Accumulator:
        if accum_param is None and not isinstance(value, int | float | complex):
            raise TypeError(f"There is no default accumulator param for a {type(value).__name__}.")
        return Accumulator(uuid.uuid4().int, value, accum_param or AddingAccumulatorParam(type(value)()), self.engine)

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
        self._settings[_CHECKPOINT_SETTING] = os.fspath(dirName)
        for session in list(self.sessions):
            session.conf.set(_CHECKPOINT_SETTING, self._settings[_CHECKPOINT_SETTING])

    def getCheckpointDir(self) -> str | None:
        return self._settings.get(_CHECKPOINT_SETTING)

    def setLocalProperty(self, key: str, value: str | None) -> None:
        jobs.local_properties().pop(key, None)
        jobs.local_properties().update({} if value is None else {key: value})

    def getLocalProperty(self, key: str) -> str | None:
        return jobs.local_properties().get(key)

    def setJobDescription(self, value: str | None) -> None:
        self.setLocalProperty(jobs.DESCRIPTION, value)

    def setJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> None:
        self.setLocalProperty(jobs.GROUP, groupId)
        self.setJobDescription(description)

    def statusTracker(self) -> jobs.StatusTracker:
        return self._tracker

    @classmethod
    def setSystemProperty(cls, key: str, value: str) -> None:
        """One that starts with `spark.` is a setting of the contexts that start later."""
        _system_properties[key] = value

    @classmethod
    def getSystemProperty(cls, key: str) -> str | None:
        submitted = {"SPARK_SUBMIT": "true"} if _SETTINGS_VARIABLE in os.environ else {}
        return {**submitted, **submitted_settings(), **_system_properties}.get(key)

    def setInterruptOnCancel(self, interruptOnCancel: bool) -> None:
        """A cancelled task's worker is always stopped."""

    def cancelJobGroup(self, groupId: str) -> None:
        for session in list(self.sessions):
            session.interruptTag(jobs.group_tag(groupId))

    def addJobTag(self, tag: str) -> None:
        self.session().addTag(tag)

    def removeJobTag(self, tag: str) -> None:
        self.session().removeTag(tag)

    def getJobTags(self) -> set[str]:
        return set(self.session().getTags())

    def clearJobTags(self) -> None:
        self.session().clearTags()

    def cancelJobsWithTag(self, tag: str) -> None:
        self.session().interruptTag(tag)

    def cancelAllJobs(self) -> None:
        for session in list(self.sessions):
            session.interruptAll()

    def addFile(self, path: str, recursive: bool = False) -> None:
        location, _, alias = path.removeprefix("file://").partition("#")
        source = Path(location).resolve(strict=True)
        link = self.files_folder / Path(alias or location).name
        if not link.is_symlink():
            link.symlink_to(source)
            share_file(self.engine, link.name)

    def addArchive(self, path: str) -> None:
        location, _, alias = path.removeprefix("file://").partition("#")
        shutil.unpack_archive(location, self.files_folder / Path(alias or location).name)
        share_file(self.engine, Path(alias or location).name)
        self._archives.append(Path(location).resolve().as_uri())

    @property
    def listFiles(self) -> list[str]:
        return [path.resolve().as_uri() for path in self.files_folder.iterdir() if path.is_symlink()]

    @property
    def listArchives(self) -> list[str]:
        return list(self._archives)

    def addPyFile(self, path: str) -> None:
        self.addFile(path)
        sys.path.insert(1, str(self.files_folder if path.endswith(".py") else self.files_folder / Path(path).name))


class SQLContext:
    """The way in that came before sessions. It is the active session, with a few older names."""

    def __init__(self, sparkContext: SparkContext, sparkSession: SparkSession | None = None) -> None:
        self.sparkSession = sparkSession or pyspark.sql.SparkSession.builder.getOrCreate()
        self.setConf, self.getConf = self.sparkSession.conf.set, self.sparkSession.conf.get

    @classmethod
    def getOrCreate(cls, sc: SparkContext) -> SQLContext:
        return cls(sc)

    def registerDataFrameAsTable(self, df: pyspark.sql.DataFrame, tableName: str) -> None:
        df.createOrReplaceTempView(tableName)

    def newSession(self) -> SQLContext:
        session: Any = self.sparkSession.newSession()
        return SQLContext(session.sparkContext, session)

    def registerFunction(self, name: str, f: Any, returnType: Any = None) -> Any:
        return self.sparkSession.udf.register(name, f, returnType)

    def dropTempTable(self, tableName: str) -> None:
        self.sparkSession.catalog.dropTempView(tableName)

    def tables(self, dbName: str | None = None) -> pyspark.sql.DataFrame:
        if dbName is None:
            return self.sparkSession.sql("SHOW TABLES")
        return self.sparkSession.sql("SHOW TABLES IN IDENTIFIER(:name)", {"name": dbName})

    def tableNames(self, dbName: str | None = None) -> list[str]:
        return [table.tableName for table in self.tables(dbName).collect()]

    def __getattr__(self, name: str) -> Any:
        of_catalog = name in ("cacheTable", "uncacheTable", "clearCache", "createExternalTable", "refreshTable")
        return getattr(self.sparkSession.catalog if of_catalog else self.sparkSession, name)
