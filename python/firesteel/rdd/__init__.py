"""Resilient distributed datasets, on the same engine as DataFrames.

An RDD is a lazy lineage. Narrow steps fuse into one Python function, which the engine runs over each partition of a
DataFrame. Between such stages, elements travel as pickled chunks that the engine routes, keeps and spills without
looking inside. Python schedules nothing.
"""

from __future__ import annotations

from firesteel.rdd.actions import BoundedFloat
from firesteel.rdd.narrow import RDDBarrier
from firesteel.rdd.saving import Saving
from firesteel.rdd.shuffle import Partitioner, portable_hash


class RDD(Saving):
    """Its methods are in the classes that it inherits, a module for each kind."""

    def __class_getitem__(cls, _: object) -> type:
        return cls


__all__ = ["RDD", "BoundedFloat", "Partitioner", "RDDBarrier", "portable_hash"]
