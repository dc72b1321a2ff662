"""Recognizes the small functions that RDD programs are full of, so that their work runs without calling them.

A function is one of them only if its bytecode is the very same, so the result is exactly what it would have given.
"""

from __future__ import annotations

import operator
from types import FunctionType
from typing import Any


def _is_like(function: Any, model: Any) -> bool:
    if type(function) is not FunctionType:
        return False
    code, known = function.__code__, model.__code__
    return bool(
        (code.co_code, code.co_argcount, code.co_kwonlyargcount) == (known.co_code, known.co_argcount, 0)
        and list(map(repr, code.co_consts)) == list(map(repr, known.co_consts))
    )


def adds(function: Any) -> bool:
    return function is operator.add or _is_like(function, lambda a, b: a + b)


def pairs_with_one(function: Any) -> bool:
    return _is_like(function, lambda key: (key, 1))
