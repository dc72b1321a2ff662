"""Runs the function of `foreachBatch`. A loop asks the engine for a batch, and tells it how the last one went.

In an embedded session the loop is a thread of the program, so the function sees the program's variables as it does in
classic Spark. For a remote client the server starts a process for it.
"""

from __future__ import annotations

import contextlib
import functools
import json
import pickle
import sys
import threading
import traceback
import uuid
from collections.abc import Callable
from typing import Any

from pyspark.sql.connect.session import SparkSession
from pyspark.sql.connect.streaming import query, readwriter

from firesteel import jobs, shared
from firesteel.channel import CallError
from firesteel.client import Client
from firesteel.engine import EngineError

# In place of a Python version, it says that the command is a token, and that the function stays with the client.
_IN_CLIENT = "client"


def _serve(session: Any, token: str, function: Callable[[Any, int], None]) -> None:
    client = session.client
    outcome: list[bytes] = []
    names = [name.encode() for name in (client._user_id or "", client._session_id, token)]
    SparkSession._active_session.session = session
    # Both mean that the session has ended.
    with contextlib.suppress(EngineError, CallError):
        while answers := list(client._channel.call(b"NextBatch", [*names, *outcome])):
            batch, frame_id = json.loads(answers[0])
            frame = session._create_remote_dataframe(frame_id)
            # The engine lets go of it when the batch ends.
            frame._plan._spark_session = None
            try:
                function(frame, batch)
                outcome = [b""]
            except BaseException:
                outcome = [traceback.format_exc().encode(errors="replace")]


def install() -> None:
    writer: Any = readwriter.DataStreamWriter
    send_function, start = writer.foreachBatch, writer._start_internal

    @functools.wraps(send_function)
    def keep_function(self: Any, func: Callable[[Any, int], None]) -> Any:
        if not isinstance(self._session.client, Client):
            return send_function(self, func)
        self._batch_function = func
        return self

    def start_and_serve(self: Any, *args: Any, **kwargs: Any) -> Any:
        function, token = getattr(self, "_batch_function", None), str(uuid.uuid4())
        if function is None:
            return start(self, *args, **kwargs)
        marker = self._write_proto.foreach_batch.python_function
        marker.command, marker.python_ver = token.encode(), _IN_CLIENT
        started = start(self, *args, **kwargs)
        threading.Thread(target=_serve, args=(self._session, token, function), name="foreachBatch", daemon=True).start()
        return started

    writer.foreachBatch, writer._start_internal = keep_function, start_and_serve
    # A listener that is never removed does not keep a classic program from ending.
    vars(query)["Thread"] = functools.partial(threading.Thread, daemon=True)


def serve_remote_client() -> None:
    """The input is a line of JSON, and then the pickled function."""
    given = json.loads(sys.stdin.buffer.readline())
    if given["version"] != "{}.{}".format(*sys.version_info):
        sys.exit(f"[PYTHON_VERSION_MISMATCH] The function of foreachBatch comes from Python {given['version']}.")
    session: Any = object.__new__(SparkSession)
    session._client = Client(given["socket"], jobs.StatusTracker(), given["session"])
    session._session_id = given["session"]
    session._client._user_id, session.release_session_on_close = given["user"], False
    SparkSession._set_default_and_active_session(session)
    shared.serve_files(given["files"], "")
    _serve(session, given["token"], pickle.load(sys.stdin.buffer))
