"""Runs PySpark programs on Firesteel.

Nothing here imports PySpark until it is needed, since the opt-in switch loads this package at interpreter start.
"""

from __future__ import annotations

import sys

from firesteel.import_hook import after_import, stand_in

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Mapping

    from pyspark.sql import SparkSession

__all__ = ["enable", "is_enabled", "session"]
__version__ = "0.1.0"

_enabled = False


def enable() -> None:
    """Make `SparkSession.builder` and `SparkContext` start Firesteel in this process."""
    global _enabled
    if _enabled:
        return
    _enabled = True
    after_import("findspark", _disarm_findspark)
    stand_in("delta", "firesteel.delta", ("tables", "pip_utils"))
    if "pyspark" in sys.modules:
        _adapt_pyspark()
    else:
        after_import("pyspark", _adapt_pyspark)


def is_enabled() -> bool:
    """Whether the ordinary builder starts Firesteel."""
    return _enabled


def session(settings: Mapping[str, str | int | float | bool] | None = None) -> SparkSession:
    """The active session, or a new one on an engine that lives as long as this process."""
    enable()
    from pyspark.sql import SparkSession

    return SparkSession.builder.config(map=dict(settings or {})).getOrCreate()


def _adapt_pyspark() -> None:
    from firesteel import classic

    classic.install()


def _disarm_findspark() -> None:
    """It looks for a Spark to put on the path, and fails where there is none."""
    vars(sys.modules["findspark"])["init"] = lambda *args, **kwargs: None
