"""A session on the embedded engine."""

from __future__ import annotations

import sys
from collections import deque
from typing import TYPE_CHECKING, Any

from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.session import SparkSession as ConnectSession
from pyspark.sql.session import SparkSession as ClassicSession
from pyspark.sql.types import StructType, _make_type_verifier

from firesteel import data_sources, frames, functions, jvm, literals, to_pandas
from firesteel.client import Client
from firesteel.rdd import RDD, bridge
from firesteel.streaming import batch_function, listeners

if TYPE_CHECKING:
    from firesteel.context import SparkContext

# The client encodes an expression by recursion, a few frames to a level, and the engine takes 1,000 levels.
_RECURSION_LIMIT = 5000


class SparkSession(ConnectSession, ClassicSession):  # type: ignore[misc]
    """Works as a Connect session, and is an instance of the classic class too."""

    def __new__(cls, *args: Any, **kwargs: Any) -> SparkSession:
        return object.__new__(cls)

    def __init__(self, context: SparkContext, *args: Any, session_id: str | None = None, **kwargs: Any) -> None:
        # `SparkSession(sc)` gives an existing session, which Python then initializes again.
        if "_client" in vars(self):
            return
        self._context = context
        self._client = Client(context.engine.socket, context.statusTracker(), session_id)
        self._session_id = self._client._session_id
        self.release_session_on_close = False
        self._data_sources = data_sources.Registration()
        context.sessions.add(self)
        for key, value in {**context.session_settings(), **context.hadoop_settings.changed}.items():
            self.conf.set(key, value)

    def createDataFrame(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, RDD):
            return self._frame_of_rdd(data, *args, **kwargs)
        try:
            return ConnectSession.createDataFrame(self, data, *args, **kwargs)
        except (ValueError, TypeError):
            is_pandas = "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)
            if not is_pandas or self.conf.get("spark.sql.execution.arrow.pyspark.fallback.enabled") != "true":
                raise
            return self._frame_of_records(data, *args, **kwargs)

    def _frame_of_records(self, data: Any, schema: Any = None, *_: Any, **__: Any) -> Any:
        """Classic PySpark takes a pandas frame row by row if Arrow cannot hold it."""
        schema = self._parse_ddl(schema) if isinstance(schema, str) else schema or list(map(str, data.columns))
        records = self._convert_from_pandas(data, schema, str(self.conf.get("spark.sql.session.timeZone")), False)
        if isinstance(schema, StructType):
            deque(map(_make_type_verifier(schema), records), 0)
        return ConnectSession.createDataFrame(self, records, schema)

    def _frame_of_rdd(self, data: RDD, schema: Any = None, samplingRatio: Any = None, verifySchema: bool = True) -> Any:
        return DataFrame(data.toDF(schema, samplingRatio)._plan, self)

    @property
    def dataSource(self) -> Any:
        return self._data_sources

    @property
    def _jvm(self) -> Any:
        return self._context._jvm

    @property
    def _jsc(self) -> Any:
        return self._context._jsc

    @property
    def _jsparkSession(self) -> Any:
        return jvm.java_session(self)

    def _inferSchema(self, rdd: Any, samplingRatio: Any = None, names: Any = None) -> Any:
        return rdd.toDF(names, samplingRatio).schema

    @property
    def sparkContext(self) -> SparkContext:
        return self._context

    _sc = sparkContext

    def newSession(self) -> SparkSession:
        return SparkSession(self._context)

    def cloneSession(self, new_session_id: str | None = None) -> SparkSession:
        return SparkSession(self._context, session_id=self._client.clone(new_session_id)._session_id)

    def activate(self) -> None:
        ConnectSession._active_session.session = self
        ConnectSession._set_default_and_active_session(self)

    def stop(self) -> None:
        """Stop the context, and with it every session."""
        self._context.stop()

    def close(self) -> None:
        ConnectSession.stop(self)

    def _repr_html_(self) -> str:
        return f"<p><b>SparkSession</b> on Firesteel, as Spark {self.version}</p>"

    def __reduce__(self) -> Any:
        """Refuses, as its context does. A copy in a worker could reach no engine."""
        return self._context.__reduce__()

    def __del__(self) -> None:
        """A DataFrame can outlive its session's last use, so the engine keeps sessions until it stops."""


def _lift_depth_limits() -> None:
    """Protobuf stops at 100 levels, which a sum of 50 columns reaches."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    for backend in filter(None, map(sys.modules.get, ["google._upb._message", "google.protobuf.pyext._message"])):
        backend.SetAllowOversizeProtos(True)


def _share_the_active_session_among_threads() -> None:
    """A JVM thread inherits its parent's active session, and libraries count on finding one."""
    own = ConnectSession.getActiveSession

    def inherited(cls: type) -> ConnectSession | None:
        return own() or ConnectSession._default_session

    ConnectSession.getActiveSession = classmethod(inherited)  # type: ignore[method-assign, assignment]


def _give_frames_their_classic_members() -> None:
    frame: Any = DataFrame
    frame._jdf = property(jvm.java_frame)
    frame._sc = property(lambda self: self.sparkSession.sparkContext)
    frame.sql_ctx = property(lambda self: sys.modules["pyspark.sql"].SQLContext(self._sc, self.sparkSession))


frames.install()
batch_function.install()
listeners.install()
functions.install()
bridge.install()
data_sources.install()
literals.install()
to_pandas.install()
_give_frames_their_classic_members()
_share_the_active_session_among_threads()
_lift_depth_limits()
