"""What `firesteel shell` runs: Python's own prompt, with `spark`, `sc` and `sql` ready."""

from __future__ import annotations

import code
import os
import sys
from pathlib import Path

import firesteel
from firesteel.engine import EngineError
from firesteel.submit import become_main


def main() -> None:
    names = vars(become_main(""))
    try:
        spark = firesteel.session()
    except EngineError as error:
        sys.exit(str(error))
    names.update(spark=spark, sql=spark.sql)
    banner = f"Firesteel {firesteel.__version__}, as Spark {spark.version}. `spark` is ready"
    # A plain Connect client has no context.
    if context := vars(spark).get("_context"):
        names.update(sc=context)
        banner += f", and so is `sc` (master {context.master})"
        banner += f".\nThe web UI is at {context.uiWebUrl}" if context.uiWebUrl else ""
    if not sys.stdin.isatty():
        exec(compile(sys.stdin.read(), "<stdin>", "exec", dont_inherit=True), names)
        return
    # It turns on completion and history, as for `python` itself.
    getattr(sys, "__interactivehook__", lambda: None)()
    if (startup := Path(os.environ.get("PYTHONSTARTUP", ""))).is_file():
        exec(compile(startup.read_bytes(), startup, "exec", dont_inherit=True), names)
    code.interact(banner, local=names, exitmsg="")
