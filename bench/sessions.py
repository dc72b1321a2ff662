"""Many sessions at once on one server, with random cancels and disconnects. Checks every answer, and the memory.

    python bench/sessions.py [--sessions 50] [--seconds 600] [--pause 2] [--seed 1] [--master local[2]]

Each session has a secret number in its settings, variables, views and cache, all under the same names as the others'.
"""

from __future__ import annotations

import argparse
import collections
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import grpc
import psutil
from pyspark.errors import PySparkException
from pyspark.sql.connect import proto
from pyspark.sql.connect.session import SparkSession

from firesteel.engine import binary

ENDLESS = "SELECT max(id % 7) FROM range(1000000000000000)"
ROWS = 20_000
# So that what vanished clients leave is freed many times in one run.
SETTINGS = ["execute.manager.detachedTimeoutSeconds=1", "session.manager.defaultSessionTimeout=60s"]


class User:
    def __init__(self, url: str, seed: str) -> None:
        self.url, self.luck = url, random.Random(seed)
        self.open()

    def open(self) -> None:
        self.spark: Any = SparkSession(self.url)
        # Or the client would say goodbye for a user who vanishes.
        self.spark.release_session_on_close = False
        self.key = self.luck.randrange(10**9)
        self.spark.conf.set("user.key", self.key)
        self.spark.sql(f"DECLARE VARIABLE secret BIGINT DEFAULT {self.key}")
        self.spark.sql(f"CREATE TEMP VIEW mine AS SELECT id, id + {self.key} AS value FROM range({ROWS})")

    def expect(self, query: str, *rows: tuple[Any, ...]) -> None:
        found = [tuple(row) for row in self.spark.sql(query).collect()]
        assert found == list(rows), f"{query} gave {found[:3]} to the session with {self.key}, and not {rows[:3]}"

    def look(self) -> None:
        self.expect("SELECT secret, ${user.key}L, min(value) FROM mine", (self.key,) * 3)

    def join(self) -> None:
        groups = self.luck.randrange(1, 50)
        query = f"SELECT a.id % {groups} AS g, sum(b.value) FROM mine a JOIN mine b USING (id) GROUP BY g ORDER BY g"
        self.expect(query, *((g, sum(range(self.key + g, self.key + ROWS, groups))) for g in range(groups)))

    def fetch(self) -> None:
        values = self.spark.sql("SELECT value FROM mine ORDER BY -value").toArrow()[0].to_pylist()
        assert values == list(range(self.key + ROWS - 1, self.key - 1, -1)), "the rows are another's, or out of order"

    def cache(self) -> None:
        self.spark.sql(self.luck.choice(["CACHE TABLE mine", "UNCACHE TABLE mine"]))
        self.look()

    def fail(self) -> None:
        try:
            self.expect("SELECT raise_error(string(max(value))) FROM mine")
        except PySparkException as error:
            assert str(self.key + ROWS - 1) in str(error), error

    def cancel(self) -> None:
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(lambda: self.spark.sql(ENDLESS).collect())
            while not wait([running], self.luck.uniform(0.01, 0.2)).done:
                self.spark.interruptAll()
        assert "OPERATION_CANCELED" in str(running.exception()), running.exception()
        self.look()

    def vanish(self) -> None:
        """Hangs up in the middle of a large result, and comes back as another user."""
        client = self.spark.client
        request = client._execute_plan_request_with_metadata()
        # A cluster computes all of a result before it sends any.
        rows = 4 * 10**6 if "cluster" in self.spark.conf.get("spark.master") else 10**12
        request.plan.CopyFrom(self.spark.range(rows)._plan.to_proto(client))
        request.operation_id = str(uuid.uuid4())
        request.request_options.add().reattach_options.reattachable = self.luck.random() < 0.5
        with grpc.insecure_channel(self.url.removeprefix("sc://"), [("grpc.use_local_subchannel_pool", 1)]) as channel:
            next(proto.SparkConnectServiceStub(channel).ExecutePlan(request))
        client.close()
        self.open()

    def leave(self) -> None:
        self.close()
        self.open()

    def close(self) -> None:
        self.spark.client.release_session()
        self.spark.client.close()


ACTIONS = {"look": 6, "join": 5, "fetch": 2, "cache": 3, "fail": 1, "cancel": 2, "vanish": 1, "leave": 1}


def visit(url: str, seed: str, pause: float, ended: threading.Event) -> collections.Counter[str]:
    """Does each action at least once, and then goes on at random."""
    user, done = User(url, seed), collections.Counter[str]()
    first = user.luck.sample(list(ACTIONS), len(ACTIONS))
    while not ended.wait(user.luck.uniform(0, 2 * pause)) or first:
        action = first.pop() if first else user.luck.choices(list(ACTIONS), list(ACTIONS.values()))[0]
        getattr(user, action)()
        done[action] += 1
    user.close()
    return done


def soak(url: str, server: psutil.Process, options: argparse.Namespace) -> bool:
    ended, megabytes, began = threading.Event(), [], time.monotonic()
    with ThreadPoolExecutor(options.sessions) as pool:
        seeds = [f"{options.seed}-{number}" for number in range(options.sessions)]
        visits = [pool.submit(visit, url, seed, options.pause, ended) for seed in seeds]
        while time.monotonic() - began < options.seconds and not wait(visits, 0.5, "FIRST_EXCEPTION").done:
            megabytes.append(sum(it.memory_info().rss for it in [server, *server.children(True)]) / 2**20)
        ended.set()
    done = sum((visit.result() for visit in visits), collections.Counter[str]())
    print(f"{done.total()} actions gave the right answers:", dict(sorted(done.items())))
    if options.seconds < 300:
        return True
    size = len(megabytes) // 5
    fifths = [statistics.median(megabytes[part * size :][:size]) for part in range(5)]
    print("Median memory in each fifth of the run, in MB:", *map(round, fifths), f"(most {max(megabytes):.0f})")
    # The first fifth is for warming up.
    return fifths[-1] <= 1.15 * fifths[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=600, help="memory is judged only from 300 up")
    parser.add_argument("--pause", type=float, default=2, help="the mean seconds between a session's actions")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--master", default="local[2]")
    options = parser.parse_args()
    flags = ["--port=0", "--no-auth", f"--master={options.master}", *(f"--conf=spark.connect.{it}" for it in SETTINGS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([binary(), "server", *flags], cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert server.stdout
            is_flat = soak(server.stdout.readline().split()[-1], psutil.Process(server.pid), options)
        finally:
            server.send_signal(signal.SIGTERM)
    print(f"After SIGTERM the server's exit code is {server.returncode}")
    sys.exit(server.returncode or (None if is_flat else "The memory grew."))


if __name__ == "__main__":
    main()
