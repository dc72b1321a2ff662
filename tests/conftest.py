"""The tests drive the built program through the real PySpark client."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from services import hdfs, mariadb, metastore, postgres, s3  # noqa: F401

import firesteel
from firesteel.engine import binary

ROOT = Path(__file__).parents[1]

# Taken before any test enables Firesteel in this process, which sets variables of its own.
PLAIN_ENVIRONMENT = {**os.environ, "PYSPARK_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "python")}
PLAIN_ENVIRONMENT["FIRESTEEL_BINARY"] = binary()

# A shell's background job ignores SIGINT, and so would every program that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run every engine as a local cluster")
    parser.addoption("--install", action="store_true", help="also run the tests that install a wheel or a client")


@pytest.fixture(scope="session", autouse=True)
def mode(request, tmp_path_factory):
    """The settings of this run's engines. On a cluster, even the smallest query goes to the executors."""
    if not request.config.getoption("--cluster"):
        return {"spark.master": "local[2]"}
    settings = {"spark.master": "local-cluster[2,1,1024]", "spark.firesteel.cluster.driverRows": 0}
    PLAIN_ENVIRONMENT["SPARK_CONF_DIR"] = str(folder := tmp_path_factory.mktemp("conf"))
    (folder / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    return settings


@pytest.fixture(scope="session")
def engine(mode, tmp_path_factory):
    session = firesteel.session({**mode, "spark.sql.warehouse.dir": tmp_path_factory.mktemp("w")})
    yield session
    session.stop()


@pytest.fixture
def spark(engine):
    return engine.newSession()


@dataclass
class Shell:
    """Runs programs in an empty folder, with an empty folder for their temporary files."""

    folder: Path
    temporary: Path

    def start(self, *command, **environment):
        command = [binary() if word == "firesteel" else str(word) for word in command]
        environment = {**PLAIN_ENVIRONMENT, "TMPDIR": str(self.temporary), **environment}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **pipes)

    def run(self, *command, expect=0, timeout=120, **environment):
        """The output of a program that succeeds, or the error output of one that fails as expected."""
        with self.start(*command, **environment) as process:
            try:
                output, errors = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert process.returncode == expect, output + errors
        return errors if expect else output

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        return name

    def submit(self, source, *flags, **options):
        return self.run("firesteel", "submit", *flags, self.write("job.py", source), **options)


@pytest.fixture
def shell(tmp_path, tmp_path_factory):
    return Shell(tmp_path, tmp_path_factory.mktemp("t"))


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    sessions: list = field(default_factory=list)

    @property
    def address(self):
        return re.search(r"localhost:\d+", self.url)[0]

    def connect(self):
        from pyspark.sql.connect.session import SparkSession

        self.sessions.append(SparkSession(self.url))
        return self.sessions[-1]


@pytest.fixture
def server(shell):
    with shell.start("firesteel", "server", "--port", "0") as process:
        try:
            server = Server(process, process.stdout.readline().split()[-1])
            yield server
            # A client that outlived its server would spend seconds retrying its last releases.
            for session in server.sessions:
                session.client.close()
            assert process.poll() is None, "the server died"
        finally:
            process.terminate()
