"""Makes users' functions behave as under classic Spark, where the Connect client differs."""

from __future__ import annotations

import copy
import pickle
from typing import Any

from pyspark import cloudpickle
from pyspark.sql.connect import functions
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.udf import UserDefinedFunction

from firesteel import barrier
from firesteel.rdd.lineage import routed


class _Frozen:
    """Pickles as the function did when this was made."""

    def __init__(self, function: Any) -> None:
        self._pickled = cloudpickle.dumps(function)

    def __reduce__(self) -> Any:
        return pickle.loads, (self._pickled,)


def _freeze_functions_at_their_first_call() -> None:
    """Connect pickles a function with each plan, and so sees later changes of the values that it has captured."""
    build = UserDefinedFunction._build_common_inline_user_defined_function

    def build_frozen(self: Any, *args: Any, **kwargs: Any) -> Any:
        if "_frozen" not in vars(self):
            self._frozen = _Frozen(self.func)
        frozen = copy.copy(self)
        frozen.func = self._frozen
        return build(frozen, *args, **kwargs)

    UserDefinedFunction._build_common_inline_user_defined_function = build_frozen  # type: ignore[method-assign]


def _honour_barriers(name: str) -> None:
    map_partitions = getattr(DataFrame, name)

    def map_together(self: Any, func: Any, schema: Any, barrier: bool = False, *args: Any, **kwargs: Any) -> Any:
        if not barrier or not hasattr(self._session, "_context"):
            return map_partitions(self, func, schema, barrier, *args, **kwargs)
        return _as_barrier_stage(self, func, lambda work: map_partitions(self, work, schema, False, *args, **kwargs))

    setattr(DataFrame, name, map_together)


def _as_barrier_stage(frame: Any, function: Any, apply: Any) -> Any:
    tasks = frame.rdd.getNumPartitions()
    work = barrier.together(frame._session.sparkContext, tasks, function)
    mapped = apply(lambda batches: work(batches))
    # An exchange runs all partitions at once, however few of them the query goes on to read.
    placed = mapped.select(functions.struct("*").alias("row"), functions.spark_partition_id().alias("target"))
    return routed(placed, tasks).select("row.*")


def install() -> None:
    _freeze_functions_at_their_first_call()
    for name in ("mapInPandas", "mapInArrow"):
        _honour_barriers(name)
