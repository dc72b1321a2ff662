"""A stand-in for a gRPC channel that talks to the engine over its private socket.

Analyzing every DataFrame as it is made takes a call each, and gRPC's own cost would be most of that call. The
framing is described in the engine's `transport/socket.rs`.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import grpc
from google.rpc import status_pb2

from firesteel.engine import EngineError

_NUMBER = struct.Struct("<I")
_HEADER = struct.Struct("<BI")
_RESPONSE, _END, _FAILURE = range(3)


class CallError(grpc.RpcError):  # type: ignore[misc]
    """A failed call, with what the client reads from a real one."""

    def __init__(self, encoded: bytes) -> None:
        self._encoded = encoded
        self._status = status_pb2.Status.FromString(encoded)
        super().__init__(self._status.message)

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.INTERNAL

    def details(self) -> str:
        return str(self._status.message)

    def trailing_metadata(self) -> list[tuple[str, bytes]]:
        return [("grpc-status-details-bin", self._encoded)]


class _Connection:
    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)
        self._reader = self._socket.makefile("rb")
        self._socket.connect(path)

    def send(self, parts: list[bytes]) -> None:
        pieces = [_NUMBER.pack(len(parts))]
        for part in parts:
            pieces += (_NUMBER.pack(len(part)), part)
        self._socket.sendall(b"".join(pieces))

    def receive(self) -> tuple[int, bytes]:
        tag, length = _HEADER.unpack(self._reader.read(_HEADER.size))
        return tag, self._reader.read(length)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


class Channel:
    """Safe among threads: each call takes a connection for itself."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[_Connection] = []

    def call(self, method: bytes, parts: Iterable[bytes]) -> Iterator[bytes]:
        """The call's responses. Leaving before the last one closes the connection, which cancels the work."""
        connection, tag = None, _RESPONSE
        request = [method, *parts]
        try:
            connection = self._take()
            connection.send(request)
            while True:
                tag, body = connection.receive()
                if tag != _RESPONSE:
                    break
                yield body
        except (ConnectionError, FileNotFoundError, struct.error) as cause:
            raise EngineError(
                "[SESSION_LOST] The session is lost. The engine has stopped, or was killed for lack of memory, or the "
                "cluster's driver has restarted."
            ) from cause
        finally:
            if connection and tag == _RESPONSE:
                connection.close()
            elif connection:
                self._idle.append(connection)
        if tag == _FAILURE:
            raise CallError(body)

    def _take(self) -> _Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return _Connection(self._path)

    def stream_stream(
        self, path: str, request_serializer: Callable[[Any], bytes], response_deserializer: Callable[[bytes], Any]
    ) -> Callable[[Iterable[Any]], Iterator[Any]]:
        method = path.rpartition("/")[2].encode()
        return lambda requests: map(response_deserializer, self.call(method, map(request_serializer, requests)))

    def stream_unary(self, path: str, **codec: Any) -> Callable[..., Any]:
        call = self.stream_stream(path, codec["request_serializer"], codec["response_deserializer"])
        return lambda requests, **_: [*call(requests)].pop()

    def unary_stream(self, path: str, **codec: Any) -> Callable[..., Iterator[Any]]:
        call = self.stream_stream(path, codec["request_serializer"], codec["response_deserializer"])
        return lambda request, **_: call([request])

    def unary_unary(self, path: str, **codec: Any) -> Callable[..., Any]:
        call = self.stream_unary(path, **codec)
        return lambda request, **_: call([request])

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
