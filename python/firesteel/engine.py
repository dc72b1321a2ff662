"""The engine's process, which is this program's child and ends with it however it ends."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from firesteel.channel import Channel

_PART_BYTES = 16 << 20


class EngineError(RuntimeError):
    """The engine could not start, or has gone."""


def binary() -> str:
    """The launcher that started this program, or else the one installed with this package."""
    folders = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    found = os.environ.get("FIRESTEEL_BINARY") or shutil.which("firesteel", path=os.pathsep.join(folders))
    if found is None:
        raise EngineError("The `firesteel` program is not on the PATH. Set FIRESTEEL_BINARY to it.")
    return found


class Engine:
    """The engine reads its settings from its input, answers with its socket, and exits when that input ends."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        # In a session of its own, a Ctrl-C meant for one query does not reach it.
        self._process = subprocess.Popen(
            [binary(), "embedded"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self._owner = os.getpid()
        assert self._process.stdin and self._process.stdout
        print(json.dumps(dict(settings)), file=self._process.stdin, flush=True)
        greeting = json.loads(self._process.stdout.readline() or '{"error": "The engine exited as it started."}')
        self._printer = threading.Thread(target=_print_all, args=(self._process.stdout,), daemon=True)
        self._printer.start()
        if "error" in greeting:
            self.stop()
            raise EngineError(greeting["error"])
        self.socket: str = greeting["socket"]
        self.version: str = greeting["version"]
        self.ui_url: str | None = greeting["ui"]
        # Where executors can reach this machine.
        self.host: str = greeting.get("host") or "127.0.0.1"
        self._cores: int = greeting["cores"]
        self.is_cluster = re.match(r"local(\[|$)", settings.get("spark.master", "local")) is None
        # The files that the program adds, and where the engine has them, which may be on another machine.
        self.files = Path(self.socket).with_name("files")
        self.engines_files = Path(greeting["files"])

    @functools.cached_property
    def _channel(self) -> Channel:
        # It imports gRPC, which a program that never needs this should not wait for.
        from firesteel.channel import Channel

        return Channel(self.socket)

    def _call(self, method: bytes, *parts: bytes) -> list[bytes]:
        return list(self._channel.call(method, parts))

    @property
    def cores(self) -> int:
        return int(self._call(b"Cores")[0]) if self.is_cluster else self._cores

    def reports(self) -> list[bytes]:
        """What tasks have added to accumulators since the last call."""
        return self._call(b"Reports") if self._process.returncode is None else []

    def put_file(self, name: str) -> None:
        if self.engines_files != self.files:
            with open(self.files / name, "rb") as file:
                self._call(b"PutFile", os.fsencode(name), *iter(lambda: file.read(_PART_BYTES), b""))

    def touch_file(self, name: str) -> None:
        if self.is_cluster and (self.files / name).exists():
            self._call(b"TouchFile", os.fsencode(name))

    def remove_file(self, name: str) -> None:
        self._call(b"RemoveFile", os.fsencode(name))
        (self.files / name).unlink(missing_ok=True)

    def stop(self) -> None:
        if os.getpid() == self._owner and self._process.returncode is None:
            # A forked child may hold the pipe open, so closing it is not enough.
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
                pipe.write("\n")
            self._process.wait()
            self._printer.join()


def _print_all(lines: IO[str]) -> None:
    """What the engine prints after its greeting, such as a console sink's batches, is this program's output."""
    with lines:
        for line in lines:
            with contextlib.suppress(OSError, ValueError):
                print(line, end="", file=sys.__stdout__, flush=True)
