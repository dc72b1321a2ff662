"""Puts Firesteel behind the stock classes of `pyspark.mllib.linalg.distributed`, where they expect a JVM.

Nothing of ours is loaded until `pyspark.mllib` is.
"""

from __future__ import annotations

import sys

from firesteel.import_hook import after_import


def supply_matrices() -> None:
    after_import("pyspark.mllib", _replace_gateway)
    after_import("pyspark.mllib.linalg.distributed", _adapt_classes)


def _replace_gateway() -> None:
    from firesteel.matrices import gateway

    sys.modules["pyspark.mllib.common"] = gateway
    for name in ("rdd", "context"):
        sys.modules.setdefault(f"pyspark.core.{name}", sys.modules[f"pyspark.{name}"])


def _adapt_classes() -> None:
    from firesteel.matrices import gateway

    gateway.adapt(sys.modules["pyspark.mllib.linalg.distributed"])
