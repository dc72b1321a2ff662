"""Runs a page of the documentation.

Its `sh` blocks are run in order. A `text` block is part of the output of the block before it, and a block whose first
line is `# NAME.EXTENSION` is that file. `console` blocks are for what cannot be run here.
"""

import re
import sys
from pathlib import Path

from conftest import PLAIN_ENVIRONMENT, ROOT

from firesteel.engine import binary


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(page, shell, *programs, **environment):
    (tools := shell.temporary / "bin").mkdir()
    (tools / "firesteel").symlink_to(binary())
    (shell.folder / "packaging").symlink_to(ROOT / "packaging")
    path = [tools, *(program.parent for program in programs), Path(sys.executable).parent, PLAIN_ENVIRONMENT["PATH"]]
    environment |= {"PATH": ":".join(map(str, path)), "HOME": str(shell.temporary)}
    output = None
    for kind, text in blocks_of(page):
        if name := re.match(r"# (\S+\.\w+)\n", text):
            shell.write(name[1], text)
        elif kind == "sh":
            output = shell.run("bash", "-euo", "pipefail", "-c", text, **environment)
        elif kind == "text":
            assert text in output
    assert output is not None
