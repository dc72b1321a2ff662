"""What `firesteel submit` runs: the user's script as `__main__`, with the builder pointed at Firesteel."""

from __future__ import annotations

import json
import os
import sys
from types import ModuleType, TracebackType

import firesteel


def main() -> None:
    """`sys.argv` is `-c`, the script and the script's arguments."""
    del sys.argv[0]
    script = os.path.abspath(sys.argv[0])
    module = become_main(os.path.dirname(script))
    module.__file__ = script
    with open(script, "rb") as source:
        text = source.read()
    sys.excepthook = _print_from_the_script_on
    exec(compile(text, script, "exec", dont_inherit=True), vars(module))


def become_main(folder: str) -> ModuleType:
    """A fresh `__main__` on Firesteel, which imports from this folder and from `--py-files`."""
    settings = json.loads(os.environ.get("FIRESTEEL_SETTINGS", "{}"))
    libraries = [os.path.abspath(path) for path in settings.get("spark.submit.pyFiles", "").split(",") if path]
    folders = [os.path.dirname(path) if path.endswith(".py") else path for path in libraries]
    sys.path[:] = [folder, *folders, *filter(None, sys.path)]
    firesteel.enable()
    module = sys.modules["__main__"] = ModuleType("__main__")
    return module


def _print_from_the_script_on(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    while trace and trace.tb_frame.f_code.co_filename in ("<string>", __file__):
        trace = trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(trace), trace)
