"""Makes the Connect client's `pyspark.ml` take the calls that classic Spark's takes."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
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
        "wrapper": _adapt_wrappers,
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


def _adapt_wrappers() -> None:
    wrapper, util = sys.modules["pyspark.ml.wrapper"], sys.modules["pyspark.ml.util"]
    # The client's `clear` does nothing at all.
    wrapper.JavaParams.clear = sys.modules["pyspark.ml.param"].Params.clear
    # Before 4.0 the client has no models.
    if hasattr(util, "RemoteModelRef"):
        _show_methods_their_params(wrapper.JavaModel, util)
        _give_getters_to_java_objects(wrapper.JavaEstimator)


def _give_getters_to_java_objects(estimator: Any) -> None:
    """Scripts read a tuned model's parameters as `model._java_obj.getRegParam()`, or from its `parent()`."""
    fit = estimator._fit

    def fit_with_getters(self: Any, dataset: Any) -> Any:
        model, values = fit(self, dataset), self.extractParamMap().items()
        getters = {f"get{it.name[0].upper()}{it.name[1:]}": (lambda value=value: value) for it, value in values}
        # What is fitted may be a plain transformer, which has only a class's name there.
        if not isinstance(model._java_obj, str):
            vars(model._java_obj).update(getters, parent=lambda: SimpleNamespace(**getters))
        return model

    estimator._fit = fit_with_getters


def _show_methods_their_params(model: Any, util: Any) -> None:
    """In classic Spark, a model's methods see the parameters that it had when it last transformed or was copied."""
    transform, copy, call = model._transform, model.copy, model._call_java

    def note(self: Any) -> Any:
        from pyspark.ml.connect.serialize import serialize_ml_params

        client = sys.modules["pyspark.sql"].SparkSession.active().client
        self._transferred = serialize_ml_params(self, client).SerializeToString(deterministic=True)
        return self

    def sending_first(method: Callable[..., Any]) -> Callable[..., Any]:
        """Copies share one model in the engine."""

        def send_and_call(self: Any, *args: Any) -> Any:
            if isinstance(self, model) and isinstance(self._java_obj, util.RemoteModelRef):
                wanted, shared = vars(self).get("_transferred", b""), vars(self._java_obj)
                if shared.get("transferred", b"") != wanted:
                    call(self, "firesteel.setParams", wanted)
                    shared["transferred"] = wanted
            return method(self, *args)

        return send_and_call

    model._transform = lambda self, dataset: transform(note(self), dataset)
    model.copy = lambda self, extra=None: note(copy(self, extra))
    model._call_java = sending_first(call)
    util.invoke_remote_attribute_relation = sending_first(util.invoke_remote_attribute_relation)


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
