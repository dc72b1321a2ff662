"""Makes the Connect client's `pyspark.ml` take the calls that classic Spark's takes."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from firesteel.import_hook import after_import


def adapt_learning() -> None:
    after_import("pyspark.ml.util", _keep_keyword_arguments)
    after_import("pyspark.ml.wrapper", _let_params_be_cleared)
    after_import("pyspark.ml.feature", _give_index_of_term)
    after_import("pyspark.ml.connect.readwrite", _give_writers_a_format)
    after_import("pyspark.ml.connect.serialize", _give_matrices_as_classic_does)


def _let_params_be_cleared() -> None:
    """The client's `clear` does nothing at all."""
    sys.modules["pyspark.ml.wrapper"].JavaParams.clear = sys.modules["pyspark.ml.param"].Params.clear


def _give_index_of_term() -> None:
    def index_of(self: Any, term: Any) -> int:
        terms = sys.modules["pyspark.sql"].SparkSession.active().createDataFrame([([term],)], ["terms"])
        hashed = self.transform(terms, {self.inputCol: "terms", self.outputCol: "counts"})
        return int(hashed.first().counts.indices[0])

    sys.modules["pyspark.ml.feature"].HashingTF.indexOf = index_of


def _give_writers_a_format() -> None:
    def choose_format(self: Any, source: str) -> Any:
        if source.lower() != "internal":
            raise NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support saving models as `{source}`.")
        return self

    sys.modules["pyspark.ml.connect.readwrite"].RemoteMLWriter.format = choose_format


def _give_matrices_as_classic_does() -> None:
    """There `isTransposed` is 0 or 1, which shows when a matrix is printed."""
    serialize = vars(sys.modules["pyspark.ml.connect.serialize"])
    read = serialize["deserialize_param"]

    def read_param(literal: Any) -> Any:
        value = read(literal)
        if hasattr(value, "isTransposed"):
            value.isTransposed = int(value.isTransposed)
        return value

    serialize["deserialize_param"] = read_param


def _keep_keyword_arguments() -> None:
    """The client sends only the positional arguments of a method that gives a DataFrame."""
    util = vars(sys.modules["pyspark.ml.util"])
    remote = util.get("try_remote_attribute_relation")
    if remote is None:  # before PySpark 4.0
        return

    def by_position(method: Callable[..., Any]) -> Callable[..., Any]:
        send = remote(method)

        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(method).bind(*args, **kwargs)
            bound.apply_defaults()
            return send(*bound.args, **bound.kwargs)

        return call

    util["try_remote_attribute_relation"] = by_position
