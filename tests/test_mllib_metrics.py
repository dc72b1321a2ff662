"""`pyspark.mllib.evaluation` and `Statistics.corr`. The expected values are Spark 4.3's."""

import pytest


@pytest.fixture
def metrics(spark):
    from pyspark.mllib import evaluation

    return lambda kind, rows: getattr(evaluation, f"{kind}Metrics")(spark.sparkContext.parallelize(rows))


def about(*values):
    return pytest.approx(list(values), abs=6e-4)


def test_classes(metrics):
    pairs = [(0, 0), (0, 1), (0, 0), (1, 0), (1, 1), (1, 1), (3, 1), (2, 2), (2, 0)]
    it = metrics("Multiclass", [tuple(map(float, pair)) for pair in pairs])
    assert it.confusionMatrix().toArray().tolist() == [[2, 1, 1], [1, 2, 0], [0, 0, 1]]
    found = [it.falsePositiveRate(0.0), it.precision(1.0), it.fMeasure(0.0, 2.0), it.fMeasure(1.0), it.accuracy]
    assert [*found, it.weightedFMeasure(2.0), it.weightedFMeasure()] == about(
        0.2, 0.667, 0.526, 0.571, 0.556, 0.56, 0.582
    )
    weighted = [(1.0, 1.0, 1.0, [0.1, 0.8, 0.1]), (0.0, 2.0, 2.0, [0.9, 0.05, 0.05]), (0.0, 0.0, 1.0, [0.8, 0.2, 0.0])]
    assert [metrics("Multiclass", weighted).logLoss()] == about(1.609)


def test_scores_and_errors(metrics):
    scores = [(0.1, 0.0, 1.0), (0.1, 1.0, 0.4), (0.4, 0.0, 0.2), (0.6, 0.0, 0.6), (0.6, 1.0, 0.9), (0.8, 1.0, 0.7)]
    it = metrics("BinaryClassification", scores)
    assert [it.areaUnderROC, it.areaUnderPR] == about(0.781, 0.858)
    it = metrics("Regression", [(2.5, 3.0, 0.5), (0.0, -0.5, 1.0), (2.0, 2.0, 0.3), (8.0, 7.0, 0.9)])
    assert [it.explainedVariance, it.meanAbsoluteError, it.meanSquaredError, it.r2] == about(
        11.882, 0.611, 0.472, 0.947
    )


def test_rankings_of_strings(metrics):
    it = metrics("Ranking", [(list("afbg"), list("abc")), (list("da"), ["a"]), (["x"], ["y"])])
    assert [it.precisionAt(2), it.meanAveragePrecision, it.ndcgAt(3), it.recallAt(3)] == about(
        0.333, 0.352, 0.445, 0.556
    )


def test_correlation(spark):
    from pyspark.mllib.stat import Statistics

    parallelize = spark.sparkContext.parallelize
    assert [Statistics.corr(parallelize([1, 2, 5.0], 2), parallelize([3, 1, 9.0], 2), "spearman")] == about(0.5)
    assert Statistics.corr(parallelize([[1, 2.0], [2, 3.0], [4, 1.0]]))[0].tolist() == about(1, -0.655)


def test_many_labels(metrics):
    it = metrics("Multilabel", [([0.0, 1.0], [0.0, 2.0]), ([0.0, 2.0], [0.0, 1.0]), ([], [0.0]), ([2.0], [2.0])])
    assert [it.precision(0.0), it.recall(2.0), it.f1Measure(2.0), it.precision()] == about(1.0, 0.5, 0.5, 0.5)
