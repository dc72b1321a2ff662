"""Local properties, job groups and the status tracker.

A job is one request to run a plan. Its group travels with it as a tag, which is what the engine cancels by.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

GROUP = "spark.jobGroup.id"
DESCRIPTION = "spark.job.description"
# As `spark.ui.retainedJobs` has it.
_MOST_FINISHED_JOBS = 1000

_thread = threading.local()


def local_properties() -> dict[str, str]:
    """The calling thread's, to read and to change."""
    return vars(_thread)


def inheriting(target: Callable[..., Any]) -> Callable[..., Any]:
    """`target`, which in any thread runs under the properties that this one has now."""
    properties = dict(local_properties())

    @functools.wraps(target)
    def inherit(*args: Any, **kwargs: Any) -> Any:
        local_properties().clear()
        local_properties().update(properties)
        return target(*args, **kwargs)

    return inherit


def group_tag(group: str) -> str:
    """A tag cannot hold a comma."""
    return "group-" + group.encode().hex()


class SparkJobInfo(NamedTuple):
    jobId: int
    stageIds: list[int]
    status: str


class SparkStageInfo(NamedTuple):
    stageId: int
    currentAttemptId: int
    name: str
    numTasks: int
    numActiveTasks: int
    numCompletedTasks: int
    numFailedTasks: int


class _Job(NamedTuple):
    group: str | None
    name: str
    status: str


class StatusTracker:
    """Shows each job as one stage of one task, under the job's own id."""

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._jobs: dict[int, _Job] = {}

    def track(self, responses: Iterable[Any]) -> Iterator[Any]:
        number, properties = next(self._ids), local_properties()
        job = self._jobs[number] = _Job(properties.get(GROUP), properties.get(DESCRIPTION, f"job {number}"), "RUNNING")
        status = "FAILED"
        try:
            with contextlib.suppress(GeneratorExit):
                yield from responses
            status = "SUCCEEDED"
        finally:
            self._jobs[number] = job._replace(status=status)
            if len(self._jobs) > 2 * _MOST_FINISHED_JOBS:
                for old in self._select(lambda it: it.status != "RUNNING")[:-_MOST_FINISHED_JOBS]:
                    self._jobs.pop(old, None)

    def _select(self, test: Callable[[_Job], bool]) -> list[int]:
        return [number for number, job in self._jobs.copy().items() if test(job)]

    def getJobIdsForGroup(self, jobGroup: str | None = None) -> list[int]:
        return self._select(lambda job: job.group == jobGroup)[::-1]

    def getActiveJobsIds(self) -> list[int]:
        return self._select(lambda job: job.status == "RUNNING")

    getActiveStageIds = getActiveJobsIds

    def getJobInfo(self, jobId: int) -> SparkJobInfo | None:
        job = self._jobs.get(jobId)
        return SparkJobInfo(jobId, [jobId], job.status) if job else None

    def getStageInfo(self, stageId: int) -> SparkStageInfo | None:
        if (job := self._jobs.get(stageId)) is None:
            return None
        active, completed, failed = (int(job.status == status) for status in ("RUNNING", "SUCCEEDED", "FAILED"))
        return SparkStageInfo(stageId, 0, job.name, 1, active, completed, failed)

    def getExecutorInfos(self) -> list[Any]:
        raise NotImplementedError("[UNSUPPORTED_FEATURE] Firesteel does not support StatusTracker.getExecutorInfos.")
