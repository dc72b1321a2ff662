"""What only a cluster does. The other files run on one too, with `--cluster`."""

import os
import signal
import socket
import ssl
import sys
import textwrap

import pytest
from clusters import Cluster, running
from conftest import ROOT

PRELUDE = """
    import os, signal, time, uuid
    from pathlib import Path
    from pyspark import SparkFiles, StorageLevel, TaskContext
    from pyspark.sql import SparkSession, functions as F
    spark = SparkSession.builder.getOrCreate()
    sc, notes = spark.sparkContext, Path("notes").absolute()
    notes.mkdir(exist_ok=True)

    def await_cores(count):
        while sc.defaultParallelism != count:
            time.sleep(0.02)

    def noting(rows):
        "Leaves a note of the partition and of the executor that computes it."
        (notes / f"{TaskContext.get().partitionId()}-{os.getppid()}-{uuid.uuid4().hex}").touch()
        return rows

    def take_notes():
        taken = [(path.unlink(), *map(int, path.name.split("-")[:2]))[1:] for path in notes.iterdir()]
        return sorted(taken)
"""


@pytest.fixture
def cluster(tmp_path_factory):
    with running(Cluster(tmp_path_factory.mktemp("c")), 3) as cluster:
        yield cluster


@pytest.fixture
def submit(shell, cluster):
    def submit(source, *flags, **options):
        source = textwrap.dedent(PRELUDE) + "await_cores(3)\n" + textwrap.dedent(source)
        options.setdefault("FIRESTEEL_CLUSTER_SECRET", cluster.secret)
        return shell.submit(source, "--master", cluster.master, *flags, **options)

    return submit


def test_a_script_brings_its_folder_files_variables_and_settings(shell, submit):
    shell.write("library.py", "def twice(x): return 2 * x")
    (shell.folder / "words").mkdir()
    shell.write("words/greeting.txt", "hello")
    source = """
        sc.addFile("words", recursive=True)
        big, seen = sc.broadcast(os.urandom(9 << 20) + b"end"), sc.accumulator(0)
        def work(x):
            import library
            seen.add(1)
            return library.twice(x), big.value[-3:], open(SparkFiles.get("words/greeting.txt")).read()
        print(sc.parallelize(range(3), 3).map(work).collect()[2], seen.value)
        big.unpersist()
        spark.range(100_000).write.parquet("numbers")
        print(sc.parallelize([0]).map(lambda _: len(big.value)).first(), spark.read.parquet("numbers").count())
        print(spark.sql("SELECT 1 / 0").first()[0])
    """
    output = submit(source, "--py-files", "library.py", "--conf", "spark.sql.ansi.enabled=false")
    assert output.splitlines() == ["(4, b'end', 'hello') 3", f"{(9 << 20) + 3} 100000", "None"]
    assert (shell.folder / "numbers/_SUCCESS").exists()


def test_barriers_and_readers_of_rdds_need_no_shared_folder(submit, cluster):
    source = f"""
        from pyspark import BarrierTaskContext
        def gather(rows):
            (task := BarrierTaskContext.get()).barrier()
            yield task.allGather(str(sum(rows))), os.getppid(), os.environ["TMPDIR"]
        heard, executors, folders = zip(*sc.parallelize(range(6), 3).barrier().mapPartitions(gather).collect())
        print(heard == (["1", "5", "9"],) * 3, len(set(executors)), set(folders) == {{"{cluster.folder}"}})
        # The script's own folder is as if on another machine.
        os.rename(sc.files_folder, f"{{sc.files_folder}}-away")
        lines = sc.parallelize(["n,word", *(f"{{n}},w{{n % 3}}" for n in range(90_000))], 3)
        frame = spark.read.csv(lines, header=True, inferSchema=True)
        print(frame.dtypes, *frame.agg(F.sum("n"), F.countDistinct("word")).first())
        print(spark.read.json(frame.toJSON()).where("word = 'w1'").count())
    """
    assert submit(source).splitlines() == ["True 3 True", "[('n', 'int'), ('word', 'string')] 4049955000 3", "30000"]


def test_only_what_a_killed_executor_held_is_computed_again(submit):
    source = """
        cached = spark.range(600_000, numPartitions=6).mapInArrow(noting, "id long").cache()
        shuffled = spark.range(599_999, -1, -1, numPartitions=6).mapInArrow(noting, "id long").repartition(4).cache()
        for frame in (cached, shuffled):
            await_cores(3 if frame is cached else 2)
            frame.count()
            first = take_notes()
            victim = first[0][1]
            os.kill(victim, signal.SIGKILL)
            assert frame.agg(F.sum("id"), F.countDistinct("id")).first() == (179_999_700_000, 600_000)
            lost, again = [part for part, executor in first if executor == victim], [part for part, _ in take_notes()]
            print(len(first), again == lost)
    """
    assert submit(source).split() == ["6", "True", "6", "True"]


def test_page_rank_on_rdds_outlives_an_executor(submit):
    source = """
        def ranked(fatal_round):
            links = sc.range(3000, numSlices=6).map(lambda n: (n % 500, n * n % 499)).groupByKey(4).cache()
            ranks = links.mapValues(lambda _: 1.0)
            for turn in range(6):
                def shares(linked, is_fatal=turn == fatal_round):
                    if is_fatal and TaskContext.get().partitionId() == 1 and not (notes / "killed").exists():
                        (notes / "killed").touch()
                        os.kill(os.getppid(), signal.SIGKILL)
                    return [(target, linked[1] / len(linked[0])) for target in linked[0]]
                sums = links.join(ranks, 4).values().flatMap(shares).reduceByKey(lambda a, b: a + b, 4)
                ranks = sums.mapValues(lambda total: 0.15 + 0.85 * total)
            return {page: round(rank, 9) for page, rank in ranks.collect()}

        print(ranked(None) == ranked(3), sc.defaultParallelism)
    """
    assert submit(source) == "True 2\n"


def test_a_second_copy_is_kept_and_restored(submit):
    source = """
        frame = spark.range(300_000, numPartitions=3).mapInArrow(noting, "id long").persist(StorageLevel.DISK_ONLY_2)
        frame.count()
        for _, executor in take_notes()[:2]:
            os.kill(executor, signal.SIGKILL)
            print(frame.agg(F.sum("id")).first()[0], take_notes())
    """
    assert submit(source).splitlines() == ["44999850000 []"] * 2


def test_an_executor_that_is_asked_to_stop_hands_over_and_one_that_is_killed_loses_a_local_checkpoint(submit):
    source = """
        frame = spark.range(300_000, numPartitions=3).mapInArrow(noting, "id long")
        durable = (sc.setCheckpointDir("checkpoints"), frame.checkpoint())[1]
        take_notes()
        local = frame.localCheckpoint()
        (_, first), (_, second), _ = take_notes()
        os.kill(first, signal.SIGTERM)
        await_cores(2)
        print(local.count())
        os.kill(second, signal.SIGKILL)
        try:
            local.count()
        except Exception as error:
            print(error.getCondition())
        print(durable.agg(F.sum("id")).first()[0], take_notes())
    """
    assert submit(source).splitlines() == ["300000", "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND", "44999850000 []"]


def test_rows_that_come_back_changed_are_neither_lost_nor_doubled(submit):
    source = """
        import random
        def kill_once(rows):
            if TaskContext.get().partitionId() == 5 and not (notes / "killed").exists():
                (notes / "killed").touch()
                os.kill(os.getppid(), signal.SIGKILL)
            return rows
        luck = F.udf(lambda: random.randrange(1000), "int").asNondeterministic()
        dealt = spark.range(150_000, numPartitions=3).withColumn("luck", luck()).repartition(6, "luck")
        dealt.mapInArrow(kill_once, dealt.schema).write.parquet("dealt")
        print(*spark.read.parquet("dealt").agg(F.count("id"), F.countDistinct("id")).first())
    """
    assert submit(source).split() == ["150000", "150000"]


def test_a_task_is_tried_again_and_counts_once(submit):
    source = """
        count = sc.accumulator(0)
        def flaky(x):
            count.add(1)
            if TaskContext.get().attemptNumber() < 2:
                raise OSError("not yet")
            return x
        print(sc.parallelize(range(10), 2).map(flaky).sum(), count.value)
    """
    assert submit(source).split() == ["45", "10"]


def test_an_interrupt_stops_running_tasks(submit):
    source = """
        import threading
        def run():
            try:
                sc.parallelize(range(3), 3).foreach(lambda _: ((notes / str(os.getpid())).touch(), time.sleep(600)))
            except Exception as error:
                print("OPERATION_CANCELED" in str(error))
        (thread := threading.Thread(target=run)).start()
        while len(workers := os.listdir(notes)) < 3:
            time.sleep(0.02)
        sc.cancelAllJobs()
        thread.join()
        while any(Path("/proc", worker).exists() for worker in workers):
            time.sleep(0.02)
        print(spark.range(10**6).count())
    """
    assert submit(source).split() == ["True", "1000000"]


def test_executors_join_a_restarted_driver_and_its_old_clients_are_told(submit, cluster):
    source = f"""
        frame = spark.range(10**6)
        os.kill({cluster.driver.pid}, signal.SIGKILL)
        while Path("/proc/{cluster.driver.pid}/fd").exists() and os.listdir("/proc/{cluster.driver.pid}/fd"):
            time.sleep(0.02)
        frame.count()
    """
    assert "SESSION_LOST" in submit(source, expect=1)
    with cluster.driver:
        cluster.start_driver()
    assert submit("print(spark.range(10**6).count())").strip() == "1000000"


def test_strangers_are_refused(shell, submit, cluster):
    wrong = {"FIRESTEEL_CLUSTER_SECRET": "a guess that is long enough"}
    assert "CLUSTER_SECRET_MISMATCH" in submit("", expect=1, **wrong)
    assert "CLUSTER_SECRET_MISMATCH" in shell.run(
        "firesteel", "executor", "--master", cluster.master, expect=1, **wrong
    )
    missing = shell.run(
        "firesteel", "executor", "--master", cluster.master, expect=1, XDG_CONFIG_HOME=str(shell.folder)
    )
    assert "CLUSTER_SECRET_MISSING" in missing
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    address = ("127.0.0.1", int(cluster.master.rpartition(":")[2]))
    with (
        anyone.wrap_socket(socket.create_connection(address)) as link,
        pytest.raises(ssl.SSLError, match="CERTIFICATE"),
    ):
        link.recv(1)
    assert cluster.secret not in submit("print(spark.sql('SET').collect())") + (cluster.folder / "log").read_text()


def test_a_driver_makes_a_private_secret(shell):
    flags = ["--cluster", "--cluster-port", "0", "--port", "0"]
    with shell.start("firesteel", "server", *flags, XDG_CONFIG_HOME=str(shell.folder)) as server:
        master = [server.stdout.readline() for _ in range(2)][1].split()[-1]
        with shell.start("firesteel", "executor", "--master", master, XDG_CONFIG_HOME=str(shell.folder)) as executor:
            source = "import firesteel; print(firesteel.session().range(10**6).count())"
            try:
                assert shell.submit(source, "--master", master, XDG_CONFIG_HOME=str(shell.folder)) == "1000000\n"
            finally:
                executor.send_signal(signal.SIGTERM)
                executor.wait()
                server.terminate()
    assert (executor.returncode, os.stat(shell.folder / "firesteel/cluster-secret").st_mode & 0o777) == (0, 0o600)


def test_a_sample_of_chaos(shell):
    output = shell.run(sys.executable, ROOT / "bench/chaos.py", "--runs", "4", timeout=240)
    assert output.endswith("4 of 4 runs gave the right answers\n")
