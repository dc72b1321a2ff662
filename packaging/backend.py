"""Maturin's build backend, which also brings `protoc` to a machine that lacks it.

The crate with Spark Connect's messages compiles them as it builds, and `grpcio-tools` carries a compiler.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def _has_protoc() -> bool:
    return bool(os.environ.get("PROTOC") or shutil.which("protoc"))


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*maturin.get_requires_for_build_wheel(config_settings), *([] if _has_protoc() else ["grpcio-tools"])]


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        if not _has_protoc():
            protoc = Path(folder, "protoc")
            protoc.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m grpc_tools.protoc "$@"\n')
            protoc.chmod(0o700)
            os.environ["PROTOC"] = str(protoc)
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
