"""`firesteel sql` and `firesteel shell`, on a terminal."""

import signal

import psutil
import pytest
from clusters import Cluster, running, wait_until
from terminal import Terminal

ENDLESS = "SELECT max(id % 7) FROM range(1000000000000000)"


@pytest.fixture(params=["local[2]", "local-cluster[2,1,512]", "firesteel://"])
def master(request, tmp_path_factory):
    """Its flags, its environment, and the process of a driver that runs apart."""
    if request.param.startswith("local"):
        yield ["--master", request.param], {}, None
        return
    with running(Cluster(tmp_path_factory.mktemp("c")), 1) as cluster:
        yield ["--master", cluster.master], {"FIRESTEEL_CLUSTER_SECRET": cluster.secret}, cluster.executors[1]


def family_of(process):
    return [root := psutil.Process(process.pid), *root.children(recursive=True)]


def await_work(process):
    """Until the process and its children have computed for a while."""
    family = family_of(process)
    began = sum(member.cpu_times().user for member in family)
    wait_until(lambda: sum(member.cpu_times().user for member in family) > began + 0.4)


def test_statements_span_lines_and_errors_do_not_end_the_shell(shell):
    with Terminal(shell, "sql") as terminal:
        terminal.expect("sql> ")
        assert "|a;\\nb|42    |" in terminal.sql("SELECT 'a;\rb' AS text, -- so far;\r6 * 7 AS answer\r;")
        assert b"\x1b[1;34mSELECT\x1b[0m \x1b[32m'a;" in terminal.raw
        assert "[UNRESOLVED_COLUMN" in terminal.sql("SELECT oops; SELECT 1;")
        terminal.type("SELECT abandoned\x03")
        terminal.expect("\nsql> ")
        assert "|5      |" in terminal.sql("SELECT 2 + 3;")
        terminal.type("exit\r")
        assert terminal.process.wait() == 0


def test_history_lasts_and_keeps_no_secret(shell):
    with Terminal(shell, "sql") as terminal:
        terminal.expect("sql> ")
        terminal.sql("SELECT\r111 * 3 AS x;")
        terminal.sql("SET fs.s3a.secret.key = hunter2;")
        terminal.type("\x04")
        assert terminal.process.wait() == 0
    history = shell.folder / ".local/state/firesteel/sql-history"
    assert "hunter2" not in history.read_text() and history.stat().st_mode & 0o077 == 0
    with Terminal(shell, "sql") as terminal:
        terminal.expect("sql> ")
        assert "|333|" in terminal.sql("\x1b[A")


def test_names_are_completed_and_ctrl_c_cancels_only_the_query(shell, master):
    flags, environment, executor = master
    setup = "CREATE DATABASE shop; CREATE TABLE shop.orders AS SELECT 7 AS quantity, 8 AS `unit price`;"
    setup += "CREATE TEMP VIEW visitors AS SELECT 'Ann' AS nickname"
    with Terminal(shell, "sql", *flags, "-i", shell.write("setup.sql", setup), **environment) as terminal:
        terminal.expect("sql> ")
        shown = terminal.sql("sel\t * FROM sh\t.o\t o, vis\t WHERE o.u\t = 8 AND nick\t = upp\t('a') || 'nn';")
        assert "|7       |8         |Ann     |" in shown
        assert "|7       |" in terminal.sql("SELECT  FROM shop.orders;\x01" + "\x06" * 7 + "q\t\x05")
        before = family_of(terminal.process)
        terminal.type(ENDLESS + ";\r")
        await_work(executor or terminal.process)
        terminal.type("\x03")
        terminal.expect("OPERATION_CANCELED.*sql> ")
        assert "|1000000 |" in terminal.sql("SELECT count(*) FROM range(1000000), visitors;")
        assert family_of(terminal.process) == before


def test_a_script_that_is_interrupted_leaves_nothing(shell, master):
    flags, environment, executor = master
    assert shell.run("firesteel", "sql", *flags, "--format=csv", "-e", "SELECT 1 AS a", **environment) == "a\n1\n"
    write = f"INSERT OVERWRITE DIRECTORY 'out' USING parquet {ENDLESS}"
    with shell.start("firesteel", "sql", *flags, "-e", f"SELECT 1; {write}", **environment) as process:
        process.stdout.readline()
        await_work(executor or process)
        family = family_of(process)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert not any(member.is_running() for member in family)
    wait_until(lambda: not [path for path in shell.folder.rglob("*") if path.is_file()])


def test_python_has_its_names_and_survives_ctrl_c(shell, master):
    flags, environment, executor = master
    shell.write("library.py", "def twice(x): return 2 * x")
    with Terminal(shell, "shell", *flags, "--py-files", "library.py", **environment) as terminal:
        terminal.expect(">>> ")
        terminal.type("import library\rdef shifted(x):\r    return library.twice(x) + 1\r\r")
        terminal.type("sc.parallel\trange(100), 2).map(shifted).sum()\r")
        terminal.expect("\n10000\n>>> ")
        terminal.type(f"sql('{ENDLESS}').show()\r")
        await_work(executor or terminal.process)
        terminal.type("\x03")
        terminal.expect("KeyboardInterrupt\n>>> ")
        terminal.type("spark.range(10**6).count()\r")
        terminal.expect("\n1000000\n>>> ")
        terminal.type("\x04")
        assert terminal.process.wait() == 0
    assert "library" in (shell.folder / ".python_history").read_text()
    assert not list(shell.temporary.iterdir())
