"""A real cluster on this machine, for tests and proofs: a driver and executors, each a process of its own.

With `Hosts`, each process also has a network namespace of its own, which needs root and iproute2.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from firesteel.engine import binary


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not hold within {seconds} s")
        time.sleep(0.02)


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)


class Hosts:
    """Namespaces on one bridge, which this process reaches too. Host 0 is the driver's."""

    def __init__(self, count: int, megabits: int | None = None) -> None:
        self.name, self.count = f"fs{os.getpid()}", count
        # From the range that RFC 2544 sets aside for benchmarks.
        self.network = f"198.18.{os.getpid() % 250}"
        _run(f"ip link add {self.name} up type bridge")
        _run(f"ip address add {self.network}.254/24 dev {self.name}")
        for host in range(count):
            space = self.space(host)
            _run(f"ip netns add {space}")
            _run(f"ip link add {space} up master {self.name} type veth peer name wire netns {space}")
            for step in (f"address add {self.address(host)}/24 dev wire", "link set wire up", "link set lo up"):
                _run(f"ip -n {space} {step}")
            for end in (f"qdisc add dev {space}", f"-n {space} qdisc add dev wire") if megabits else ():
                _run(f"tc {end} root tbf rate {megabits}mbit burst 512kb latency 50ms")

    def space(self, host: int) -> str:
        return f"{self.name}-{host}"

    def address(self, host: int) -> str:
        return f"{self.network}.{host + 1}"

    def connect(self, host: int, is_connected: bool) -> None:
        """Packets to and from a host that is cut off vanish, and nobody is told."""
        _run(f"ip link set {self.space(host)} " + (f"master {self.name}" if is_connected else "nomaster"))

    def bytes_sent(self, host: int) -> int:
        return int(Path(f"/sys/class/net/{self.space(host)}/statistics/rx_bytes").read_text())

    def close(self) -> None:
        for host in range(self.count):
            _run(f"ip link delete {self.space(host)}")
            _run(f"ip netns delete {self.space(host)}")
        _run(f"ip link delete {self.name}")


@dataclass
class Cluster:
    folder: Path
    flags: Sequence[str] = ()
    memory: str = "1g"
    hosts: Hosts | None = None
    secret: str = field(default_factory=lambda: secrets.token_hex(16))
    master: str = ""
    executors: dict[int, subprocess.Popen[str]] = field(default_factory=dict)

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, "FIRESTEEL_CLUSTER_SECRET": self.secret, "TMPDIR": str(self.folder)}

    def _start(self, host: int, *arguments: str) -> subprocess.Popen[str]:
        inside = ["ip", "netns", "exec", self.hosts.space(host)] if self.hosts else []
        with open(self.folder / "log", "a") as log:
            command = [*inside, binary(), *arguments]
            return subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def start_driver(self) -> None:
        """On the port that it had before, if it ran before."""
        host, port = self.hosts.address(0) if self.hosts else "127.0.0.1", self.master.rpartition(":")[2] or "0"
        flags = ["--cluster", "--host", host, "--cluster-port", port, "--port", "0", *self.flags]
        self.driver = self._start(0, "server", *flags)
        assert self.driver.stdout
        self.connect_url, self.master = (self.driver.stdout.readline().split()[-1] for _ in range(2))

    def start_executor(self, host: int) -> None:
        flags = ["--master", self.master, "--cores", "1", "--memory", self.memory]
        self.executors[host] = self._start(host, "executor", *flags)

    def end_executor(self, host: int, how: signal.Signals = signal.SIGKILL) -> None:
        with self.executors.pop(host) as process:
            process.send_signal(how)

    def close(self) -> None:
        for process in (self.driver, *self.executors.values()):
            with process:
                process.kill()


@contextlib.contextmanager
def running(cluster: Cluster, executors: int) -> Iterator[Cluster]:
    """The executors may not have joined yet."""
    cluster.start_driver()
    with contextlib.closing(cluster):
        for host in range(1, executors + 1):
            cluster.start_executor(host)
        yield cluster
