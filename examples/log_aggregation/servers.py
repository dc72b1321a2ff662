"""Throwaway servers on loopback: a stand-in for Kafka, and PostgreSQL. Each can be taken down and brought back."""

from __future__ import annotations

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from typing import Any

from firesteel.engine import binary


class Kafka:
    """librdkafka's mock cluster. It keeps about 5 MiB of each partition."""

    def __init__(self, brokers: int = 1) -> None:
        command = [binary(), "kafka-sandbox", "--brokers", str(brokers)]
        self._process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.brokers = self._answer()

    def _answer(self) -> str:
        return str(self._process.stdout.readline().strip())

    def ask(self, command: str) -> None:
        """The commands are `topic NAME PARTITIONS`, `down` and `up`."""
        print(command, file=self._process.stdin, flush=True)
        if self._answer() != "ok":
            raise RuntimeError(f"The Kafka sandbox refused `{command}`.")

    def close(self) -> None:
        self._process.communicate()


def _program(name: str) -> str:
    found = max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None) or shutil.which(name)
    if found is None:
        raise RuntimeError(f"PostgreSQL's `{name}` is not installed.")
    return found


class Postgres:
    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="postgres-", dir="/tmp")
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"jdbc:postgresql://127.0.0.1:{self.port}/postgres?user=postgres"
        if self._run("initdb", "--auth=trust", "--username=postgres", "--no-sync").wait():
            raise RuntimeError("initdb failed.")
        self.start()

    def _run(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = [_program(program), "-D", self._folder, *arguments]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, user=self._user, cwd=self._folder, stdout=quiet, stderr=quiet)

    def start(self) -> None:
        self._process = self._run(
            "postgres", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "--track_commit_timestamp=on"
        )
        while subprocess.run([_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]).returncode:
            if self._process.poll() is not None:
                raise RuntimeError("PostgreSQL did not start.")
            time.sleep(0.05)

    def crash(self) -> None:
        """It stops at once, and recovers from its log at the next start."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self._folder)
