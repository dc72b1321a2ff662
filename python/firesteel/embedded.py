"""A session on the embedded engine. Importing this module imports the Connect client."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

# Without pinned threads the client does not wrap each Column method to capture its caller's stack.
os.environ.setdefault("PYSPARK_PIN_THREAD", "false")

from pyspark.sql.connect.session import SparkSession as ConnectSession
from pyspark.sql.session import SparkSession as ClassicSession

from firesteel import frames
from firesteel.client import Client

if TYPE_CHECKING:
    from firesteel.context import SparkContext

# The client encodes an expression by recursion, a few frames to a level, and the engine takes 1,000 levels.
_RECURSION_LIMIT = 5000


class Session(ConnectSession, ClassicSession):  # type: ignore[misc]
    """Works as a Connect session, and is an instance of the classic class too."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Session:
        return object.__new__(cls)

    def __init__(self, context: SparkContext, *args: Any, session_id: str | None = None, **kwargs: Any) -> None:
        # `SparkSession(sc)` gives an existing session, which Python then initializes again.
        if "_client" in vars(self):
            return
        self._context = context
        self._client = Client(context.engine.socket, session_id)
        self._session_id = self._client._session_id
        self.release_session_on_close = False
        context.sessions.add(self)

    @property
    def sparkContext(self) -> SparkContext:  # type: ignore[override]
        return self._context

    _sc = sparkContext  # type: ignore[assignment]

    def newSession(self) -> Session:
        return Session(self._context)

    def cloneSession(self, new_session_id: str | None = None) -> Session:
        return Session(self._context, session_id=self._client.clone(new_session_id)._session_id)

    def stop(self) -> None:
        """Stop the context, and with it every session."""
        self._context.stop()

    def close(self) -> None:
        ConnectSession.stop(self)

    def _repr_html_(self) -> str:
        return f"<p><b>SparkSession</b> on Firesteel, as Spark {self.version}</p>"

    def __del__(self) -> None:
        """A DataFrame can outlive its session's last use, so the engine keeps sessions until it stops."""


frames.install()
sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
