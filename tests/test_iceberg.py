"""Iceberg tables that `pyiceberg` wrote."""

import datetime
import decimal

import fastavro
import pyarrow as pa
import pytest
from pyarrow import parquet
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import LongType, StringType
from pyspark.errors import PySparkException


@pytest.fixture
def create(tmp_path):
    catalog = SqlCatalog("tests", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    return lambda schema: catalog.create_table("db.t", schema)


def read(spark, table, **options):
    return spark.read.format("iceberg").options(**options).load(table.metadata_location)


def test_types_snapshots_and_renamed_columns(spark, create):
    def rows(*ids):
        moment = datetime.datetime(2020, 1, 2, 3, 4, 5, 6)
        constants = {
            "n": decimal.Decimal("1.25"),
            "day": moment.date(),
            "clock": moment,
            "items": [1, None],
            "s": {"a": 1},
        }
        return pa.Table.from_pylist([{"id": index, "part": f"p{index % 2}", **constants} for index in ids])

    table = create(rows(0).schema)
    assert read(spark, table).count() == 0
    with table.update_spec() as spec:
        spec.add_identity("part")
    table.append(rows(1, 2, 3))
    first = table.current_snapshot().snapshot_id
    table.append(rows(4, 5))
    table.delete("id = 2")
    with table.update_schema() as schema:
        schema.rename_column("id", "key").rename_column("s.a", "b").delete_column("n").add_column(
            ("s", "c"), LongType()
        )
    with table.update_schema() as schema:
        schema.add_column("id", StringType())
    assert read(spark, table).orderBy("key").toArrow().to_pylist() == table.scan().to_arrow().sort_by("key").to_pylist()
    assert read(spark, table).where("key > 3 AND part = 'p1'").count() == 1
    assert read(spark, table, **{"snapshot-id": first}).orderBy("id").toArrow().to_pylist() == rows(1, 2, 3).to_pylist()
    with pytest.raises(PySparkException, match=r"UNSUPPORTED_FEATURE.*writing Iceberg"):
        spark.range(1).write.format("iceberg").save(table.location())


@pytest.mark.parametrize("content", [1, 2])
def test_position_deletes_apply_and_equality_deletes_are_refused(spark, create, tmp_path, content):
    """`pyiceberg` writes no files of deletes, so one is added to its manifests here."""

    def rewrite(source, target, change):
        with open(source.removeprefix("file://"), "rb") as file:
            reader = fastavro.reader(file)
            records, metadata = change(list(reader)), {k: v for k, v in reader.metadata.items() if "avro." not in k}
        with open(target.removeprefix("file://"), "wb") as file:
            fastavro.writer(file, reader.writer_schema, records, metadata=metadata)

    table = create(pa.schema({"id": pa.int64()}))
    table.append(pa.table({"id": range(20000)}))
    data, deletes, manifest = (
        next(iter(table.scan().plan_files())).file.file_path,
        tmp_path / "d.parquet",
        f"{tmp_path}/m.avro",
    )
    parquet.write_table(pa.table({"file_path": [data] * 3, "pos": [0, 9000, 19999]}), deletes)
    listed = {
        "content": content,
        "file_path": str(deletes),
        "file_size_in_bytes": deletes.stat().st_size,
        "record_count": 3,
    }
    listed |= {"lower_bounds": None, "upper_bounds": None}
    snapshot = table.current_snapshot()
    original = snapshot.manifests(table.io)[0].manifest_path
    rewrite(original, manifest, lambda entries: [{**entries[0], "data_file": entries[0]["data_file"] | listed}])
    rewrite(
        snapshot.manifest_list,
        snapshot.manifest_list,
        lambda it: [*it, {**it[0], "manifest_path": manifest, "content": 1}],
    )
    if content == 1:
        assert {row.id for row in read(spark, table).collect()} == set(range(20000)) - {0, 9000, 19999}
    else:
        with pytest.raises(PySparkException, match=r"UNSUPPORTED_FEATURE.*equality deletes"):
            read(spark, table).count()
