"""The stock Connect client, joined to an embedded engine and spared the calls that it need not make."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pyspark.sql.connect import client as connect

from firesteel import jobs
from firesteel.channel import Channel
from firesteel.context import SparkContext

# The plan ids of DataFrames that Python has collected. The engine hears of them with the next new DataFrame.
unused_plans: list[int] = []

# Spares a result from `spark.driver.maxResultSize`.
_STREAMED_TAG = "firesteel.streamed"
_POOL_TAG = "firesteel.pool."
_PROGRESS_TAG = "firesteel.progress"

_ChannelBuilder: Any = getattr(connect, "DefaultChannelBuilder", connect.ChannelBuilder)


class _Address(_ChannelBuilder):  # type: ignore[misc]
    def __init__(self, socket: str, session_id: str | None) -> None:
        super().__init__("sc://localhost:1" + (f"/;session_id={session_id}" if session_id else ""))
        self._socket = socket

    def toChannel(self) -> Channel:
        return Channel(self._socket)

    def metadata(self) -> list[tuple[str, str]]:
        return []

    @property
    def userAgent(self) -> str:
        return "firesteel"


class Client(connect.SparkConnectClient):
    """Only this client can change its session's settings, so it keeps what it has read until it does."""

    def __init__(self, socket: str, tracker: jobs.StatusTracker, session_id: str | None = None) -> None:
        super().__init__(_Address(socket, session_id), use_reattachable_execute=False)
        run = self._stub.ExecutePlan

        def run_as_job(request: Any, **options: Any) -> Iterator[Any]:
            if (group := jobs.local_properties().get(jobs.GROUP)) is not None:
                request.tags.append(jobs.group_tag(group))
            if (description := jobs.local_properties().get(jobs.DESCRIPTION)) is not None:
                request.tags.append("description-" + description.encode().hex())
            if getattr(self, "_progress_handlers", None):
                request.tags.append(_PROGRESS_TAG)
            return tracker.track(run(request, **options))

        self._stub.ExecutePlan = run_as_job
        self._settings: dict[bytes, Any] = {}
        self._plan_compression_threshold, self._plan_compression_algorithm = -1, "NONE"

    def config(self, operation: Any) -> Any:
        if operation.WhichOneof("op_type") in ("set", "unset"):
            try:
                return super().config(operation)
            finally:
                self._settings = {}
        known, key = self._settings, operation.SerializeToString()
        if key not in known:
            known[key] = super().config(operation)
        return known[key]

    def _execute_plan_request_with_metadata(self, *args: Any, **kwargs: Any) -> Any:
        request = super()._execute_plan_request_with_metadata(*args, **kwargs)
        context = SparkContext._active_spark_context
        if pool := context and context.getLocalProperty("spark.scheduler.pool"):
            request.tags.append(_POOL_TAG + pool)
        return request

    def execute_command(self, command: Any, *args: Any, **kwargs: Any) -> Any:
        if not command.HasField("sql_command"):
            return super().execute_command(command, *args, **kwargs)
        if hasattr(command.sql_command, "input"):
            # The statement runs when its DataFrame is retained, which is the caller's next step.
            return None, {"sql_command_result": command.sql_command.input}, None
        self._settings = {}
        return super().execute_command(command, *args, **kwargs)

    def to_table_as_iterator(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        tables = super().to_table_as_iterator(*args, **kwargs)
        self.add_tag(_STREAMED_TAG)
        try:
            first = list(islice(tables, 1))
        finally:
            self.remove_tag(_STREAMED_TAG)
        yield from first
        yield from tables

    def retain(self, relation: Any) -> None:
        """Have the engine analyze a relation and keep it under its plan id."""
        unused = array("q", unused_plans)
        del unused_plans[: len(unused)]
        names = (self._user_id or "").encode(), self._session_id.encode()
        try:
            if self.is_closed:
                self._stub  # noqa: B018 (raises the client's own error)
            for _ in self._channel.call(b"Retain", (*names, relation.SerializeToString(), unused.tobytes())):
                pass
        except Exception as error:
            self._handle_error(error)
        finally:
            if relation.HasField("sql"):
                self._settings = {}

    def _cleanup_ml_cache(self) -> None:
        """The engine ends with this process, and its caches with it."""
