"""Installs Firesteel outside the checkout, as a user would. Run with `--install`."""

import sys

import pytest
from conftest import ROOT

BUILD_SECONDS = 3600


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_example(shell, request, source):
    if not request.config.getoption("--install"):
        pytest.skip("takes minutes: give --install")
    apart = {"PYTHONPATH": "", "PYSPARK_PYTHON": "", "FIRESTEEL_BINARY": ""}
    shell.run(sys.executable, "-m", "venv", "env")
    tools = shell.folder / "env/bin"
    origin = f"git+file://localhost{ROOT}"
    if source == "wheel":
        shell.run(tools / "pip", "wheel", "--no-deps", ROOT, timeout=BUILD_SECONDS, **apart)
        origin = next(shell.folder.glob("*.whl")).as_uri()
    shell.run(tools / "pip", "install", f"firesteel[client] @ {origin}", timeout=BUILD_SECONDS, **apart)

    example = ROOT / "examples/log_mining.py"
    assert "2000000" in shell.run(tools / "firesteel", "submit", example, **apart)
    assert "2000000" in shell.run(tools / "python", example, FIRESTEEL_ENABLE="1", **apart)
