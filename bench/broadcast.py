"""Times a broadcast over links of limited rate, with each process in a network namespace. It needs root.

    python bench/broadcast.py

Prints a Markdown table of the seconds until every executor has the value, and of what the driver sent.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

from clusters import Cluster, Hosts, running, wait_until

import firesteel


def measure(executors: int, uses_peers: bool, megabytes: int, megabits: int) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Hosts(1 + executors, megabits)) as hosts:
        flags = ["--conf", f"spark.firesteel.broadcast.peers={str(uses_peers).lower()}"]
        with running(Cluster(Path(folder), flags, hosts=hosts), executors) as cluster:
            os.environ["FIRESTEEL_CLUSTER_SECRET"] = cluster.secret
            spark = firesteel.session({"spark.master": cluster.master})
            context = spark.sparkContext
            wait_until(lambda: context.defaultParallelism == executors)
            tasks = context.parallelize(range(executors), executors)
            # Starts the Python workers.
            tasks.map(lambda _: time.sleep(1)).count()
            value = context.broadcast(os.urandom(megabytes << 20))
            sent_before, start = hosts.bytes_sent(0), time.perf_counter()
            seen = set(tasks.map(lambda _: (os.getppid(), len(value.value))).collect())
            seconds, sent = time.perf_counter() - start, hosts.bytes_sent(0) - sent_before
            spark.stop()
    assert len(seen) == executors and {length for _, length in seen} == {megabytes << 20}
    return f"| {executors} | {'on' if uses_peers else 'off'} | {seconds:.1f} | {sent / (megabytes << 20):.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--megabits", type=int, default=200, help="each link's rate, in each direction")
    options = parser.parse_args()
    print("| Executors | Fetching from peers | Seconds | Copies that the driver sent |\n|--:|---|--:|--:|")
    for executors, uses_peers in ((2, True), (16, True), (16, False)):
        print(measure(executors, uses_peers, options.megabytes, options.megabits), flush=True)
