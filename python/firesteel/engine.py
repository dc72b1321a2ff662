"""The engine's process, which is this program's child and ends with it however it ends."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path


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
        if "error" in greeting:
            self.stop()
            raise EngineError(greeting["error"])
        self.socket: str = greeting["socket"]
        self.cores: int = greeting["cores"]
        self.version: str = greeting["version"]

    def stop(self) -> None:
        if os.getpid() == self._owner and self._process.returncode is None:
            # A forked child may hold the pipe open, so closing it is not enough.
            with contextlib.suppress(BrokenPipeError):
                self._process.communicate("\n")
