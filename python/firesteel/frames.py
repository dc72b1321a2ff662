"""Makes DataFrames eager, as they are in classic Spark.

The engine analyzes each DataFrame when it is made and keeps the result. Its plan is then replaced by a reference to
that, so a mistake raises at the line that made it, a view is looked up once, and the next request is one node long.
"""

from __future__ import annotations

import copy
import functools
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql.connect import plan, proto
from pyspark.sql.connect.column import Column
from pyspark.sql.connect.dataframe import DataFrame

from firesteel.client import Client, unused_plans

# Plans that the client makes only to run them at once, or that already name something kept.
_LAZY_PLANS = {"ShowString", "HtmlString", "CachedRemoteRelation", "StatCov", "StatCorr", "StatApproxQuantile"}

# Marks, in a request's bytes, a column of an outer query that has not been written yet.
_OUTER_MARK = "firesteel.outer"


class Retained(plan.LogicalPlan):
    """A plan that the engine holds, for as long as this object lives."""

    def __init__(self, original: plan.LogicalPlan) -> None:
        self._child = None
        self._id: int = original._plan_id
        self._observations = getattr(original, "observations", {})
        self._reference = proto.Relation()
        self._reference.common.plan_id = self._id
        self._reference.cached_remote_relation.relation_id = str(self._id)

    @property
    def _plan_id(self) -> int:
        return self._id

    @property
    def observations(self) -> dict[str, Any]:
        return self._observations

    def plan(self, session: Any) -> Any:
        return self._reference

    def __deepcopy__(self, memo: object) -> Retained:
        return self

    def __del__(self, release: Any = unused_plans.append) -> None:
        release(self._id)


def _retain(original: plan.LogicalPlan, session: Any) -> plan.LogicalPlan:
    client = getattr(session, "_client", None)
    if not isinstance(client, Client) or isinstance(original, Retained) or type(original).__name__ in _LAZY_PLANS:
        return original
    relation = original.plan(client)
    relation.common.plan_id = original._plan_id
    try:
        client.retain(relation)
    except AnalysisException:
        if _OUTER_MARK.encode() in relation.SerializeToString():
            return original
        raise
    return Retained(original)


def _outer(column: Any) -> Any:
    expression = copy.copy(column._expr)
    expression.origin = proto.Origin(python_origin=proto.PythonOrigin(fragment=_OUTER_MARK))
    return Column(expression)


def _allow_frames_of_other_sessions() -> None:
    check: Any = getattr(DataFrame, "_check_same_session", None)

    def check_unless_retained(self: Any, other: Any) -> Any:
        return other if isinstance(getattr(other, "_plan", None), Retained) else check(self, other)

    DataFrame._check_same_session = check_unless_retained  # type: ignore[method-assign]


def _retain_each_new_frame() -> None:
    frame: Any = DataFrame
    make = frame.__init__

    def make_eagerly(self: Any, plan: Any, session: Any) -> None:
        # PySpark 4.0 initializes each frame twice.
        if "_plan" not in vars(self):
            make(self, _retain(plan, session), session)

    # PySpark 3.5 gives a frame its plan afterwards.
    if with_plan := getattr(frame, "withPlan", None):
        frame.withPlan = staticmethod(lambda plan, session: with_plan(_retain(plan, session), session))
    else:
        frame.__init__ = make_eagerly


def _keep_in_its_session(name: str) -> None:
    """PySpark gives a checkpoint to the active session, which need not be the one that holds it."""
    original = getattr(DataFrame, name)

    @functools.wraps(original)
    def checkpoint(self: Any, *args: Any, **kwargs: Any) -> Any:
        kept = original(self, *args, **kwargs)
        kept._session = kept._plan._spark_session = self._session
        return kept

    setattr(DataFrame, name, checkpoint)


def install() -> None:
    for name in {"checkpoint", "localCheckpoint"} & vars(DataFrame).keys():
        _keep_in_its_session(name)
    _retain_each_new_frame()
    _allow_frames_of_other_sessions()
    if hasattr(Column, "outer"):
        Column.outer = _outer  # type: ignore[method-assign, assignment]
