"""What has no recorded answer in pyspark.ml: models that depend on chance, bad input, and where the work runs."""

import json
import math

import numpy
import pytest
from conftest import ROOT
from pyspark.errors import PySparkException
from pyspark.ml import Pipeline
from pyspark.ml import classification as c
from pyspark.ml import feature as f
from pyspark.ml import regression as r
from pyspark.ml.clustering import LDA, GaussianMixture, KMeans
from pyspark.ml.evaluation import BinaryClassificationEvaluator, RegressionEvaluator
from pyspark.ml.functions import array_to_vector, predict_batch_udf
from pyspark.ml.linalg import Vectors
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType
from pyspark.testing.objects import PythonOnlyPoint, PythonOnlyUDT


@pytest.fixture
def spark(engine):
    """pyspark.ml sends some calls to the active session, whichever made the model."""
    return engine


@pytest.fixture
def circle(spark):
    """Points, of which those near the origin in the first two of eight features are labelled 1."""
    parts = spark.range(40_000, numPartitions=3).select(F.array(*[F.randn(seed) for seed in range(8)]).alias("x"))
    return parts.select(array_to_vector("x").alias("features"), F.expr("double(hypot(x[0], x[1]) < 1) AS label"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: c.RandomForestClassifier(maxDepth=8, subsamplingRate=0.5),
        lambda: c.RandomForestClassifier(maxDepth=8, maxBins=400, maxMemoryInMB=1, numTrees=8),
        lambda: c.GBTClassifier(maxIter=70, maxDepth=2, subsamplingRate=0.7, featureSubsetStrategy="0.5"),
    ],
)
def test_ensembles_find_the_circle(circle, make):
    model = make().fit(circle)
    assert BinaryClassificationEvaluator().evaluate(model.transform(circle)) > 0.99
    assert sum(model.featureImportances.toArray()[:2]) > 0.95
    assert make().fit(circle).toDebugString.split("\n")[1:] == model.toDebugString.split("\n")[1:]


def test_a_forests_trees_each_draw_as_many_rows_as_there_are(circle):
    trees = c.RandomForestClassifier(numTrees=3, maxDepth=0).fit(circle).trees
    drawn = [sum(tree.predictRaw(Vectors.dense([0] * 8))) for tree in trees]
    assert len(set(drawn)) == 3
    assert drawn == pytest.approx([40_000] * 3, rel=0.03)


def test_clusters_far_from_the_origin(spark):
    point = F.array(1e9 + 100 * (F.col("id") % 5) + F.randn(1), F.randn(2) * 3)
    data = spark.range(5000).select(array_to_vector(point).alias("features"))
    assert KMeans(k=5).fit(data).summary.clusterSizes == [1000] * 5
    mixture = GaussianMixture(k=5).fit(data)
    assert mixture.weights == pytest.approx([0.2] * 5)
    expected = -5000 * (math.log(5 * 2 * math.pi * 3) + 1)
    assert mixture.summary.logLikelihood == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("rank", [4, 40])
def test_als_solves_its_equations(spark, rank):
    ratings = spark.range(9000).selectExpr("id % 300 * 100000 - 7 AS user", "id % 31 AS item", "id % 7 / 2 AS rating")
    model = ALS(rank=rank, maxIter=2, regParam=1e-4, coldStartStrategy="drop").fit(ratings)
    items, users = dict(model.itemFactors.collect()), dict(model.userFactors.collect())
    rated = ratings.where("user = -7").collect()
    factors = numpy.array([items[row.item] for row in rated])
    matrix = factors.T @ factors + 1e-4 * len(rated) * numpy.eye(rank)
    assert users[-7] == pytest.approx(numpy.linalg.solve(matrix, factors.T @ [row.rating for row in rated]), abs=2e-3)
    assert model.transform(spark.createDataFrame([(-7, 1), (5, 1), (-7, 99)], "user INT, item INT")).count() == 1


def test_words_of_one_topic_are_synonyms(spark):
    sentence = "transform(sequence(1, 8), at -> concat(if(id % 2 = 0, 'a', 'b'), pmod(hash(id, at), 5)))"
    text = spark.range(2000).select(F.expr(sentence).alias("words"))
    model = f.Word2Vec(vectorSize=8, inputCol="words", numPartitions=2, maxIter=2).fit(text)
    assert {word for word, _ in model.findSynonymsArray("a0", 4)} == {"a1", "a2", "a3", "a4"}


def test_topics_keep_to_their_own_terms(spark):
    counts = F.expr("transform(sequence(0, 8), term -> if(term % 3 = id % 3, 1 + pmod(hash(id, term), 5), 0))")
    documents = spark.range(900).select(array_to_vector(counts).alias("features"))
    model = LDA(k=3, maxIter=60, learningOffset=4.0, subsamplingRate=0.3, seed=1).fit(documents)
    assert sorted(sorted(row.termIndices) for row in model.describeTopics(3).collect()) == [
        [0, 3, 6],
        [1, 4, 7],
        [2, 5, 8],
    ]
    assert max(model.transform(documents).first().topicDistribution) > 0.9
    assert math.log(3) < model.logPerplexity(documents) < math.log(4)


def test_calls_that_only_classic_spark_takes(spark):
    ratings = spark.createDataFrame([(0, 0, 1.0), (0, 1, 2.0)], ["user", "item", "rating"])
    als = ALS(rank=2, maxIter=1)
    als.clear(als.rank)
    model = als.fit(ratings)
    assert (model.rank, len(model.recommendForAllUsers(numItems=1).first().recommendations)) == (10, 1)
    assert model._java_obj.parent().getMaxIter() == 1
    assert f.HashingTF(numFeatures=10).indexOf("b") == 5


def test_methods_see_the_parameters_of_the_last_transform(spark):
    from pyspark.ml.fpm import FPGrowth

    baskets = spark.createDataFrame([([1, 2],), ([1],), ([1, 3],)], ["items"])
    model = FPGrowth(minSupport=0.2, minConfidence=0.9).fit(baskets)
    lenient = model.copy({model.minConfidence: 0.1})
    assert (lenient.associationRules.count(), model.setMinConfidence(0.1).associationRules.count()) == (4, 2)
    model.transform(baskets)
    assert model.associationRules.count() == 4


def test_a_batch_function_of_several_columns(spark):
    difference = predict_batch_udf(lambda: lambda a, b: a - b, return_type=DoubleType(), batch_size=2)
    assert [row[0] for row in spark.range(3).select(difference(F.lit(5.0), "id")).collect()] == [5, 4, 3]


ONE, TWO = Vectors.dense(1), Vectors.dense(1, 2)


@pytest.mark.parametrize("make", [c.LogisticRegression, r.LinearRegression, r.GBTRegressor, c.NaiveBayes, KMeans])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((0.0, Vectors.dense(math.nan), 1.0), "NaN or infinite"),
        ((0.0, None, 1.0), "A vector is null"),
        ((0.0, TWO, 1.0), "differ in size"),
        ((0.0, ONE, -1.0), "Weights must be finite"),
        (None, "has no rows"),
    ],
)
def test_bad_features_are_refused(spark, make, row, message):
    data = spark.createDataFrame([(1.0, ONE, 1.0), row or (0.0, ONE, 1.0)], ["label", "features", "w"])
    with pytest.raises(PySparkException, match=message):
        make(weightCol="w").fit(data if row else data.where("w > 5"))


@pytest.mark.parametrize(
    ("make", "label", "message"),
    [
        (c.LogisticRegression, 0.5, "Classes are whole numbers"),
        (c.LogisticRegression, None, "A label is null"),
        (c.LinearSVC, 2.0, "takes the labels 0 and 1"),
        (c.GBTClassifier, 2.0, "2 classes at most"),
        (r.LinearRegression, math.nan, "NaN or infinite"),
        (lambda: r.GeneralizedLinearRegression(family="gamma"), 0.0, "outside what this family"),
        (lambda: c.LogisticRegression(regParam=-1.0), 0.0, "`regParam` .* must be 0 or more"),
        (lambda: c.LogisticRegression(family="trinomial"), 0.0, "is one of auto, binomial, multinomial"),
        (lambda: c.LogisticRegression(featuresCol="label"), 0.0, "must be a vector, but is double"),
        (lambda: ALS(userCol="label", itemCol="label", ratingCol="label"), 0.5, "no whole number"),
        (lambda: LDA(optimizer="em"), 0.0, "does not support the optimizer `em`"),
    ],
)
def test_bad_labels_and_parameters_are_refused(spark, make, label, message):
    with pytest.raises(PySparkException, match=message):
        make().fit(spark.createDataFrame([(1.0, ONE), (label, Vectors.dense(2))], ["label", "features"]))


def test_a_model_takes_only_its_own_size_and_folder(spark, tmp_path):
    data = spark.createDataFrame([(1.0, ONE), (3.0, Vectors.dense(2))], ["label", "features"])
    model, path = r.LinearRegression().fit(data), str(tmp_path / "model")
    model.save(path)
    for attempt, message in [
        (lambda: model.predict(TWO), "differ in size"),
        (lambda: model.transform(model.transform(data)).columns, "`prediction` already exists"),
        (lambda: model.save(""), "cannot be empty"),
        (lambda: model.save(path), "PATH_ALREADY_EXISTS"),
        (lambda: r.GBTRegressionModel.load(path), "it is a .*LinearRegressionModel"),
    ]:
        with pytest.raises(PySparkException, match=message):
            attempt()
    model.setPredictionCol("guess").write().overwrite().save(path)
    assert (
        RegressionEvaluator(predictionCol="guess").evaluate(r.LinearRegressionModel.load(path).transform(data)) < 1e-9
    )
    assert [child.name for child in tmp_path.iterdir()] == ["model"]


def test_a_pipeline_scores_a_stream(spark, tmp_path):
    texts = spark.createDataFrame([("good fine", 1.0), ("bad poor", 0.0)], "text STRING, label DOUBLE")
    texts.write.parquet(folder := str(tmp_path / "in"))
    words, counts = f.Tokenizer(inputCol="text", outputCol="w"), f.HashingTF(inputCol="w", outputCol="features")
    model = Pipeline(stages=[words, counts, c.LogisticRegression(maxIter=5)]).fit(texts)
    scored = model.transform(spark.readStream.schema(texts.schema).parquet(folder)).writeStream
    scored.format("memory").queryName("scored").trigger(availableNow=True).start().awaitTermination()
    assert sorted(spark.table("scored").select("label", "prediction").collect()) == [(0, 0), (1, 1)]


def test_a_cache_knows_a_models_plan_again(spark):
    data = spark.range(50).selectExpr("string(id) AS name")
    model = f.StringIndexer(inputCol="name", outputCol="index").fit(data)
    cached = model.transform(data).cache()
    assert model.transform(data).storageLevel.useMemory
    cached.unpersist()


def test_user_defined_types_in_files_and_functions(spark, tmp_path):
    data = spark.createDataFrame([(PythonOnlyPoint(1.0, 2.0),), (None,)], ["point"])
    data.withColumn("v", array_to_vector(F.array(F.lit(7)))).write.parquet(path := str(tmp_path / "t"))
    flipped = F.udf(lambda point: point and PythonOnlyPoint(point.y, point.x), PythonOnlyUDT())
    rows = spark.read.parquet(path).select("point", flipped("point"), "v").collect()
    expected = [
        (PythonOnlyPoint(1.0, 2.0), PythonOnlyPoint(2.0, 1.0), Vectors.dense(7)),
        (None, None, Vectors.dense(7)),
    ]
    assert sorted(map(tuple, rows), key=lambda row: row[0] is None) == expected


def test_vectors_are_named_and_written_or_refused(spark, tmp_path):
    data = spark.createDataFrame([(TWO,)], ["v"])
    assert "v: vector (" in data.schema.treeString()
    data.write.xml(str(tmp_path / "xml"), rowTag="r")
    assert spark.read.xml(str(tmp_path / "xml"), rowTag="r").select("v.values").first()[0] == [1, 2]
    with pytest.raises(PySparkException, match="user-defined types in Delta"):
        data.write.format("delta").save(str(tmp_path / "delta"))
    assert not list(tmp_path.glob("delta/_delta_log/*.json"))


EVERYTHING_ON_EXECUTORS = ("--conf", "spark.firesteel.cluster.driverRows=0")
TRAINING = """
    import json, sys
    from pyspark.ml.classification import GBTClassifier, LogisticRegression
    from pyspark.ml.functions import array_to_vector
    from pyspark.ml.recommendation import ALS
    from pyspark.sql import SparkSession, functions as F

    rows = SparkSession.builder.getOrCreate().range(300_000, numPartitions=4)
    data = rows.select("id", F.expr("transform(sequence(1, 40), at -> hash(id, at) / 2e9) AS x"))
    data = data.select(array_to_vector("x").alias("features"), F.expr("int(x[0] - x[1] > hash(id) / 4e9) AS label"))
    ratings = rows.selectExpr("id % 5000 AS user", "hash(id) % 90 AS item", "id % 5 AS rating")
    boosted = GBTClassifier(maxIter=3, maxDepth=2, seed=1).fit(data)
    results = list(LogisticRegression(maxIter=8).fit(data).coefficients[:3])
    results += boosted.transform(data).select(F.avg("prediction")).first()
    results += ALS(rank=3, maxIter=2, seed=1).fit(ratings).transform(ratings).select(F.stddev("prediction")).first()
    print(json.dumps(results))
"""


def test_the_same_models_with_little_memory_and_on_a_cluster(shell):
    plain = json.loads(shell.submit(TRAINING, "--master", "local[2]"))
    assert plain[0] > 3 and plain[1] < -3 and abs(plain[2]) < 0.1
    for flags in [("local[2]", "--driver-memory", "48m"), ("local-cluster[2,1,1024]", *EVERYTHING_ON_EXECUTORS)]:
        assert json.loads(shell.submit(TRAINING, "--master", *flags)) == pytest.approx(plain, rel=0.02)


def test_training_outlives_an_executor(shell):
    """Whenever the blow falls, the models are those of an undisturbed run."""
    source = """
        import os, signal, threading
        from pyspark.ml.functions import array_to_vector
        from pyspark.ml.recommendation import ALS
        from pyspark.ml.regression import GBTRegressor
        from pyspark.sql import SparkSession, functions as F

        spark = SparkSession.builder.getOrCreate()
        data = spark.range(40_000, numPartitions=6).selectExpr("id % 97 AS user", "id % 89 AS item", "id % 5 AS rating")
        data = data.select("*", array_to_vector(F.array("user", "item")).alias("features"))
        data = data.withColumn("label", F.sin("user") * F.col("item"))
        for estimator in (GBTRegressor(maxIter=40, maxDepth=3, maxBins=200, seed=1), ALS(maxIter=60, seed=1)):
            spread = lambda: estimator.fit(data).transform(data).select(F.stddev("prediction")).first()[0]
            calm, victim = spread(), spark.sparkContext.parallelize([0], 1).map(lambda _: os.getppid()).first()
            (blow := threading.Timer(0.05, os.kill, (victim, signal.SIGKILL))).start()
            print(abs(spread() / calm - 1) < 1e-3)
            blow.join()
    """
    assert shell.submit(source, "--master", "local-cluster[3,1,512]", *EVERYTHING_ON_EXECUTORS).split() == ["True"] * 2


def test_the_example_recommends_what_is_not_rated_yet(shell):
    tastes = [(user, item, 5 if user % 2 == item % 2 else 1) for user in range(40) for item in range(20)]
    lines = [f"{user},{item},{rating},0" for user, item, rating in tastes if (user + item // 2) % 5]
    shell.write("ratings.csv", "\n".join(["userId,movieId,rating,timestamp", *lines]))
    output = shell.run("firesteel", "submit", ROOT / "examples/recommend.py", "ratings.csv").splitlines()
    assert float(output[0].split()[-1]) < 0.5
    assert set(output[1].removeprefix("User 0 may like ").split(", ")[:2]) == {"0", "10"}
