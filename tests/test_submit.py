"""`firesteel submit` stands in for `spark-submit`."""

import signal
import sys
import time
import zipfile

import psutil
import pytest
from conftest import ROOT

from firesteel.engine import binary

OPENING = """
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.getOrCreate()
"""


def has_exited(process):
    """An orphan may wait as a zombie for an init that reaps nothing."""
    try:
        process.wait(0.5)
    except psutil.TimeoutExpired:
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_an_ordinary_script_gets_its_arguments(shell):
    shell.write(
        "job.py",
        """
        import sys
        from pyspark.sql import SparkSession
        builder = SparkSession.builder.master("local[3]").appName("mine").config("a.b", 1)
        spark = builder.enableHiveSupport().getOrCreate()
        sc = spark.sparkContext
        sc.setLogLevel("WARN")
        print(__name__, sys.argv[1:], sc.appName, sc.getConf().get("a.b"), sc.defaultParallelism)
        """,
    )
    output = shell.run("firesteel", "submit", "job.py", "--conf", "x y", "-h", PATH="/nowhere", JAVA_HOME="/nowhere")
    assert output == "__main__ ['--conf', 'x y', '-h'] mine 1 3\n"


def test_the_script_wins_over_flags_and_flags_over_the_file(shell):
    shell.write("spark-defaults.conf", "spark.a file\nspark.b file\nspark.c = file\n")
    source = """
        from pyspark import SparkConf
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.config(conf=SparkConf().set("spark.a", "script")).getOrCreate()
        print(*(spark.newSession().conf.get(f"spark.{key}") for key in ["a", "b", "c", "app.name", "driver.memory"]))
    """
    flags = ["--conf", "spark.a=flag", "--conf", "spark.b=flag", "--name", "n", "--driver-memory", "1g"]
    tuning = ["--executor-memory", "2g", "--num-executors", "4", "--master", "local[1]"]
    expected = "script flag file n 1g\n"
    assert shell.submit(source, *flags, *tuning, SPARK_CONF_DIR=str(shell.folder)) == expected
    assert shell.submit(source, *flags, "--properties-file", "spark-defaults.conf") == expected


def test_python_files_and_files(shell):
    with zipfile.ZipFile(shell.folder / "library.zip", "w") as archive:
        archive.writestr("zipped.py", "VALUE = 7")
    shell.write("words.txt", "hello")
    source = f"""{OPENING}
        import zipped
        from pyspark import SparkFiles
        print(zipped.VALUE, open(SparkFiles.get("words.txt")).read())
    """
    assert shell.submit(source, "--py-files", "library.zip", "--files", "words.txt") == "7 hello\n"


def test_a_context_comes_first_and_sessions_stop_and_start_again(shell):
    source = """
        from pyspark import SparkConf, SparkContext
        from pyspark.sql import SparkSession, SQLContext
        first = SparkSession(SparkContext(conf=SparkConf().setAppName("one")))
        SQLContext(first.sparkContext).range(1).createGlobalTempView("shared")
        print(first.sparkContext.appName, SparkSession.builder.getOrCreate() is first)
        first.stop()
        with SparkSession.builder.appName("two").getOrCreate() as second:
            print(second.sparkContext.appName, second.catalog.tableExists("global_temp.shared"))
        print(SparkSession.getActiveSession())
    """
    assert shell.submit(source) == "one True\ntwo False\nNone\n"


def test_pandas_is_imported_only_when_it_is_needed(shell):
    source = f"""{OPENING}
        import sys
        print(spark.range(2).collect(), "pandas" in sys.modules)
        print(spark.createDataFrame(spark.range(2).toPandas()).count())
    """
    assert shell.submit(source) == "[Row(id=0), Row(id=1)] False\n2\n"


def test_the_exit_code_and_the_traceback_are_the_scripts(shell):
    assert shell.submit(f"{OPENING}        raise SystemExit(7)", expect=7) == ""
    errors = shell.submit(f"{OPENING}        spark.table('nothing')", expect=1)
    assert 'job.py", line 4' in errors.splitlines()[1]
    assert "[TABLE_OR_VIEW_NOT_FOUND]" in errors
    assert list(shell.temporary.iterdir()) == []


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_or_file(shell, signum):
    endless = "print(flush=True); spark.range(10**15).selectExpr('max(id % 7) AS m').write.parquet('out')"
    with shell.start("firesteel", "submit", shell.write("job.py", f"{OPENING}        {endless}")) as process:
        process.stdout.readline()
        [engine] = psutil.Process(process.pid).children()
        time.sleep(0.3)
        process.send_signal(signum)
        # The engine shares the error output, so this ends only when both have exited.
        process.communicate(timeout=10)
    assert process.returncode == -signum
    assert has_exited(engine)
    assert list(shell.temporary.iterdir()) == []
    assert [path.name for path in shell.folder.rglob("*") if path.is_file()] == ["job.py"]


def test_what_needs_a_jvm_or_a_cluster_is_refused(shell):
    assert "no JVM" in shell.run("firesteel", "submit", "--class", "Main", "app.jar", expect=1)
    assert "no JVM" in shell.run("firesteel", "submit", "app.jar", expect=1)
    assert "the master `spark://host`" in shell.submit(OPENING, "--master", "spark://host", expect=1)
    assert "missing.py" in shell.run("firesteel", "submit", "missing.py", expect=1)


def test_a_session_under_plain_python(shell):
    source = "import firesteel\nprint(firesteel.session().sql('SELECT 6 * 7').first()[0])"
    assert shell.run(sys.executable, shell.write("notebook.py", source)) == "42\n"


def test_the_switch_makes_the_ordinary_builder_start_firesteel(shell):
    source = f"""
        import site
        site.addsitedir({str(ROOT / "python")!r})
        {OPENING}
        print(type(spark).__module__)
    """
    assert (
        shell.run(sys.executable, shell.write("plain.py", source), FIRESTEEL_ENABLE="1") == "firesteel.spark_session\n"
    )


def test_the_pytest_plugin(shell):
    shell.write("test_it.py", "def test_count(spark):\n    assert spark.range(3).count() == 3")
    pytest_command = [sys.executable, "-m", "pytest", "-p", "firesteel.pytest_plugin"]
    output = shell.run(*pytest_command, FIRESTEEL_ENABLE="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "Spark engine: Firesteel" in output
    assert "1 passed" in output


def test_tables_outlast_the_process_and_two_can_make_them_at_once(shell):
    def script(prefix):
        return f"{OPENING}        for i in range(10): spark.range(i).write.saveAsTable(f'{prefix}{{i}}')"

    writers = [shell.start("firesteel", "submit", shell.write(f"{prefix}.py", script(prefix))) for prefix in "ab"]
    assert [(writer.communicate()[1], writer.returncode) for writer in writers] == [("", 0)] * 2
    source = f"{OPENING}        print(sum(spark.table(it.name).count() for it in spark.catalog.listTables()))"
    assert shell.submit(source) == "90\n"


def test_a_link_named_spark_submit_submits(shell):
    link = shell.folder / "spark-submit"
    link.symlink_to(binary())
    assert (
        shell.run(link, "--name", "linked", shell.write("job.py", "import sys; print(sys.argv[1:])"), "x") == "['x']\n"
    )


def test_a_result_over_the_limit_fails_alone_and_can_still_be_iterated(shell):
    source = """
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.config("spark.driver.maxResultSize", "1m").getOrCreate()
        try:
            spark.range(300_000).collect()
        except Exception as error:
            print("spark.driver.maxResultSize" in str(error))
        print(len(spark.range(1000).collect()), sum(1 for _ in spark.range(300_000).toLocalIterator()))
    """
    assert shell.submit(source).split() == ["True", "1000", "300000"]


def test_a_checkpoint_goes_to_its_folder_and_outlives_its_source(shell):
    source = """
        import os, shutil
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.getOrCreate()
        spark.range(1000).write.parquet("source")
        try:
            spark.range(1).checkpoint()
        except Exception as error:
            print("directory has not been set" in str(error))
        spark.sparkContext.setCheckpointDir("kept")
        frame = spark.newSession().read.parquet("source").checkpoint()
        shutil.rmtree("source")
        print(frame.groupBy().sum().first()[0], any(file.stat().st_size for file in os.scandir("kept")))
    """
    assert shell.submit(source).split() == ["True", "499500", "True"]


def test_libraries_that_are_built_in_are_accepted_and_others_named(shell):
    packages = "org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0,io.delta:delta-spark_2.13:4.0.0"
    flags = ["--packages", packages, "--jars", "/lib/postgresql-42.7.jar", "--supervise", "--keytab", "k"]
    assert shell.submit("print(1)", *flags, "--name", "a", "--name", "b") == "1\n"
    refusal = shell.submit("", "--packages", packages + ",com.example:udfs:1", "--jars", "/lib/own.jar", expect=1)
    assert "com.example:udfs:1, own.jar," in refusal


def test_an_archive_is_unpacked_for_workers_and_findspark_does_nothing(shell):
    shell.write("findspark.py", "def init(): raise ValueError('no Spark')")
    with zipfile.ZipFile(shell.folder / "data.zip", "w") as archive:
        archive.writestr("word.txt", "kept")
    source = """
        import findspark
        findspark.init()
        from pyspark import SparkContext, SparkFiles
        print(SparkContext().range(1).map(lambda _: open(SparkFiles.get("data/word.txt")).read()).first())
    """
    assert shell.submit(source, "--archives", "data.zip#data") == "kept\n"


@pytest.mark.parametrize(
    "value", ["collect_list(id)", "max(id) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)"]
)
def test_what_cannot_spill_names_the_budget(shell, value):
    query = f"SELECT max(hash(v)) FROM (SELECT {value} AS v FROM range(5000000))"
    flags = ["--master", "local[2]", "--driver-memory", "16m"]
    assert "spark.driver.memory" in shell.run("firesteel", "sql", *flags, "-e", query, expect=1)
