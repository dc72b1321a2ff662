"""Times graph algorithms beside NetworKit and igraph, on a random graph with hubs, and checks that they agree.

    firesteel submit bench/graphs.py FOLDER [--edges 50000000]

Prints a Markdown table of seconds: from Parquet to the result, and then for the algorithm alone on the built graph.
"""

from __future__ import annotations

import argparse
import functools
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

EDGES_PER_VERTEX, ITERATIONS = 20, 10
ALGORITHMS = ("page_rank", "components", "shortest_paths", "triangles")
# Reads the graph, and gives an algorithm on it, which gives a number that the others must match.
Load = Callable[[Path, int, str], Callable[[], float]]


def make(file: Path, edges: int, vertices: int) -> None:
    """No edge is a loop, and no two join the same vertices, since the libraries count those differently."""
    random = np.random.default_rng(1)
    names = random.permutation(vertices)
    src, dst = (names[(vertices * random.random(edges) ** 2).astype(np.int64)] for _ in range(2))
    kept = np.sort(np.unique(np.minimum(src, dst) * vertices + np.maximum(src, dst), return_index=True)[1])
    kept = kept[src[kept] != dst[kept]]
    pq.write_table(pa.table({"src": src[kept], "dst": dst[kept]}), file)


def ends_in(file: Path) -> tuple[Any, ...]:
    return tuple(column.to_numpy() for column in pq.read_table(file).columns)


def firesteel(file: Path, vertices: int, algorithm: str) -> Callable[[], float]:
    from graphframes import GraphFrame
    from pyspark import StorageLevel
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate().newSession()
    graph = GraphFrame(spark.range(vertices), spark.read.parquet(str(file)))
    run, summary = {
        "page_rank": (lambda: graph.pageRank(maxIter=ITERATIONS).vertices, "max_by(id, pagerank)"),
        "components": (graph.connectedComponents, "count(DISTINCT component)"),
        "shortest_paths": (lambda: graph.shortestPaths([0]), "sum(distances[0])"),
        "triangles": (lambda: graph.triangleCount(StorageLevel.MEMORY_ONLY), "sum(count) / 3"),
    }[algorithm]
    return lambda: run().selectExpr(summary).first()[0]


def networkit(file: Path, vertices: int, algorithm: str) -> Callable[[], float]:
    import networkit as nk

    src, dst = ends_in(file)
    graph = nk.Graph(vertices, directed=algorithm in ("page_rank", "shortest_paths"))
    graph.addEdges((dst, src) if algorithm == "shortest_paths" else (src, dst))

    def page_rank() -> float:
        ranking = nk.centrality.PageRank(graph, tol=0)
        ranking.maxIterations = ITERATIONS
        return float(np.argmax(ranking.run().scores()))

    def shortest_paths() -> float:
        distances = np.array(nk.distance.BFS(graph, 0, storePaths=False).run().getDistances())
        return float(distances[distances < vertices].sum())

    def triangles() -> float:
        shares = np.array(nk.centrality.LocalClusteringCoefficient(graph, turbo=True).run().scores())
        degrees = np.array(nk.centrality.DegreeCentrality(graph).run().scores())
        return float((shares * degrees * (degrees - 1) / 6).sum())

    def components() -> float:
        return float(nk.components.ConnectedComponents(graph).run().numberOfComponents())

    return {work.__name__: work for work in (page_rank, components, shortest_paths, triangles)}[algorithm]


def igraph(file: Path, vertices: int, algorithm: str) -> Callable[[], float]:
    import igraph as ig

    graph = ig.Graph(vertices, np.column_stack(ends_in(file)), directed=algorithm != "triangles")

    def triangles() -> float:
        shares, degrees = np.array(graph.transitivity_local_undirected(mode="zero")), np.array(graph.degree())
        return float((shares * degrees * (degrees - 1) / 6).sum())

    return {
        # It has no fixed number of iterations, and runs until it converges.
        "page_rank": lambda: float(np.argmax(graph.pagerank())),
        "components": lambda: max(graph.connected_components("weak").membership) + 1,
        "shortest_paths": lambda: sum(filter(math.isfinite, graph.distances(0, mode="in")[0])),
        "triangles": triangles,
    }[algorithm]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main() -> bool:
    loads: dict[str, Load] = {load.__name__: load for load in (firesteel, networkit, igraph)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--edges", type=int, default=50_000_000)
    parser.add_argument("--engines", nargs="+", choices=loads, default=list(loads))
    options, agree = parser.parse_args(), True
    file, vertices = options.folder / f"edges-{options.edges}.parquet", options.edges // EDGES_PER_VERTEX
    if not file.exists():
        os.makedirs(options.folder, exist_ok=True)
        make(file, options.edges, vertices)
    print("| Seconds, whole and alone |", " | ".join(options.engines), "|\n|---|" + "--:|" * len(options.engines))
    for algorithm in ALGORITHMS:
        cells, answers = [], []
        for engine in options.engines:
            run, loading = timed(functools.partial(loads[engine], file, vertices, algorithm))
            answer, first = timed(run)
            # Ours is built by the first algorithm that runs on it.
            cells.append(f"{loading + first:.2f}, {timed(run)[1] if engine == 'firesteel' else first:.2f}")
            answers.append(answer)
            del run
        agree &= (is_same := all(math.isclose(answer, answers[0], rel_tol=1e-6) for answer in answers))
        print(f"| {algorithm} |", " | ".join(cells), "|" if is_same else f"(differ: {answers}) |", flush=True)
    return agree


if __name__ == "__main__":
    raise SystemExit(not main())
