"""Gives DataFrames and readers the RDD methods that the Connect client lacks."""

from __future__ import annotations

import inspect
from typing import Any

from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.readwriter import DataFrameReader
from pyspark.sql.types import StringType

from firesteel.rdd import RDD
from firesteel.rdd.lineage import relation_frame
from firesteel.rdd.saving import as_text
from firesteel.rdd.sources import of_frame


def _taking_rdds(format: str) -> Any:
    read = getattr(DataFrameReader, format)
    signature = inspect.signature(read)

    def read_any(reader: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(path, RDD):
            return read(reader, path, *args, **kwargs)
        options = dict(list(signature.bind(reader, path, *args, **kwargs).arguments.items())[2:])
        reader._set_opts(**options)
        lines = path.map(as_text).toDF(StringType())

        def fill(relation: Any) -> None:
            relation.parse.input.CopyFrom(lines._plan.plan(lines._session.client))
            relation.parse.format = relation.parse.ParseFormat.Value(f"PARSE_FORMAT_{format.upper()}")
            relation.parse.options.update({key: str(value) for key, value in reader._options.items()})
            if reader._schema:
                relation.parse.schema.unparsed.data_type_string = reader._schema

        return relation_frame(reader._client, fill)

    return read_any


def install() -> None:
    frame: Any = DataFrame
    frame.rdd = property(of_frame)
    frame.toJSON = lambda self, use_unicode=True: of_frame(self.selectExpr("to_json(struct(*))")).keys()
    for name in ("csv", "json"):
        setattr(DataFrameReader, name, _taking_rdds(name))
