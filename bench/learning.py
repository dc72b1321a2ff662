"""Times training beside scikit-learn and implicit, and shows what each model is worth on rows that it did not see.

    firesteel submit bench/learning.py [--rows 500000]

Each engine starts from data in its own memory. Prints a Markdown table of seconds, the best of two runs but for a
peer that takes more than ten.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from implicit.cpu.als import AlternatingLeastSquares
from pyspark.ml.classification import GBTClassifier, LogisticRegression, RandomForestClassifier
from pyspark.ml.clustering import KMeans
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession
from scipy.sparse import csr_matrix
from sklearn import cluster, ensemble, linear_model
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from threadpoolctl import threadpool_limits

FEATURES, CLUSTERS, RANK, HELD_OUT = 40, 40, 32, 50_000
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
spark = SparkSession.builder.getOrCreate()
random = np.random.default_rng(1)


def cached(folder: str, columns: dict[str, Any]) -> DataFrame:
    table, path = pa.table(columns), tempfile.mkdtemp(dir=folder)
    for part in range(8):
        pq.write_table(table.take(np.arange(part, len(table), 8)), f"{path}/{part}.parquet")
    data = spark.read.parquet(path)
    if "label" in columns:
        data = (
            VectorAssembler(inputCols=data.columns[1:], outputCol="features")
            .transform(data)
            .select("label", "features")
        )
    data.cache().count()
    return data


def timed(fit: Callable[[], Any]) -> tuple[float, Any]:
    times: list[float] = []
    while len(times) < 2 and sum(times) < 10:
        start, model = time.perf_counter(), fit()
        times.append(time.perf_counter() - start)
    return min(times), model


def compare(name: str, measure: str, fits: list[Callable[[], Any]], scores: list[Callable[[Any], float]]) -> None:
    """Ours first, and then the peer's."""
    (ours, our_model), (theirs, their_model) = map(timed, fits)
    worth = f"{measure} {scores[0](our_model):.4g} | {scores[1](their_model):.4g}"
    print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x | {worth} |", flush=True)


def points(folder: str, rows: int) -> None:
    centres = random.normal(0, 1.5, (CLUSTERS, FEATURES))
    x = centres[random.integers(0, CLUSTERS, rows + HELD_OUT)] + random.normal(size=(rows + HELD_OUT, FEATURES))
    y = (x @ random.normal(size=FEATURES) / 4 + x[:, 0] * x[:, 1] / 2 + random.logistic(size=len(x)) > 0).astype(float)
    train, test = (
        cached(folder, {"label": y[part]} | {f"x{at}": x[part, at] for at in range(FEATURES)})
        for part in (slice(rows), slice(rows, None))
    )
    (x, unseen), (y, truth) = np.split(x, [rows]), np.split(y, [rows])
    areas: list[Callable[[Any], float]] = [
        lambda model: BinaryClassificationEvaluator().evaluate(model.transform(test)),
        lambda model: roc_auc_score(truth, model.predict_proba(unseen)[:, 1]),
    ]
    boosting = {"max_iter": 20, "max_depth": 5, "max_bins": 32, "max_leaf_nodes": None, "early_stopping": False}
    for name, ours, theirs in [
        (
            "Logistic regression",
            LogisticRegression(regParam=0.01, tol=1e-4),
            linear_model.LogisticRegression(C=100 / rows),
        ),
        (
            "Random forest",
            RandomForestClassifier(numTrees=30, maxDepth=8, pruneTree=False),
            ensemble.RandomForestClassifier(30, max_depth=8, n_jobs=CORES),
        ),
        ("Boosted trees", GBTClassifier(maxIter=20), ensemble.HistGradientBoostingClassifier(**boosting)),
    ]:
        compare(name, "AUC", [lambda it=ours: it.fit(train), lambda it=theirs: it.fit(x, y)], areas)  # type: ignore[misc]

    def cost(centres: Any) -> float:
        return float((pairwise_distances_argmin_min(unseen, np.array(centres))[1] ** 2).mean())

    fits = [lambda: KMeans(k=CLUSTERS, tol=0).fit(train), lambda: cluster.KMeans(CLUSTERS, max_iter=20, tol=0).fit(x)]
    compare("K-means", "cost", fits, [lambda it: cost(it.clusterCenters()), lambda it: cost(it.cluster_centers_)])


def clicks(folder: str, rows: int) -> None:
    """Each user keeps mostly to one of fifty genres, in which a few items draw most clicks."""
    users, items, count = rows // 10, rows // 50, 4 * rows
    user = random.integers(0, users, count)
    genre = np.where(random.random(count) < 0.8, user % 50, random.integers(0, 50, count))
    pairs = random.permutation(
        np.unique(user * items + genre + 50 * (items // 50 * random.random(count) ** 2).astype(int))
    )
    (unseen_user, user), (unseen_item, item) = (
        np.split(it.astype(np.int32), [HELD_OUT]) for it in divmod(pairs, items)
    )
    ratings = cached(folder, {"user": user, "item": item, "rating": np.ones(len(user), np.float32)})
    matrix, others = csr_matrix((np.ones(len(user), np.float32), (user, item))), random.integers(0, items, HELD_OUT)

    def area(by_user: Any, by_item: Any) -> float:
        """How often an unseen click scores above an item drawn at random."""
        return float(((by_user[unseen_user] * (by_item[unseen_item] - by_item[others])).sum(1) > 0).mean())

    def factors(table: DataFrame, count: int) -> Any:
        found, all = table.toArrow(), np.zeros((count, RANK))
        all[found["id"].to_numpy()] = np.stack(found["features"].to_numpy())
        return all

    def theirs() -> Any:
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(RANK, regularization=2.0, alpha=11.0, iterations=10, num_threads=CORES)
            model.fit(matrix, show_progress=False)
            return model

    compare(
        "ALS, implicit feedback",
        "AUC",
        [lambda: ALS(rank=RANK, regParam=0.05, implicitPrefs=True, alpha=10.0).fit(ratings), theirs],
        [
            lambda it: area(factors(it.userFactors, users), factors(it.itemFactors, items)),
            lambda it: area(it.user_factors, it.item_factors),
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    size = parser.parse_args().rows
    print("| Model | Firesteel | Peer | Ratio | Quality | Peer's |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        points(scratch, size)
        clicks(scratch, size)
