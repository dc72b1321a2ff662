"""Imports the Connect client in under half of its usual time.

Most of that time is pandas, which the client names at the top of two modules and which many scripts never need. Those
modules get a stand-in that imports the real one at first use.
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pyspark.sql.pandas import utils as requirements

_PANDAS_MODULES = ("pandas", "pandas.api.types")


class _StandIn(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._importer = threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        if name == "__path__":
            raise AttributeError(name)
        if name == "DataFrame" and sys.modules.get("pandas") is self and self._importer == threading.get_ident():
            return Any  # For an annotation.
        if name.startswith("is_"):
            return lambda *args: getattr(self._real(), name)(*args)
        return getattr(self._real(), name)

    def _real(self) -> ModuleType:
        _withdraw_stand_ins()
        return importlib.import_module(self.__name__)


def _withdraw_stand_ins() -> None:
    for name in _PANDAS_MODULES:
        if isinstance(sys.modules.get(name), _StandIn):
            del sys.modules[name]


def import_client() -> None:
    if "pyspark.sql.connect.session" in sys.modules:
        return
    # The client takes a program with no file, such as that of `python -c`, for its own doctests, and looks for Spark.
    main = sys.modules["__main__"]
    if main.__spec__ is None and not hasattr(main, "__file__"):
        main.__spec__ = ModuleSpec("__main__", main.__loader__)  # type: ignore[arg-type]
    # Without pinned threads the client does not wrap each Column method to capture its caller's stack.
    os.environ.setdefault("PYSPARK_PIN_THREAD", "false")
    check_pandas, was_collecting = requirements.require_minimum_pandas_version, gc.isenabled()
    if "pandas" not in sys.modules:
        sys.modules.update({name: _StandIn(name) for name in _PANDAS_MODULES})
        requirements.require_minimum_pandas_version = lambda: None
    gc.disable()
    try:
        importlib.import_module("pyspark.sql.connect.session")
    except ModuleNotFoundError:
        # This client wants more of pandas than the stand-ins have.
        _withdraw_stand_ins()
        importlib.import_module("pyspark.sql.connect.session")
    finally:
        _withdraw_stand_ins()
        requirements.require_minimum_pandas_version = check_pandas
        if was_collecting:
            gc.enable()
