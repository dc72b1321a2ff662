"""The Python side of streams: `foreachBatch` for Structured Streaming, and DStreams as a layer on RDDs."""

from __future__ import annotations

import sys
from types import ModuleType

import pyspark


def supply_dstreams() -> None:
    """Takes the place of `pyspark.streaming`, which needs a JVM. Nothing of ours is loaded until it is used."""

    def find(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        from firesteel.streaming import context, dstream, kafka

        return getattr(next((module for module in (dstream, kafka) if hasattr(module, name)), context), name)

    for suffix in ("", ".context", ".dstream", ".listener", ".kafka"):
        module = sys.modules[f"pyspark.streaming{suffix}"] = ModuleType(f"pyspark.streaming{suffix}")
        vars(module).update(__getattr__=find, __path__=[], __all__=["StreamingContext", "DStream", "StreamingListener"])
    vars(pyspark)["streaming"] = sys.modules["pyspark.streaming"]


def main() -> None:
    """What the server runs for a remote client's `foreachBatch`."""
    # The Connect client takes a main module with no file for its own test run.
    sys.modules["__main__"].__file__ = __file__
    from firesteel.streaming.batch_function import serve_remote_client

    serve_remote_client()
