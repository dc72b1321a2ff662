"""Gives DataFrames and readers the RDD methods that the Connect client lacks."""

from __future__ import annotations

import os
from typing import Any

from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.readwriter import DataFrameReader

from firesteel.rdd import RDD
from firesteel.rdd.sources import of_frame


def _taking_rdds(read: Any) -> Any:
    """An RDD of lines is written out first, so that it is parsed, and its schema inferred, just as files are."""

    def read_any(reader: DataFrameReader, path: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(path, RDD):
            lines, path = path, os.path.join(path.ctx.private_folder(), "lines")
            lines.saveAsTextFile(path)
        return read(reader, path, *args, **kwargs)

    return read_any


def install() -> None:
    frame: Any = DataFrame
    frame.rdd = property(of_frame)
    frame.toJSON = lambda self, use_unicode=True: of_frame(self.selectExpr("to_json(struct(*))")).keys()
    for name in ("csv", "json"):
        setattr(DataFrameReader, name, _taking_rdds(getattr(DataFrameReader, name)))
