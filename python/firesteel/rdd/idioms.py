"""Recognizes the small functions that RDD programs are full of, so that their work runs without calling them.

A function is one of them only if its bytecode is the very same, so the result is exactly what it would have given.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any


def _is_like(function: Any, model: Any, constants: Sequence[Any] | None = None) -> bool:
    """`constants` stand for the model's own."""
    if type(function) is not FunctionType:
        return False
    code, known = function.__code__, model.__code__
    return bool(
        (code.co_code, code.co_names, code.co_argcount) == (known.co_code, known.co_names, known.co_argcount)
        and code.co_kwonlyargcount == 0
        and list(map(repr, code.co_consts)) == list(map(repr, constants or known.co_consts))
    )


def adds(function: Any) -> bool:
    return function is operator.add or _is_like(function, lambda a, b: a + b)


def pairs_with_one(function: Any) -> bool:
    return _is_like(function, lambda key: (key, 1))


def splits_at_white_space(function: Any) -> bool:
    return function is str.split or _is_like(function, lambda line: line.split())


def separator_of(function: Any) -> str | None:
    """If all that it does is split a string at some printable ASCII or tabs."""
    constants = function.__code__.co_consts if type(function) is FunctionType else ()
    separator = constants[-1] if constants else None
    if type(separator) is not str or not (separator.isascii() and separator.replace("\t", " ").isprintable()):
        return None
    return separator if separator and _is_like(function, lambda line: line.split(","), constants) else None
