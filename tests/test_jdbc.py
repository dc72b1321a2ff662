"""PostgreSQL and MariaDB. Types are those of Spark's dialects, and each server's own client checks the writes."""

import datetime
import uuid
from decimal import Decimal

import pytest
from pyspark.errors import PySparkException
from services import PASSWORD

AWKWARD = "a'b\"c\\d\te\nf\\N `é😀"
SCHEMA = """b boolean, s short, i int, l long, f float, d double, n decimal(38,10), t string, y binary, day date,
    instant timestamp, `odd "na``me` int"""
ROWS = [
    (True, -3, 1, -(2**63), 1.25, 0.1, Decimal("-1234567890123456789012345678.0123456789"), AWKWARD, b"\x00\\\xff'"),
    (False, 0, 2, 2**63 - 1, 3.4e10, -1e-300, Decimal("0.0000000001"), "", b""),
]
ROWS = [(*row, datetime.date(1999, 12, 31), datetime.datetime(2020, 2, 29, 1, 2, 3, 456789), 7) for row in ROWS]
ROWS.append((None, None, 3, *[None] * 9))


@pytest.fixture(params=["postgres", "mariadb"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex}"


def read(spark, database, table, **options):
    return spark.read.format("jdbc").options(**{**database.options, **options}, dbtable=table).load()


def write(frame, database, table, mode="error", **options):
    frame.write.format("jdbc").options(**database.options, dbtable=table, **options).mode(mode).save()


def test_every_type_comes_back(spark, database, name):
    frame = spark.createDataFrame(ROWS, SCHEMA)
    write(frame, database, name)
    back = read(spark, database, name)
    assert back.dtypes == frame.dtypes
    assert back.orderBy("i").collect() == frame.collect()
    assert database.sql(f"SELECT l, n, day, char_length(t) FROM {name} WHERE i = 1") == [
        (str(-(2**63)), str(ROWS[0][6]), "1999-12-31", str(len(AWKWARD)))
    ]
    assert back.where(back.t == AWKWARD).count() == 1


def test_types_of_postgres(spark, postgres):
    columns = {
        "1.5::numeric": ("decimal(38,18)", Decimal("1.5")),
        "0.00000000000000000049::numeric": ("decimal(38,18)", Decimal(0)),
        "0.0000000000000000005::numeric": ("decimal(38,18)", Decimal("1e-18")),
        "10000::numeric(7,2)": ("decimal(7,2)", Decimal(10000)),
        "-0.001::numeric(5,3)::numeric(5,3)": ("decimal(38,18)", Decimal("-0.001")),
        "'ab'::char(3)": ("string", "ab "),
        "'{\"a\": 1}'::jsonb": ("string", '{"a": 1}'),
        f"'{uuid.UUID(int=1)}'::uuid": ("string", str(uuid.UUID(int=1))),
        "ARRAY[1, NULL]": ("array<int>", [1, None]),
        "'{}'::text[]": ("array<string>", []),
        "B'1'::bit(1)": ("boolean", True),
        "'infinity'::date": ("date", datetime.date.max),
        "'01:02:03'::time": ("timestamp", datetime.datetime(1970, 1, 1, 1, 2, 3)),
        "'2020-01-02 03:04:05'::timestamp": ("timestamp", datetime.datetime(2020, 1, 2, 3, 4, 5)),
    }
    query = "SELECT " + ", ".join(f"{text} AS c{index}" for index, text in enumerate(columns))
    frame = spark.read.format("jdbc").options(**postgres.options, query=query).load()
    assert list(zip((kind for _, kind in frame.dtypes), frame.head(), strict=True)) == list(columns.values())
    with pytest.raises(PySparkException, match="does not fit DECIMAL"):
        read(spark, postgres, "(SELECT 'NaN'::numeric AS n) q").collect()


def test_arrays_and_foreign_types_are_written_to_postgres(spark, postgres, name):
    postgres.sql(f"CREATE TABLE {name} (id uuid, doc jsonb, words text[], untouched int DEFAULT 5)")
    row = (str(uuid.UUID(int=2)), '{"a": 1}', [AWKWARD, None, "NULL", "{,}"])
    write(spark.createDataFrame([row], "ID string, doc string, words array<string>"), postgres, name, "append")
    assert tuple(read(spark, postgres, name).head()) == (*row, 5)


def test_types_of_mariadb(spark, mariadb, name):
    mariadb.sql(f"""CREATE TABLE {name}
        (a TINYINT(1), b TINYINT, c INT UNSIGNED, d BIGINT UNSIGNED, e YEAR, f ENUM('x'));
        INSERT INTO {name} VALUES (2, -1, 4294967295, 18446744073709551615, 2001, 'x')""")
    frame = read(spark, mariadb, name)
    assert [kind for _, kind in frame.dtypes] == ["boolean", "tinyint", "bigint", "decimal(20,0)", "date", "string"]
    assert tuple(frame.where("a").head()) == (True, -1, 2**32 - 1, 2**64 - 1, datetime.date(2001, 1, 1), "x")


def test_filters_reach_the_database_and_change_no_answer(spark, database, name):
    rows = [(index, word, None if index % 3 else index) for index, word in enumerate(["a", "A", "b", "B ", "é", None])]
    local = spark.createDataFrame(rows, "id int, word string, some long")
    write(local, database, name)
    table = read(spark, database, name)
    for condition in ["word = 'a'", "word != 'a'", "word < 'a'", "NOT word IN ('a', 'b')", "id > 2 OR some IS NULL"]:
        assert sorted(table.where(condition).collect()) == sorted(local.where(condition).collect()), condition
    plan = table.where("id >= 4 AND word IN ('é', 'x') AND length(word) = 1").select("some")._explain_string(True)
    assert ">= 4)" in plan.partition("pushed: [")[2] and PASSWORD not in plan
    assert "LIMIT 2" in table.limit(2)._explain_string(True) and table.limit(2).count() == 2


def test_partitions_are_cut_where_spark_cuts_them(spark, database, name):
    write(spark.range(-5, 110).selectExpr("nullif(id, 50) AS id"), database, name)
    ranges = read(spark, database, name, partitionColumn="id", lowerBound=0, upperBound=103, numPartitions=4)
    sizes = ranges.selectExpr("spark_partition_id() AS p").groupBy("p").count().orderBy("p")
    assert [row[1] for row in sizes.collect()] == [33, 24, 25, 33]
    properties = {key: database.options[key] for key in ("user", "password")}
    chosen = spark.read.jdbc(database.options["url"], name, predicates=["id < 0", "id > 107"], properties=properties)
    assert (chosen.count(), chosen.rdd.getNumPartitions()) == (7, 2)


def test_modes(spark, database, name):
    write(spark.range(3), database, name)
    with pytest.raises(PySparkException, match="TABLE_OR_VIEW_ALREADY_EXISTS"):
        write(spark.range(3), database, name)
    write(spark.range(9), database, name, "ignore")
    write(spark.range(2), database, name, "append")
    assert database.sql(f"SELECT count(*) FROM {name}") == [("5",)]
    write(read(spark, database, name).selectExpr("id + 1 AS id"), database, name, "overwrite", truncate=True)
    write(read(spark, database, name).selectExpr("id * 2 AS doubled"), database, name, "overwrite")
    assert database.sql(f"SELECT sum(doubled) FROM {name}") == [("18",)]


@pytest.mark.parametrize(("saving", "truncate"), [("append", False), ("overwrite", False), ("overwrite", True)])
def test_a_write_that_fails_changes_nothing(spark, database, name, saving, truncate):
    write(spark.range(3), database, name)
    failing = spark.range(0, 40000, 1, 4).selectExpr("IF(id = 39999, raise_error('boom'), id) AS id")
    with pytest.raises(PySparkException, match="boom"):
        write(failing, database, name, saving, truncate=truncate)
    assert database.sql(f"SELECT count(*) FROM {name}") == [("3",)]
    tables = {table for (table,) in database.sql("SELECT table_name FROM information_schema.tables")}
    assert {table for table in tables if table.startswith("firesteel")} <= {"firesteel_batches_v1"}


def test_upsert_and_versions(spark, database, name):
    def upsert(rows, version):
        frame = spark.createDataFrame(rows, "k string, v int").coalesce(1)
        write(frame, database, name, "append", upsertKeys="k", txnAppId=name, txnVersion=version)

    upsert([("a", 1), ("A", 2)], 0)
    upsert([("a", 3), ("b", 4), ("b", 5)], 1)
    upsert([("a", 99)], 1)
    assert sorted(database.sql(f"SELECT k, v FROM {name}")) == [("A", "2"), ("a", "3"), ("b", "5")]
    with pytest.raises(PySparkException, match="unique"):
        write(spark.sql("SELECT 'c' AS k, 1 AS v"), database, name, "append", upsertKeys="v")


def test_tls_is_checked_as_far_as_it_is_asked(spark, database):
    def connect(host, **options):
        url = database.options["url"].replace("127.0.0.1", host)
        return read(spark, database, "(SELECT 1 AS one) q", url=url, **options).count()

    authority = str(database.folder / "ca.pem")
    assert connect("localhost", sslmode="verify-full", sslrootcert=authority) == 1
    assert connect("127.0.0.1", sslmode="require") == connect("127.0.0.1", sslmode="disable") == 1
    for host, trusted in [("127.0.0.1", {"sslrootcert": authority}), ("localhost", {})]:
        with pytest.raises(PySparkException, match=r"(?i)certificate"):
            connect(host, sslmode="verify-full", **trusted)


def test_a_password_is_never_shown(spark, postgres, name):
    url = f"{postgres.options['url']}?user=tester&password="
    with pytest.raises(PySparkException, match="FAILED_JDBC") as refusal:
        spark.read.jdbc(url + "wrong-password", "t").count()
    assert "wrong-password" not in str(refusal.value)
    postgres.sql(f"CREATE TABLE {name} (id int)")
    spark.sql(f"CREATE TABLE {name} USING jdbc OPTIONS (url '{url}{PASSWORD}', dbtable '{name}')")
    spark.sql(f"INSERT INTO {name} VALUES (4)")
    assert spark.table(name).head()[0] == 4
    for statement in ("SHOW CREATE TABLE", "DESCRIBE EXTENDED", "EXPLAIN EXTENDED SELECT * FROM"):
        assert PASSWORD not in str(spark.sql(f"{statement} {name}").collect())
    spark.sql(f"DROP TABLE {name}")
    with pytest.raises(PySparkException, match=r"UNSUPPORTED_FEATURE.*oracle"):
        spark.read.jdbc("jdbc:oracle:thin:@127.0.0.1", "t").count()
