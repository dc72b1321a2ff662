"""Makes the Connect client's `pyspark.ml` take the calls that classic Spark's takes."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from firesteel.import_hook import after_import

# The methods that give a DataFrame, and take arguments.
_RELATIONS = {
    "clustering": {"LDAModel": "describeTopics"},
    "feature": {"_LSHModel": "approxNearestNeighbors approxSimilarityJoin", "Word2VecModel": "findSynonyms"},
    "recommendation": {
        "ALSModel": "recommendForAllUsers recommendForAllItems recommendForUserSubset recommendForItemSubset"
    },
    "regression": {"GeneralizedLinearRegressionSummary": "residuals"},
}


def adapt_learning() -> None:
    changes: dict[str, Callable[[], None]] = {
        **{module: functools.partial(_keep_keyword_arguments, module) for module in _RELATIONS},
        "wrapper": _let_params_be_cleared,
        "linalg": _name_types_as_classic_does,
        "feature": _adapt_features,
        "connect.readwrite": _give_writers_a_format,
        "connect.serialize": _give_matrices_as_classic_does,
    }
    for module, change in changes.items():
        if f"pyspark.ml.{module}" in sys.modules:
            change()
        else:
            after_import(f"pyspark.ml.{module}", change)


def _let_params_be_cleared() -> None:
    """The client's `clear` does nothing at all."""
    sys.modules["pyspark.ml.wrapper"].JavaParams.clear = sys.modules["pyspark.ml.param"].Params.clear


def _name_types_as_classic_does() -> None:
    """`printSchema` runs in the client, and would say `vectorudt`."""
    linalg = sys.modules["pyspark.ml.linalg"]
    linalg.VectorUDT.typeName = classmethod(lambda _: "vector")
    linalg.MatrixUDT.typeName = classmethod(lambda _: "matrix")


def _adapt_features() -> None:
    def index_of(self: Any, term: Any) -> int:
        terms = sys.modules["pyspark.sql"].SparkSession.active().createDataFrame([([term],)], ["terms"])
        hashed = self.transform(terms, {self.inputCol: "terms", self.outputCol: "counts"})
        return int(hashed.first().counts.indices[0])

    sys.modules["pyspark.ml.feature"].HashingTF.indexOf = index_of
    _keep_keyword_arguments("feature")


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


def _keep_keyword_arguments(module: str) -> None:
    """The client sends only the positional arguments of a method that gives a DataFrame."""

    def by_position(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(method).bind(*args, **kwargs)
            bound.apply_defaults()
            return method(*bound.args)

        return call

    for name, methods in _RELATIONS[module].items():
        owner = getattr(sys.modules[f"pyspark.ml.{module}"], name)
        for method in methods.split():
            setattr(owner, method, by_position(getattr(owner, method)))
