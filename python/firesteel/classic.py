"""Points classic PySpark's ways in at Firesteel: the builder, `SparkSession(sc)`, `SparkContext` and `SparkConf`.

Classes are changed in place where other libraries check for them, and supplied where `pyspark-client` lacks them.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import pyspark.sql.context
from pyspark.conf import SparkConf
from pyspark.sql.session import SparkSession

from firesteel import jobs
from firesteel.context import SparkContext, SQLContext, submitted_settings
from firesteel.learning import adapt_learning
from firesteel.matrices import supply_matrices
from firesteel.quick_import import import_client
from firesteel.rdd import RDD, BoundedFloat, Partitioner, RDDBarrier, portable_hash
from firesteel.shared import Broadcast, SparkFiles
from firesteel.streaming import supply_dstreams


def install() -> None:
    # These make `pyspark.sql.functions` build Connect's columns, and `df.missing` raise at once.
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    os.environ["PYSPARK_VALIDATE_COLUMN_NAME_LEGACY"] = "1"
    _supply("context", SparkContext)
    _supply("files", SparkFiles)
    _supply("broadcast", Broadcast)
    _supply("rdd", RDD, RDDBarrier, BoundedFloat, Partitioner, portable_hash)
    _supply("status", jobs.StatusTracker, jobs.SparkJobInfo, jobs.SparkStageInfo)
    for holder in (pyspark, pyspark.sql, pyspark.sql.context):
        vars(holder).update(SQLContext=SQLContext, HiveContext=SQLContext)
    builder: Any = SparkSession.Builder
    builder.getOrCreate = _unless_remote(builder.getOrCreate, _get_or_create)
    builder.create = _unless_remote(getattr(builder, "create", builder.getOrCreate), _create)
    SparkSession.__new__ = staticmethod(lambda *args, **kwargs: _get_or_create({}))  # type: ignore[method-assign]
    _load_submitted_settings_into_confs()
    _give_threads_the_session()
    _supply_py4j_errors()
    supply_dstreams()
    adapt_learning()
    supply_matrices()


def _supply(module_name: str, *supplied: Any) -> None:
    module = sys.modules.setdefault(f"pyspark.{module_name}", ModuleType(f"pyspark.{module_name}"))
    setattr(pyspark, module_name, module)
    for holder in (module, pyspark):
        vars(holder).update({thing.__name__: thing for thing in supplied})


def _unless_remote(original: Callable[[Any], Any], embedded: Callable[[dict[str, str]], Any]) -> Callable[[Any], Any]:
    """A builder that names a server still goes to that server."""

    def build(builder: Any) -> Any:
        options = {key: str(value) for key, value in builder._options.items() if value is not None}
        remote = options.get("spark.remote", os.environ.get("SPARK_REMOTE", ""))
        if remote.startswith("sc://"):
            return original(builder)
        if options.pop("spark.remote", None):
            options["spark.master"] = remote
        return embedded(options)

    return build


def _session_class() -> Any:
    import_client()
    from firesteel import spark_session

    return spark_session.SparkSession


def _get_or_create(options: dict[str, str]) -> Any:
    with SparkContext._lock:
        kind = _session_class()
        known = (kind.getActiveSession(), kind._default_session)
        session = next((it for it in known if isinstance(it, kind) and not it.is_stopped), None)
        return _configure(session, options) if session else _create(options)


def _create(options: dict[str, str]) -> Any:
    session = _session_class()(SparkContext.getOrCreate(SparkConf().setAll(list(options.items()))))
    session.activate()
    return _configure(session, options)


def _configure(session: Any, options: dict[str, str]) -> Any:
    for key, value in options.items():
        session.conf.set(key, value)
    return session


def _load_submitted_settings_into_confs() -> None:
    make = SparkConf.__init__

    def make_with_defaults(self: SparkConf, loadDefaults: bool = True, *args: Any, **kwargs: Any) -> None:
        make(self, loadDefaults, *args, **kwargs)
        if loadDefaults:
            self.setAll(list(submitted_settings().items()))

    SparkConf.__init__ = make_with_defaults  # type: ignore[method-assign]


def _give_threads_the_session() -> None:
    """Under Connect an `InheritableThread` must be told its session, and classic programs tell it none."""
    make, start = pyspark.InheritableThread.__init__, pyspark.InheritableThread.start
    with_tags: Any = pyspark.inheritable_thread_target

    def make_with_session(self: Any, target: Any, *args: Any, session: Any = None, **kwargs: Any) -> None:
        make(self, target, *args, session=session or SparkContext.getOrCreate().session(), **kwargs)

    def start_with_properties(self: Any) -> None:
        self._target = jobs.inheriting(self._target)
        start(self)

    def inheritable_thread_target(f: Any) -> Any:
        if not isinstance(f, SparkSession):
            return inheritable_thread_target(SparkContext.getOrCreate().session())(f)
        if not hasattr(f, "_context"):
            return with_tags(f)
        return lambda target: jobs.inheriting(with_tags(f)(target))

    pyspark.InheritableThread.__init__ = make_with_session  # type: ignore[method-assign]
    pyspark.InheritableThread.start = start_with_properties  # type: ignore[method-assign]
    pyspark.inheritable_thread_target = pyspark.util.inheritable_thread_target = inheritable_thread_target


def _supply_py4j_errors() -> None:
    """Scripts import these to catch them, and `pyspark-client` brings no py4j."""
    if importlib.util.find_spec("py4j") is None:
        protocol = ModuleType("py4j.protocol")
        vars(protocol).update(
            {name: type(name, (Exception,), {}) for name in ("Py4JError", "Py4JJavaError", "Py4JNetworkError")}
        )
        package, gateway = ModuleType("py4j"), ModuleType("py4j.java_gateway")
        vars(package).update(protocol=protocol, java_gateway=gateway)
        sys.modules.update({"py4j": package, "py4j.protocol": protocol, "py4j.java_gateway": gateway})
        # `graphframes.lib` imports these two for its JVM half, which never runs.
        vars(gateway).update(JavaObject=type("JavaObject", (), {}))
        vars(importlib.import_module("pyspark.sql.column")).setdefault("_to_seq", None)
