"""Stand-ins for the few JVM classes that scripts commonly reach through `_jvm`, `_jsc`, `_jdf` and their kin."""

from __future__ import annotations

import logging
from functools import partial
from types import SimpleNamespace
from typing import Any

from firesteel.hadoop import Configuration, FileSystem, Path

_LEVELS = {"TRACE": 5, "DEBUG": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "FATAL": 50, "OFF": 100, "ALL": 1}


class Logger:
    """log4j's logger, over Python's."""

    def __init__(self, name: object = "") -> None:
        self._logger = logging.getLogger(str(name))

    def setLevel(self, level: int) -> None:
        self._logger.setLevel(level)

    def __getattr__(self, name: str) -> Any:
        if name.upper() not in _LEVELS:
            raise AttributeError(name)
        return lambda message, *_: self._logger.log(_LEVELS[name.upper()], "%s", message)


def _metrics(kind: str, held: object) -> Any:
    from firesteel.matrices.gateway import metrics_of

    return metrics_of(kind, held)


_LOGGERS = SimpleNamespace(getLogger=Logger, getRootLogger=Logger)
_CLASSES = {
    "org.apache.hadoop.conf.Configuration": Configuration,
    "org.apache.hadoop.fs.FileSystem": FileSystem,
    "org.apache.hadoop.fs.Path": Path,
    "java.net.URI": Path,
    **{
        f"org.apache.{log4j}.{name}": _LOGGERS
        for log4j in ("log4j", "logging.log4j")
        for name in ("Logger", "LogManager")
    },
    **{
        f"org.apache.spark.mllib.evaluation.{kind}Metrics": partial(_metrics, f"{kind}Metrics")
        for kind in ("BinaryClassification", "Regression", "Multiclass", "Multilabel")
    },
    **{f"org.apache.{log4j}.Level": SimpleNamespace(**_LEVELS) for log4j in ("log4j", "logging.log4j")},
}


class Package:
    """A dotted name in the JVM. Any class but those above is refused by name."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, part: str) -> Any:
        name = f"{self._name}.{part}".lstrip(".")
        if part.startswith("_"):
            raise AttributeError(name)
        if part[0].isupper() and name not in _CLASSES:
            raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support {name}, as it has no JVM.")
        return _CLASSES.get(name) or Package(name)


class StandIn:
    """Has the members that it is given, and refuses any other by name."""

    def __init__(self, title: str, **members: Any) -> None:
        vars(self).update(members, _title=title)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotImplementedError(
            f"[UNSUPPORTED_FEATURE] Firesteel does not support {self._title}.{name}, as it has no JVM."
        )


def java_context(configuration: Configuration) -> StandIn:
    return StandIn("_jsc", hadoopConfiguration=lambda: configuration)


def java_session(session: Any) -> StandIn:
    catalog = StandIn(
        "_jsparkSession.catalog()",
        tableExists=lambda *name: session.catalog.tableExists(*reversed(name)),
        databaseExists=session.catalog.databaseExists,
    )
    return StandIn("_jsparkSession", catalog=lambda: catalog)


def java_frame(frame: Any) -> StandIn:
    schema = StandIn(
        "_jdf.schema()", treeString=frame.schema.treeString, json=frame.schema.json, toDDL=frame.schema.toDDL
    )
    plans = StandIn(
        "_jdf.queryExecution()", toString=partial(frame._explain_string, True), simpleString=frame._explain_string
    )
    return StandIn(
        "_jdf", frame=frame, showString=frame._show_string, schema=lambda: schema, queryExecution=lambda: plans
    )
