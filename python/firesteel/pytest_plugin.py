"""A `spark` fixture, and a line in pytest's header that says which engine the tests get."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

import firesteel

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# An install that Python reaches through PYTHONPATH has no `.pth` file read for it.
if os.environ.get("FIRESTEEL_ENABLE") == "1":
    firesteel.enable()


def pytest_report_header() -> str:
    scope = "every session" if firesteel.is_enabled() else "its own `spark` fixture only (FIRESTEEL_ENABLE=1 for all)"
    return f"Spark engine: Firesteel {firesteel.__version__} for {scope}"


@pytest.fixture(scope="session")
def spark() -> Iterator[SparkSession]:
    """One Firesteel session for the whole run. A fixture of the same name in a `conftest.py` takes its place."""
    session = firesteel.session()
    yield session
    session.stop()
