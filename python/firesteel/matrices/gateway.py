"""Takes the place of `pyspark.mllib.common`, through which `pyspark.mllib` calls the JVM."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from firesteel.rdd import RDD


class JavaModelWrapper:
    def __init__(self, java_model: Any) -> None:
        self._java_model = java_model
        self._sc = SimpleNamespace(_getJavaStorageLevel=lambda level: level)

    def call(self, name: str, *args: Any) -> Any:
        if call := getattr(self._java_model, "call", None):
            return call(name, *args)
        member = getattr(self._java_model, name)
        return member(*args) if inspect.ismethod(member) else member


def _refuse(what: str, *_args: Any) -> NoReturn:
    raise NotImplementedError(
        f"[UNSUPPORTED_FEATURE] Firesteel does not support {what} of pyspark.mllib. Use pyspark.ml."
    )


def metrics_of(kind: str, held: Any) -> Any:
    from firesteel.matrices.metrics import KINDS

    return KINDS[kind](held.frame)


def callMLlibFunc(name: str, *args: Any) -> Any:
    from firesteel.matrices.kinds import IndexedRowMatrix, RowMatrix

    if name in ("getIndexedRows", "getMatrixEntries", "getMatrixBlocks"):
        return SimpleNamespace(rdd=args[0].records())
    if name == "newRankingMetrics":
        return metrics_of("RankingMetrics", *args)
    if name == "corr":
        from firesteel.matrices.metrics import correlation

        return correlation(*args)
    if name == "colStats":
        return RowMatrix.of(*args).computeColumnSummaryStatistics()
    if kind := {"createRowMatrix": RowMatrix, "createIndexedRowMatrix": IndexedRowMatrix}.get(name):
        return kind.of(*args)
    _refuse(name)


def inherit_doc(cls: type) -> type:
    return cls


callJavaFunc = _py2java = _java2py = _to_java_object_rdd = functools.partial(_refuse, "the models")


def adapt(distributed: ModuleType) -> None:
    """The stock classes would turn an RDD into a DataFrame first, a number at a time."""
    from firesteel.matrices import kinds

    def take_rdds(stock: Any, own: Any, convert: Callable[[Any], Any]) -> None:
        construct = stock.__init__

        @functools.wraps(construct)
        def construct_own(self: Any, *args: Any, **kwargs: Any) -> None:
            given = inspect.signature(construct).bind(self, *args, **kwargs)
            given.apply_defaults()
            _, data, *sizes = given.args
            construct(self, own.of(data.map(convert), *map(int, sizes)) if isinstance(data, RDD) else data, *sizes)

        stock.__init__ = construct_own

    vars(distributed)["JavaObject"] = kinds.Matrix
    take_rdds(distributed.IndexedRowMatrix, kinds.IndexedRowMatrix, distributed._convert_to_indexed_row)
    take_rdds(distributed.CoordinateMatrix, kinds.CoordinateMatrix, distributed._convert_to_matrix_entry)
    take_rdds(distributed.BlockMatrix, kinds.BlockMatrix, distributed._convert_to_matrix_block_tuple)
