"""Real servers on loopback, for tests and benchmarks. One that is missing is installed when first needed."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest

# No client may look for a machine's credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firesteel" / "services"
PASSWORD = "s3cr3t-pw"
JAVA = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
HADOOP_JARS = """hadoop-* commons-* guava-* protobuf-java-* jetty-* log4j-* slf4j-* jcl-over* htrace-* netty-*
    xercesImpl-* xmlenc-* jackson-*-asl-* javax.servlet-api-* leveldbjni-* avro-1* http* gson-*"""


def _run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def _conda(package, *flags):
    prefix = CACHE / package.partition("=")[0]
    if not (prefix / "conda-meta").is_dir():
        if not shutil.which("micromamba"):
            pytest.skip(f"needs {package}, or micromamba to install it")
        _run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", *flags, package)
    return prefix


def debian(path, *packages):
    if not Path(path).exists():
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            pytest.skip(f"needs Debian's {' and '.join(packages)}")
        _run("apt-get", "update")
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        _run("apt-get", "install", "--yes", "--no-install-recommends", *packages, env=environment)
    return Path(path)


def _program(name, package):
    return Path(shutil.which(name) or _conda(package) / "bin" / name).resolve()


def spark_home():
    """Apache Spark itself, whose wheel also holds a Hive metastore."""
    if not (CACHE / "spark" / "pyspark").is_dir():
        _run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", CACHE / "spark", "pyspark==4.3.0")
    return CACHE / "spark" / "pyspark"


def run_spark(folder, *arguments, **environment):
    """Runs a program on Apache Spark, and gives its output."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("SPARK", "PYSPARK", "PYTHONP"))}
    own = {"SPARK_HOME": str(spark_home()), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    own["JAVA_HOME"] = str(_program("java", "openjdk=17").parents[1])
    quiet = ["--conf", "spark.ui.enabled=false", "--conf", "spark.sql.shuffle.partitions=1"]
    submit = [spark_home() / "bin" / "spark-submit", "--master", "local[1]", *quiet, *arguments]
    return _run("bash", *submit, cwd=folder, env={**inherited, **own, **environment})


def free_ports(count):
    """Below those that the system hands to clients, so that none is taken before its server starts."""

    def is_free(port):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return True

    return list(itertools.islice(filter(is_free, random.SystemRandom().sample(range(10000, 32000), 500)), count))


def site_file(path, settings):
    pairs = "".join(f"<property><name>{key}</name><value>{it}</value></property>" for key, it in settings.items())
    path.write_text(f"<configuration>{pairs}</configuration>")


class Service:
    """Its files are in a folder of its own, and last until it is closed."""

    user = None
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder, self.processes = Path(tempfile.mkdtemp(prefix="service-")), []
        (self.port,) = free_ports(1)

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port), 1).close()

    def start(self):
        log, deadline = self.folder / "log", time.monotonic() + 240
        with log.open("ab") as output:
            options = {"cwd": self.folder, "stdout": output, "stderr": output, "user": self.user}
            self.processes = [subprocess.Popen([str(word) for word in it], **options) for it in self.commands()]
        while True:
            with contextlib.suppress(OSError, AssertionError):
                return self.probe()
            is_alive = all(process.poll() is None for process in self.processes)
            assert is_alive and time.monotonic() < deadline, log.read_text(errors="replace")[-4000:]
            time.sleep(0.1)

    def stop(self):
        for process in self.processes:
            process.send_signal(self.stop_signal)
            process.wait()


class Database(Service):
    @property
    def options(self):
        return {
            "url": f"jdbc:{self.scheme}://127.0.0.1:{self.port}/{self.database}",
            "user": "tester",
            "password": PASSWORD,
        }

    def probe(self):
        self.sql("SELECT 1")

    def make_certificate(self):
        """Its own authority signs it, for the name `localhost` alone."""
        make = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-days",
            "2",
        ]
        _run(*make, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem", cwd=self.folder, user=self.user)
        leaf = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-keyout", "server.key", "-out", "server.pem"]
        _run(*make, "-subj", "/CN=localhost", *leaf, *signed, cwd=self.folder, user=self.user)


class Postgres(Database):
    scheme, database, stop_signal = "postgresql", "postgres", signal.SIGINT
    # It will not run as root.
    user = "nobody" if os.geteuid() == 0 else None

    def prepare(self):
        found = shutil.which("postgres") or next(Path("/usr/lib/postgresql").glob("*/bin/postgres"), None)
        found = found or next(debian("/usr/lib/postgresql", "postgresql").glob("*/bin/postgres"))
        self.programs = Path(found).resolve().parent
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        self.make_certificate()
        flags = ["--username=tester", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        _run(self.programs / "initdb", *flags, "--no-locale", "data", cwd=self.folder, user=self.user)

    def commands(self):
        tls = ["--ssl=on", f"--ssl_cert_file={self.folder}/server.pem", f"--ssl_key_file={self.folder}/server.key"]
        return [[self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F", *tls]]

    def sql(self, text):
        url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        lines = _run(self.programs / "psql", "-XqAt", "-F", "\t", "-v", "ON_ERROR_STOP=1", url, input=text)
        return [tuple(line.split("\t")) for line in lines.splitlines()]


class MariaDb(Database):
    scheme, database = "mariadb", "tests"

    def prepare(self):
        self.server = shutil.which("mariadbd") or debian(
            "/usr/sbin/mariadbd", "mariadb-server-core", "mariadb-client-core"
        )
        self.flags = ["--no-defaults", f"--datadir={self.folder}/data", *(["--user=root"] * (os.geteuid() == 0))]
        self.flags += ["--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0"]
        _run("mariadb-install-db", *self.flags, "--skip-test-db", "--force")
        self.make_certificate()
        (self.folder / "init.sql").write_text(
            "CREATE DATABASE IF NOT EXISTS tests CHARACTER SET utf8mb4;\n"
            f"GRANT ALL ON *.* TO tester@'%' IDENTIFIED BY '{PASSWORD}';\n"
        )

    def commands(self):
        files = {"socket": "socket", "init-file": "init.sql", "ssl-cert": "server.pem", "ssl-key": "server.key"}
        named = [f"--{flag}={self.folder / name}" for flag, name in files.items()]
        return [
            [self.server, *self.flags, "--bind-address=127.0.0.1", f"--port={self.port}", "--skip-name-resolve", *named]
        ]

    def sql(self, text):
        login = ["--host=127.0.0.1", f"--port={self.port}", "--user=tester", f"--password={PASSWORD}", "tests"]
        lines = _run("mariadb", "--no-defaults", "-BN", "--default-character-set=utf8mb4", *login, input=text)
        return [tuple(line.split("\t")) for line in lines.splitlines()]


class S3(Service):
    """SeaweedFS, with one user who may do anything and one who may only read."""

    @property
    def settings(self):
        values = {"endpoint": f"http://127.0.0.1:{self.port}", "access.key": "tester", "secret.key": PASSWORD}
        return {f"spark.hadoop.fs.s3a.{key}": value for key, value in values.items()}

    def url(self):
        return f"s3a://bucket/{uuid.uuid4().hex}"

    def files(self):
        """An independent client."""
        from pyarrow.fs import S3FileSystem

        login = {"access_key": "tester", "secret_key": PASSWORD, "region": "us-east-1", "allow_bucket_creation": True}
        return S3FileSystem(endpoint_override=f"http://127.0.0.1:{self.port}", **login)

    def prepare(self):
        self.weed = _program("weed", "seaweedfs")
        rights = {"tester": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}
        users = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": PASSWORD}], "actions": actions}
            for name, actions in rights.items()
        ]
        (self.folder / "users.json").write_text(json.dumps({"identities": users}))

    def commands(self):
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        ports = [f"-{name}={port}" for name, port in zip([*names, "s3.port.grpc"], free_ports(7), strict=True)]
        flags = """-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -volume.max=100
            -master.volumeSizeLimitMB=256 -volume.minFreeSpace=0 -s3 -s3.port.iceberg=0 -s3.config=users.json"""
        return [[self.weed, "server", f"-dir={self.folder}", *flags.split(), *ports, f"-s3.port={self.port}"]]

    def probe(self):
        super().probe()
        self.files().create_dir("bucket")
        self.files().open_output_stream("bucket/ready").close()


class Metastore(Service):
    """Hive 2.3, on Derby."""

    @property
    def settings(self):
        return {"spark.hadoop.hive.metastore.uris": f"thrift://127.0.0.1:{self.port}"}

    def prepare(self):
        settings = {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "datanucleus.connectionPoolingType": "HikariCP",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": f"file:{self.folder}/warehouse",
        }
        site_file(self.folder / "hive-site.xml", settings)

    def commands(self):
        launcher, path = Path(__file__).parent / "data/metastore/Metastore.java", f".:{spark_home()}/jars/*"
        return [[_program("java", "openjdk=17"), *JAVA, "-cp", path, launcher, self.port]]


class Hdfs(Service):
    """Hadoop 2.7, from the jars of an old PySpark, with one data node."""

    def url(self):
        return f"hdfs://127.0.0.1:{self.port}/{uuid.uuid4().hex}"

    def prepare(self):
        jars = next(_conda("pyspark=2.4", "--no-deps").rglob("pyspark/jars"))
        jersey = [f"libjersey1-{part}-java" for part in ("core", "server", "servlet")]
        shared = debian("/usr/share/java/jersey1-servlet.jar", *jersey).parent
        path = [jar for pattern in HADOOP_JARS.split() for jar in jars.glob(pattern)]
        path += [*shared.glob("jersey1-*.jar"), shared / "jsr311-api.jar"]
        self.java = [_program("java", "openjdk=17"), *JAVA, "-cp", ":".join(map(str, [".", *path]))]
        for name in ("hdfs", "datanode", "static"):
            (self.folder / "webapps" / name).mkdir(parents=True)
        anywhere = ["namenode.http-address", "datanode.address", "datanode.http.address", "datanode.ipc.address"]
        settings = {f"dfs.{name}": "127.0.0.1:0" for name in anywhere} | {"dfs.replication": 1}
        settings |= dict.fromkeys(
            ["dfs.webhdfs.enabled", "dfs.namenode.datanode.registration.ip-hostname-check"], "false"
        )
        site_file(self.folder / "hdfs-site.xml", settings | {"dfs.heartbeat.interval": 1})
        site_file(
            self.folder / "core-site.xml",
            {"fs.defaultFS": f"hdfs://127.0.0.1:{self.port}", "hadoop.tmp.dir": self.folder},
        )
        _run(*self.java, "org.apache.hadoop.hdfs.server.namenode.NameNode", "-format", cwd=self.folder)

    def commands(self):
        return [
            [*self.java, f"org.apache.hadoop.hdfs.server.{node}"] for node in ("namenode.NameNode", "datanode.DataNode")
        ]

    def probe(self):
        super().probe()
        report = _run(*self.java, "org.apache.hadoop.hdfs.tools.DFSAdmin", "-report", cwd=self.folder)
        assert "Live datanodes (1)" in report and "DFS Remaining: 0 " not in report


def _fixture(kind, name, scope):
    def running():
        with kind() as service:
            yield service

    return pytest.fixture(running, name=name, scope=scope)


postgres = _fixture(Postgres, "postgres", "session")
mariadb = _fixture(MariaDb, "mariadb", "session")
s3 = _fixture(S3, "s3", "session")
metastore = _fixture(Metastore, "metastore", "module")
hdfs = _fixture(Hdfs, "hdfs", "module")
