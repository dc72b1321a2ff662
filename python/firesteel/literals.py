"""Two places where the Connect client tells the engine less about a value than classic PySpark does."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from pyspark.sql.connect import plan
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.expressions import LiteralExpression
from pyspark.sql.types import DecimalType


def _type_of(number: Decimal) -> DecimalType:
    _, digits, exponent = number.as_tuple()
    scale = max(0, -int(exponent))
    return DecimalType(max(len(digits) + max(0, int(exponent)), scale), scale)


def install() -> None:
    literal: Any = LiteralExpression
    frame: Any = DataFrame
    infer, fill = literal._infer_type, frame.fillna

    def infer_exactly(value: Any) -> Any:
        return _type_of(value) if isinstance(value, Decimal) and value.is_finite() else infer(value)

    def fill_by_name(self: Any, value: Any, subset: Any = None) -> Any:
        if not (isinstance(value, dict) and len(value) == 1):
            return fill(self, value, subset)
        # A lone value fills only columns of its own kind, where each of several is cast to its column's type.
        return DataFrame(plan.NAFill(self._plan, [*value] * 2, [*value.values()] * 2), self._session)

    literal._infer_type, frame.fillna = staticmethod(infer_exactly), fill_by_name
