"""A program on a real pseudo-terminal, as a user would meet it."""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

from conftest import PLAIN_ENVIRONMENT

from firesteel.engine import binary

CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\r")


class Terminal:
    def __init__(self, shell, *arguments, **environment):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
        own = {"TERM": "xterm", "HOME": str(shell.folder), "TMPDIR": str(shell.temporary), "XDG_STATE_HOME": ""}
        environment = {key: it for key, it in (PLAIN_ENVIRONMENT | own | environment).items() if it}
        # `setsid` makes this its controlling terminal, so that Ctrl-C is a signal to its whole group.
        command = ["setsid", "--ctty", binary(), *arguments]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave)
        self.process = subprocess.Popen(command, cwd=shell.folder, env=environment, **streams)
        os.close(slave)
        self.raw, self.seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.master)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """All that was shown, without colours, from the last match to the end of this one."""
        deadline = time.monotonic() + 60
        while True:
            text = CONTROL_SEQUENCE.sub("", self.raw.decode(errors="replace"))[self.seen :]
            if found := re.search(pattern, text, re.DOTALL):
                self.seen += found.end()
                return text[: found.end()]
            chunk = b""
            with contextlib.suppress(OSError):
                if select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]:
                    chunk = os.read(self.master, 1 << 16)
            assert chunk, f"{pattern!r} is not in: {text}"
            self.raw += chunk

    def sql(self, keys):
        """Enters a statement at the SQL prompt, and waits for the next prompt."""
        self.type(keys + "\r")
        return self.expect(r"\n(Time: [\d.]+ s|\[[A-Z_.]+\] .*?)\nsql> ")
