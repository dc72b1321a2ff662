"""What stands behind `pyspark.mllib.evaluation` and `Statistics.corr`: the evaluators of `pyspark.ml`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pyspark.ml import evaluation
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.stat import Correlation
from pyspark.mllib.linalg import DenseMatrix

from firesteel.rdd import RDD

# For each member, the evaluator's name of the metric, and then of the parameter that each argument gives.
Members = dict[str, str]


def _alike(names: str) -> Members:
    return {name: name for name in names.split()}


_BINARY = _alike("areaUnderROC areaUnderPR")
_REGRESSION = {
    "explainedVariance": "var",
    "meanAbsoluteError": "mae",
    "meanSquaredError": "mse",
    "rootMeanSquaredError": "rmse",
    "r2": "r2",
}
_MULTICLASS = {
    **_alike("accuracy weightedTruePositiveRate weightedFalsePositiveRate weightedRecall weightedPrecision"),
    **{name: f"{name}ByLabel metricLabel" for name in ("truePositiveRate", "falsePositiveRate", "precision", "recall")},
    "fMeasure": "fMeasureByLabel metricLabel beta",
    "weightedFMeasure": "weightedFMeasure beta",
    "logLoss": "logLoss eps",
}
_RANKING = {
    **_alike("meanAveragePrecision"),
    **{name: f"{name}K k" for name in ("precisionAt", "meanAveragePrecisionAt", "ndcgAt", "recallAt")},
}
_MULTILABEL = {
    **_alike("microPrecision microRecall microF1Measure hammingLoss subsetAccuracy accuracy"),
    **{name: f"{name}ByLabel metricLabel" for name in ("precision", "recall", "f1Measure")},
}


class Metrics:
    def __init__(self, frame: Any, evaluator: Any, members: Members) -> None:
        self._frame, self._evaluator, self._members = frame.localCheckpoint(eager=False), evaluator, members
        if "weight" in frame.columns:
            evaluator.setWeightCol("weight")

    def call(self, member: str, *args: Any) -> Any:
        if member == "confusionMatrix":
            return self._confusion()
        if member == "unpersist":
            return None
        metric, *names = self._members[member].split()
        if not args:
            metric = metric.removesuffix("ByLabel")
        return (
            self._evaluator.copy()
            .setParams(metricName=metric, **dict(zip(names, args, strict=False)))
            .evaluate(self._frame)
        )

    def _confusion(self) -> DenseMatrix:
        """Only the classes that occur as labels have a row and a column."""
        counted = self._frame.groupBy("label", "prediction")
        counts = (counted.sum("weight") if "weight" in self._frame.columns else counted.count()).collect()
        places = {label: place for place, label in enumerate(sorted({row[0] for row in counts}))}
        matrix = np.zeros((len(places), len(places)))
        for label, prediction, count in counts:
            if prediction in places:
                matrix[places[label], places[prediction]] = count
        return DenseMatrix(*matrix.shape, matrix.ravel("F"), 0)  # type: ignore[arg-type]


def _of_lists(evaluator: Any, members: Members, frame: Any) -> Metrics:
    """Items of any type become numbers, for a ranking."""
    if len(frame.columns) != 2:
        raise NotImplementedError("[UNSUPPORTED_FEATURE] Firesteel does not support rankings with relevance scores.")
    number = "double(xxhash64(item))" if members is _RANKING else "double(item)"
    lists = (f"transform({name}, item -> {number}) {name}" for name in ("prediction", "label"))
    return Metrics(frame.toDF("prediction", "label").selectExpr(*lists), evaluator(), members)


def _of_classes(frame: Any) -> Metrics:
    from pyspark.ml.functions import array_to_vector

    if "probability" in frame.columns:
        frame = frame.withColumn("probability", array_to_vector(frame["probability"]))
    return Metrics(frame, evaluation.MulticlassClassificationEvaluator(), _MULTICLASS)


KINDS: dict[str, Callable[[Any], Metrics]] = {
    "BinaryClassificationMetrics": lambda frame: Metrics(
        frame, evaluation.BinaryClassificationEvaluator(rawPredictionCol="score"), _BINARY
    ),
    "RegressionMetrics": lambda frame: Metrics(
        frame, evaluation.RegressionEvaluator(labelCol="observation"), _REGRESSION
    ),
    "MulticlassMetrics": _of_classes,
    "RankingMetrics": partial(_of_lists, evaluation.RankingEvaluator, _RANKING),
    "MultilabelMetrics": partial(_of_lists, evaluation.MultilabelClassificationEvaluator, _MULTILABEL),
}


def correlation(first: RDD, *rest: Any) -> Any:
    """Of the columns of an RDD of vectors, or of two RDDs of numbers."""
    from pyspark.ml.linalg import DenseVector

    *others, method = rest
    vectors = first.zip(others[0]).map(DenseVector) if others else first.map(lambda vector: vector.asML())
    matrix = Correlation.corr(vectors.toDF(VectorUDT()), "value", method or "pearson").first()[0]  # type: ignore[index]
    return float(matrix[0, 1]) if others else matrix
