"""A server under many clients and under SIGTERM, and the guides to moving and to running a cluster."""

import contextlib
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import Cluster, running, wait_until
from conftest import ROOT, Server
from guides import blocks_of, follow
from pyspark.errors import PySparkException
from pyspark.sql.types import LongType
from services import free_ports


def held(spark, gate):
    """A query that says that it has begun, and then waits until it is let go."""

    from pyspark.sql.connect.functions import udf

    def wait(value):
        import time

        gate.with_suffix(".begun").touch()
        while not gate.exists():
            time.sleep(0.02)
        return value

    return spark.range(41, 42).select(udf(wait, LongType())("id") + 1)


def is_refused(spark):
    try:
        spark.range(1).collect()
    except PySparkException as error:
        return "SERVER_SHUTTING_DOWN" in str(error)


@pytest.fixture
def stoppable(shell, request):
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        process = stack.enter_context(shell.start("firesteel", "server", "--port=0", *getattr(request, "param", [])))
        stack.callback(process.kill)
        spark = Server(process, process.stdout.readline().split()[-1]).connect()
        stack.callback(spark.client.close)
        spark.client.set_retry_policies([])
        query = pool.submit(held(spark, shell.folder / "gate").collect)
        wait_until((shell.folder / "gate.begun").exists)
        process.terminate()
        yield process, spark, query
    assert not list(shell.temporary.iterdir())


def test_sigterm_lets_queries_end_and_begins_no_more(shell, stoppable):
    process, spark, query = stoppable
    wait_until(lambda: is_refused(spark))
    (shell.folder / "gate").touch()
    assert (query.result()[0][0], process.wait()) == (42, 0)


def test_a_second_signal_does_not_wait(stoppable):
    process, spark, query = stoppable
    wait_until(lambda: is_refused(spark))
    process.send_signal(signal.SIGINT)
    assert process.wait(15) == 0 and query.exception()


@pytest.mark.parametrize("stoppable", [["--conf=spark.firesteel.drainTimeout=200ms"]], indirect=True)
def test_a_drain_has_a_limit(stoppable):
    process, _, query = stoppable
    assert process.wait(15) == 0 and query.exception()


def test_a_driver_and_its_executor_both_finish_a_scripts_task(shell, tmp_path_factory):
    source = """
        import os, time, firesteel
        def wait(x):
            open(f"{here}/begun-{os.getpid()}", "w").close()
            while not os.path.exists(f"{here}/gate"):
                time.sleep(0.02)
            return x + 1
        here = os.getcwd()
        print(firesteel.session().sparkContext.parallelize([41], 1).map(wait).collect())
    """
    with running(Cluster(tmp_path_factory.mktemp("c")), 1) as cluster:
        flags, secret = ["--master", cluster.master], {"FIRESTEEL_CLUSTER_SECRET": cluster.secret}
        with shell.start("firesteel", "submit", *flags, shell.write("job.py", source), **secret) as job:
            wait_until(lambda: list(shell.folder.glob("begun-*")))
            for process in (processes := [cluster.driver, cluster.executors[1]]):
                process.terminate()

            def refuses():
                with shell.start("firesteel", "sql", *flags, "-e", "SELECT 1", **secret) as latecomer:
                    return "SERVER_SHUTTING_DOWN" in latecomer.communicate()[1]

            try:
                wait_until(refuses)
            finally:
                (shell.folder / "gate").touch()
            assert job.communicate()[0] == "[42]\n"
        assert [process.wait() for process in processes] == [0, 0]


def test_a_sample_of_many_sessions(shell):
    output = shell.run(sys.executable, ROOT / "bench/sessions.py", "--sessions=6", "--seconds=0", "--pause=0")
    assert output.startswith("48 actions gave the right answers")


def test_the_guide_to_moving(shell):
    follow("moving.md", shell)


def test_the_guide_to_running_a_cluster(shell):
    """Its first commands are for three machines, which are all this one."""
    machines, elastic = [text for kind, text in blocks_of("cluster.md") if kind == "sh"]
    (port,), home = free_ports(1), {"XDG_CONFIG_HOME": str(shell.folder)}
    machines = machines.replace("10.0.0.1", "127.0.0.1").replace("7077", str(port))
    driver, executor, submit = (shlex.split(line, comments=True) for line in machines.splitlines())
    shell.write("job.py", "import firesteel; print(firesteel.session().range(10**6).count())")
    with contextlib.ExitStack() as stack:
        for command in ([*driver, f"--cluster-port={port}", "--port=0"], executor):
            process = stack.enter_context(shell.start(*command, **home))
            stack.callback(process.terminate)
            assert command is executor or process.stdout.readline()
        assert shell.run(*submit, **home) == "1000000\n"
    assert shell.run(*shlex.split(elastic.replace("\\\n", ""))) == '{"n":1000000}\n'
