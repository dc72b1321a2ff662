"""Local disk, S3 and HDFS: what is written comes back, and a commit is whole or absent."""

import json
import sys
from pathlib import Path

import pytest
from pyarrow import dataset
from pyspark.errors import PySparkException
from services import PASSWORD, site_file

KILLED_WRITES = str(Path(__file__).parents[1] / "bench/killed_writes.py")
ODD = ["a/b", "../..", "%2F ?#é", "x=y:+", None]


@pytest.fixture
def on_s3(spark, s3):
    for key, value in s3.settings.items():
        spark.conf.set(key, value)
    return s3.url()


@pytest.fixture(params=["local", "s3", "hdfs"])
def url(request, tmp_path):
    if request.param == "local":
        return f"file:{tmp_path}/table"
    return request.getfixturevalue("on_s3") if request.param == "s3" else request.getfixturevalue("hdfs").url()


@pytest.fixture
def hadoop(spark, s3):
    for key, value in s3.settings.items():
        spark._jsc.hadoopConfiguration().set(key.removeprefix("spark.hadoop."), value)
    return spark._jvm.org.apache.hadoop.fs


def rows(frame):
    return sorted(map(tuple, frame.collect()), key=repr)


def test_formats_partitions_and_globs(spark, url):
    frame = spark.createDataFrame(list(enumerate(ODD)), "id long, key string").coalesce(1)
    for form in ("parquet", "orc", "avro", "json", "delta"):
        frame.write.format(form).partitionBy("key").save(f"{url}/{form}")
        assert rows(spark.read.format(form).load(f"{url}/{form}")) == rows(frame), form
    assert spark.read.json(f"{url}/j*n/key=[ax]*").count() == 2
    spark.sql(f"DELETE FROM delta.`{url}/delta` WHERE key = '../..'")
    assert (
        spark.sql(f"SELECT * FROM delta.`{url}/delta` VERSION AS OF 0").count()
        == spark.table(f"delta.`{url}/delta`").count() + 1
    )
    with pytest.raises(PySparkException, match="PATH_NOT_FOUND"):
        spark.read.parquet(f"{url}/parq").count()
    with pytest.raises(PySparkException, match="PATH_ALREADY_EXISTS"):
        frame.write.parquet(f"{url}/parquet")


def test_modes_and_a_failure(spark, url):
    def write(values, mode, **options):
        spark.sql(f"VALUES {values}").toDF("v", "k").write.options(**options).partitionBy("k").mode(mode).parquet(url)

    write("(1, 1), (2, 2)", "error")
    write("(3, 2), (4, 3)", "append")
    write("(5, 2)", "overwrite", partitionOverwriteMode="dynamic")
    failing = spark.range(0, 4, 1, 4).selectExpr("IF(id = 3, raise_error('boom'), id) AS v", "id AS k")
    with pytest.raises(PySparkException, match="boom"):
        failing.write.partitionBy("k").mode("overwrite").parquet(url)
    assert rows(spark.read.parquet(url)) == [(1, 1), (4, 3), (5, 2)]
    spark.read.parquet(url).where("k > 1").write.mode("overwrite").parquet(url)
    assert rows(spark.read.parquet(url)) == [(4, 3), (5, 2)]


def test_a_large_file_goes_in_parts_and_is_read_in_pieces(spark, on_s3, s3):
    frame = spark.range(0, 600_000, 1, 1).selectExpr("id", "md5(string(id)) AS text")
    frame.write.csv(f"{on_s3}/csv")
    frame.write.parquet(f"{on_s3}/parquet")
    checksum = "sum(hash(id, text))"
    for back in (spark.read.csv(f"{on_s3}/csv", frame.schema), spark.read.parquet(f"{on_s3}/parquet")) * 2:
        assert back.selectExpr(checksum).head() == frame.selectExpr(checksum).head()
    assert dataset.dataset(f"{on_s3[6:]}/parquet", filesystem=s3.files()).count_rows() == 600_000


def test_a_kept_file_is_checked_with_the_readers_credentials(engine, spark, on_s3, s3):
    def put(text):
        with s3.files().open_output_stream(f"{on_s3[6:]}/a.txt") as file:
            file.write(text)

    put(b"old")
    stale = spark.read.text(on_s3)
    assert stale.head()[0] == "old"
    put(b"new")
    assert spark.read.text(on_s3).head()[0] == "new"
    with pytest.raises(PySparkException, match="has changed"):
        stale.collect()
    stranger = engine.newSession()
    for key, value in {**s3.settings, "spark.hadoop.fs.s3a.secret.key": "not-the-key"}.items():
        stranger.conf.set(key, value)
    with pytest.raises(PySparkException, match="403") as refusal:
        stranger.read.text(on_s3).collect()
    assert "not-the-key" not in str(refusal.value)
    assert PASSWORD not in spark.read.text(on_s3)._explain_string(True)


@pytest.mark.parametrize("is_lost", [False, True])
def test_an_interrupted_commit_is_finished_or_undone(spark, tmp_path, is_lost):
    """The journal is of format 1, as a writer that died after its first move left it."""
    files = {"k=1/old.txt": "old", "k=1/a.txt": "a", "_temporary-j/1": "b"}
    moves = [["0", "k=1/a.txt"], ["missing" if is_lost else "1", "k=2/b.txt"]]
    journal = {"version": 1, "staging": "_temporary-j", "moves": moves, "removed": ["k=1/old.txt"]}
    files["_firesteel_commits/j.json"] = json.dumps({**journal, "marks_success": True, "removes_folders": True})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert rows(spark.read.text(f"{tmp_path}/k=1")) == [("old" if is_lost else "a",)]
    assert sorted(path.name for path in tmp_path.iterdir()) == (["k=1"] if is_lost else ["_SUCCESS", "k=1", "k=2"])


@pytest.mark.parametrize("store", ["local", "s3"])
def test_a_killed_overwrite_leaves_old_or_new(shell, request, store):
    service = request.getfixturevalue("s3") if store == "s3" else None
    place = (service.url(), service.settings) if service else (str(shell.folder / "t"), {})
    program = f"import runpy; runpy.run_path({KILLED_WRITES!r})['prove'](*{place!r}, kills=3, seed=1)"
    shell.run(sys.executable, shell.write("proof.py", program))


def test_file_system_calls(spark, hadoop, url):
    path = hadoop.Path(url, "a")
    system = path.getFileSystem(spark._jsc.hadoopConfiguration())
    assert not system.exists(path)
    spark.range(1).write.json(str(path))
    with system.create(hadoop.Path(url, "note")) as note:
        note.write(b"hello")
    assert system.rename(path, hadoop.Path(url, "b")) and not system.rename(path, hadoop.Path(url, "c"))
    found = system.listStatus(hadoop.Path(url))
    assert [(it.getPath().getName(), it.isDirectory()) for it in found if it.getPath().getName() != "a"] == [
        ("b", True),
        ("note", False),
    ]
    assert (found[-1].getLen(), system.open(found[-1].getPath()).read()) == (5, b"hello")
    assert system.delete(hadoop.Path(url), True) and not system.globStatus(hadoop.Path(url, "*/*"))


def test_a_warehouse_in_s3_outlives_its_engine(shell, s3):
    flags = [f"--conf={key}={value}" for key, value in {**s3.settings, "spark.sql.warehouse.dir": s3.url()}.items()]
    start = "from pyspark.sql import SparkSession; sql = SparkSession.builder.getOrCreate().sql\n"
    made = "sql('CREATE TABLE t PARTITIONED BY (k) AS SELECT id, id % 2 AS k FROM range(4)')"
    made += "; sql('ALTER TABLE t RENAME TO u')"
    shell.submit(start + made + "; sql('CREATE VIEW v AS SELECT sum(id) FROM u WHERE k = 1')", *flags)
    assert shell.submit(start + "print(sql('TABLE v').head()[0])", *flags).split() == ["4"]


def test_hadoop_conf_dir_names_the_default_file_system(shell, hdfs, spark):
    folder = hdfs.url()
    site_file(shell.folder / "core-site.xml", {"fs.defaultFS": folder.rpartition("/")[0]})
    program = f"""
        from pyspark.sql import SparkSession
        SparkSession.builder.getOrCreate().range(3).write.parquet("/{folder.rpartition("/")[2]}")
    """
    shell.submit(program, HADOOP_CONF_DIR=str(shell.folder))
    assert spark.read.parquet(folder).count() == 3


def test_unknown_stores_and_keys_in_urls_are_refused(spark):
    for path, refusal in [
        ("ftp://127.0.0.1/x", "UNSUPPORTED_FEATURE"),
        ("s3a://key:hidden@bucket/x", "no user or key"),
    ]:
        with pytest.raises(PySparkException, match=refusal) as caught:
            spark.read.text(path).count()
        assert "hidden" not in str(caught.value)
