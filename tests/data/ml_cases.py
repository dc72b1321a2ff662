"""Uses of pyspark.ml whose results are the same in every correct engine.

`spark-submit ml_cases.py ml.json [NAME ...]` records Spark's results, which tests/test_ml.py compares ours with.
"""

import json
import math
import random
import re
import sys
import tempfile
from pathlib import Path

import numpy
from pyspark.ml import Estimator, Pipeline
from pyspark.ml import classification as c
from pyspark.ml import evaluation as e
from pyspark.ml import feature as f
from pyspark.ml import regression as r
from pyspark.ml.clustering import BisectingKMeans, GaussianMixture, KMeans
from pyspark.ml.fpm import FPGrowth
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import DenseMatrix, Matrix, SparseMatrix, SparseVector, Vector, Vectors, VectorUDT
from pyspark.ml.recommendation import ALS
from pyspark.ml.stat import ChiSquareTest, Correlation, KolmogorovSmirnovTest, Summarizer
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

WORDS = ["the", "a", "Spark", "fire", "steel", "flint", "and", "of", "rock", "is", "not", "water", "wind"]
SHOWN_ROWS = 4
CASES = {}


def table(spark):
    """Three partitions of rows with a column for every purpose."""
    draw, rows = random.Random(7), []
    for id in range(240):
        x = [round(draw.gauss(mean, deviation), 2) for mean, deviation in [(0, 1), (5, 2), (-1, 0.5), (0, 10)]]
        signal, kind = x[0] - 0.5 * (x[1] - 5) + (x[2] + 1), draw.choices(range(4), [8, 4, 2, 1])[0]
        counts = {place: float(draw.randint(1, 3)) for place in draw.sample(range(8), draw.randint(1, 3))}
        noisy, words = signal + draw.gauss(0, 1) + kind % 2, draw.choices(WORDS, range(13, 0, -1), k=draw.randint(1, 6))
        blob = id % 3
        rows.append(
            {
                "id": id,
                "features": Vectors.dense(x),
                "counts": Vectors.sparse(8, counts),
                "blobs": Vectors.dense(
                    [round(centre + draw.gauss(0, 1), 2) for centre in [(30, 2), (2, 40), (-9, -9)][blob]]
                ),
                "label": float(noisy > 0.5),
                "class": float((noisy > -0.5) + (noisy > 1)),
                "y": round(3 + noisy + 0.1 * x[3], 3),
                "positive": round(math.exp(0.3 * noisy), 3),
                "events": float(int(math.exp(0.4 * noisy + 0.5))),
                "w": draw.choice([0.5, 1.0, 2.0, 3.0]),
                "x": x[0],
                "gappy": [None, math.nan, x[1], x[1], 4.0][id % 5],
                "kind": "abcd"[kind],
                "code": kind,
                "flag": id % 4 == 1,
                "text": " ".join(words),
                "words": words,
                "basket": sorted(set(words)),
                "wanted": [float(place) for place in counts],
                "found": [float(place) for place in draw.sample(range(8), draw.randint(0, 5))],
                "user": id % 23,
                "item": id * 7 % 19,
                "fold": id % 2,
            }
        )
    return spark.createDataFrame(rows).repartition(3, "id").sortWithinPartitions("id").cache()


def plain(value):
    """As JSON, with a vector's form."""
    if isinstance(value, DataFrame):
        return {
            "columns": value.dtypes,
            "rows": sorted(plain(value.collect()), key=rounded)[:12],
            "count": value.count(),
        }
    if isinstance(value, SparseVector):
        return {"size": value.size, "indices": value.indices.tolist(), "values": plain(value.values)}
    if isinstance(value, Vector | Matrix):
        return {"dense": plain(value.toArray())}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | numpy.ndarray):
        return [plain(item) for item in value]
    return float(value) if isinstance(value, float | numpy.floating) else value


def rounded(row):
    return json.dumps(json.loads(json.dumps(row), parse_float=lambda text: round(float(text), 2) + 0.0))


def added(before, after):
    """The new columns: their fields, and their values in the first rows."""
    fields = [field for field in after.schema if field.name not in before.columns]
    rows = after.select("id", *[field.name for field in fields]).collect()
    described = [[field.name, field.dataType.simpleString(), field.metadata.get("ml_attr") or None] for field in fields]
    return {"fields": described, "count": len(rows), "rows": plain(sorted(rows, key=lambda row: row.id)[:SHOWN_ROWS])}


def case(name, stage, *asked, transforms=True):
    """`stage` makes a transformer or an estimator. `asked` are expressions over the model `m` and the data `d`."""

    def run(data):
        model = made.fit(data) if isinstance(made := stage(), Estimator) else made
        answers = {text: plain(eval(text, {**globals(), "m": model, "d": data})) for text in asked}
        return {**answers, "transform": added(data, model.transform(data))} if transforms else answers

    CASES[name] = run


def outline(trees):
    """Without the uid, and the last digits."""
    return re.sub(r"-?\d+\.\d+", lambda number: f"{float(number[0]):.6f}", trees.toDebugString).split("\n")[1:]


def each(owner, names):
    return [f"{owner}.{name}" for name in names.split()]


def into(column):
    return {"inputCol": column, "outputCol": "out"}


def categories(estimator):
    indexer = f.StringIndexer(inputCol="kind", outputCol="index")
    return Pipeline(stages=[indexer, f.VectorAssembler(inputCols=["index", "x"], outputCol="mixed"), estimator])


TIGHT = {"tol": 1e-12, "maxIter": 500}
LINE = each("m", "coefficients intercept numFeatures predict(d.first().features)")
PLANES = each("m", "coefficientMatrix interceptVector numClasses predictProbability(Vectors.dense(1,2,3,4))")
CLASSES = each(
    "m.summary",
    "labels accuracy precisionByLabel recallByLabel falsePositiveRateByLabel fMeasureByLabel(2.0) weightedPrecision "
    "weightedRecall weightedFMeasure() weightedFalsePositiveRate "
    "objectiveHistory[0] objectiveHistory[-1] predictionCol",
)
CURVES = each("m.summary", "areaUnderROC roc pr fMeasureByThreshold scoreCol")
ERRORS = each(
    "m.summary", "r2 r2adj explainedVariance meanAbsoluteError rootMeanSquaredError degreesOfFreedom devianceResiduals"
)
SIGNIFICANCE = each("m.summary", "coefficientStandardErrors tValues pValues")
DEVIANCES = each(
    "m.summary", "deviance nullDeviance dispersion rank residualDegreeOfFreedomNull residuals() residuals('pearson')"
)
TREE = ["outline(m)", "m.featureImportances", "m.predictLeaf(d.first().features)"]

case(
    "logistic",
    lambda: c.LogisticRegression(**TIGHT),
    *LINE,
    *CLASSES,
    *CURVES,
    "m.evaluate(d.where('id < 99')).accuracy",
)
case("logistic early", lambda: c.LogisticRegression(maxIter=3, regParam=0.1), *LINE, "m.summary.objectiveHistory")
case("logistic usual", lambda: c.LogisticRegression(regParam=0.01, threshold=0.7), *LINE, "m.summary.totalIterations")
case(
    "logistic net",
    lambda: c.LogisticRegression(regParam=0.1, elasticNetParam=0.6, weightCol="w", **TIGHT),
    *LINE,
    *CLASSES,
)
case(
    "logistic raw",
    lambda: c.LogisticRegression(
        regParam=0.05, elasticNetParam=0.3, standardization=False, fitIntercept=False, **TIGHT
    ),
    *LINE,
)
case("logistic sparse", lambda: c.LogisticRegression(featuresCol="counts", regParam=0.01, **TIGHT), *LINE[:3])
case(
    "logistic bounded",
    lambda: c.LogisticRegression(
        lowerBoundsOnCoefficients=DenseMatrix(1, 4, [0] * 4), upperBoundsOnIntercepts=Vectors.dense(0.5), **TIGHT
    ),
    *LINE[:2],
)
case(
    "multinomial",
    lambda: c.LogisticRegression(labelCol="class", thresholds=[0.2, 0.1, 0.7], **TIGHT),
    *PLANES,
    *CLASSES,
)
case(
    "multinomial net",
    lambda: c.LogisticRegression(labelCol="class", regParam=0.05, elasticNetParam=0.5, weightCol="w", **TIGHT),
    *PLANES,
)
# The hinge has a corner, near which both engines stall.
case(
    "support vectors",
    lambda: c.LinearSVC(regParam=0.5, **TIGHT),
    "m.coefficients.toArray().round(1)",
    "m.summary().objectiveHistory[-1]",
    transforms=False,
)
case(
    "one vs rest",
    lambda: c.OneVsRest(classifier=c.LogisticRegression(regParam=0.1, **TIGHT), labelCol="class"),
    "[it.coefficients for it in m.models]",
)
for events in ["multinomial", "complement"]:
    case(
        f"bayes {events}",
        lambda it=events: c.NaiveBayes(modelType=it, featuresCol="counts", labelCol="class", weightCol="w"),
        "m.pi",
        "m.theta",
    )
case("bayes gaussian", lambda: c.NaiveBayes(modelType="gaussian", weightCol="w"), "m.pi", "m.theta", "m.sigma")
case(
    "bayes bernoulli",
    lambda: Pipeline(stages=[f.Binarizer(**into("counts")), c.NaiveBayes(modelType="bernoulli", featuresCol="out")]),
)

case(
    "linear",
    lambda: r.LinearRegression(labelCol="y", weightCol="w"),
    *LINE,
    *ERRORS,
    *SIGNIFICANCE,
    "m.summary.residuals",
)
case(
    "linear ridge",
    lambda: r.LinearRegression(labelCol="y", regParam=0.3, standardization=False, fitIntercept=False),
    *LINE,
    *ERRORS,
    *SIGNIFICANCE,
)
case(
    "linear sparse",
    lambda: r.LinearRegression(labelCol="y", featuresCol="counts", regParam=0.1),
    *LINE[:3],
    *SIGNIFICANCE,
)
for solver in ["normal", "l-bfgs"]:
    case(
        f"linear net {solver}",
        lambda it=solver: r.LinearRegression(
            labelCol="y", solver=it, regParam=0.3, elasticNetParam=0.7, weightCol="w", **TIGHT
        ),
        *LINE,
    )
case("huber", lambda: r.LinearRegression(labelCol="y", loss="huber", regParam=0.1, **TIGHT), *LINE, "m.scale")
for family, link, label in [
    ("gaussian", "identity", "y"),
    ("gaussian", "log", "positive"),
    ("binomial", "logit", "label"),
    ("binomial", "probit", "label"),
    ("binomial", "cloglog", "label"),
    ("poisson", "log", "events"),
    ("gamma", "log", "positive"),
]:
    given = {
        "family": family,
        "link": link,
        "labelCol": label,
        "weightCol": "w",
        "linkPredictionCol": "margin",
        "tol": 1e-10,
    }
    case(
        f"generalized {family} {link}",
        lambda it=given: r.GeneralizedLinearRegression(**it),
        *LINE,
        *DEVIANCES[:5],
        *SIGNIFICANCE,
        "m.summary.aic",
    )
case(
    "generalized tweedie",
    lambda: r.GeneralizedLinearRegression(
        family="tweedie", variancePower=1.5, linkPower=0.0, labelCol="events", offsetCol="x", regParam=0.1, tol=1e-10
    ),
    *LINE,
    *DEVIANCES,
)
case(
    "perceptron",
    lambda: c.MultilayerPerceptronClassifier(layers=[4, 3, 3], labelCol="class", maxIter=4, blockSize=1, seed=2),
    "m.weights",
    "m.summary().accuracy",
)
case(
    "perceptron by descent",
    lambda: c.MultilayerPerceptronClassifier(layers=[4, 2, 2], solver="gd", maxIter=5, blockSize=1, seed=2),
    "m.weights",
)
case(
    "machine",
    lambda: c.FMClassifier(factorSize=2, maxIter=8, stepSize=0.1, regParam=0.01, seed=2),
    "m.intercept",
    "m.linear",
    "m.factors",
)
case(
    "machine of numbers",
    lambda: r.FMRegressor(
        featuresCol="counts",
        labelCol="y",
        solver="gd",
        fitLinear=False,
        initStd=0.3,
        stepSize=0.05,
        regParam=0.1,
        maxIter=6,
        seed=2,
    ),
    "m.intercept",
    "m.factors",
)
case(
    "survival",
    lambda: r.AFTSurvivalRegression(labelCol="positive", censorCol="label", quantilesCol="quantiles", **TIGHT),
    *LINE,
    "m.scale",
)
case(
    "isotonic",
    lambda: r.IsotonicRegression(labelCol="y", weightCol="w"),
    "m.boundaries",
    "m.predictions",
    "m.predict(0.123)",
)
case(
    "antitonic",
    lambda: r.IsotonicRegression(labelCol="y", featureIndex=1, isotonic=False),
    "m.boundaries",
    "m.predictions",
)

case("tree", lambda: c.DecisionTreeClassifier(maxDepth=3, leafCol="leaf"), *TREE, "m.depth", "m.numNodes")
case(
    "tree weighted",
    lambda: c.DecisionTreeClassifier(
        labelCol="class", impurity="entropy", weightCol="w", minInstancesPerNode=20, maxBins=10
    ),
    *TREE,
)
case(
    "tree of numbers",
    lambda: r.DecisionTreeRegressor(labelCol="y", maxDepth=3, varianceCol="variance", minInfoGain=0.1, maxBins=300),
    *TREE,
)
case("tree sparse", lambda: r.DecisionTreeRegressor(labelCol="y", featuresCol="counts", maxDepth=2), *TREE[:2])
for label in ["label", "class"]:
    case(
        f"tree of categories for {label}",
        lambda it=label: categories(c.DecisionTreeClassifier(featuresCol="mixed", labelCol=it, maxDepth=3)),
        "outline(m.stages[2])",
    )
case(
    "forest without chance",
    lambda: c.RandomForestClassifier(numTrees=2, bootstrap=False, featureSubsetStrategy="all", maxDepth=2),
    *TREE,
    "m.summary.accuracy",
    "m.trees[1].numNodes",
)
case(
    "boosting",
    lambda: c.GBTClassifier(maxIter=4, maxDepth=2, weightCol="w"),
    *TREE,
    "m.treeWeights",
    "m.evaluateEachIteration(d)",
)
case(
    "boosting stopped",
    lambda: r.GBTRegressor(labelCol="y", maxDepth=2, stepSize=0.3, validationIndicatorCol="flag"),
    *TREE[1:],
    "m.getNumTrees",
    "m.evaluateEachIteration(d, 'absolute')",
)

CENTRES = ["sorted(map(list, m.clusterCenters()))", "m.summary.clusterSizes", "m.summary.trainingCost"]
case("k-means", lambda: KMeans(k=3, featuresCol="blobs", weightCol="w", seed=1), *CENTRES, transforms=False)
case(
    "k-means cosine",
    lambda: KMeans(k=3, featuresCol="blobs", distanceMeasure="cosine", tol=1e-12, seed=1),
    *CENTRES,
    transforms=False,
)
case("bisecting", lambda: BisectingKMeans(k=3, featuresCol="blobs", seed=1), *CENTRES, "m.computeCost(d)")
case(
    "mixture",
    lambda: GaussianMixture(k=2, featuresCol="blobs", seed=1),
    "sum(m.weights)",
    "m.numFeatures",
    transforms=False,
)
RECOMMENDED = each("m", "userFactors recommendForAllUsers(2) recommendForItemSubset(d.where('item<3'),2) rank")
case("als", lambda: ALS(ratingCol="y", rank=3, maxIter=4, seed=5), *RECOMMENDED)
case(
    "als implicit",
    lambda: ALS(ratingCol="x", rank=20, maxIter=3, implicitPrefs=True, alpha=5.0, seed=5, numUserBlocks=2),
    RECOMMENDED[1],
)
case("als nonnegative", lambda: ALS(ratingCol="positive", rank=3, maxIter=3, nonnegative=True, seed=5), "m.itemFactors")
SETS = "m.freqItemsets.select(F.array_sort('items').alias('items'), 'freq')"
RULES = "m.associationRules.withColumn('antecedent', F.array_sort('antecedent'))"
case(
    "patterns",
    lambda: FPGrowth(itemsCol="basket", minSupport=0.03, minConfidence=0.45),
    SETS,
    RULES,
    "m.transform(d).select(F.array_sort('prediction').alias('p')).distinct()",
    transforms=False,
)

case("assembler", lambda: f.VectorAssembler(inputCols=["x", "counts", "flag", "code"], outputCol="out"))
for policy in ["skip", "keep"]:
    case(
        f"assembler {policy}",
        lambda it=policy: f.VectorAssembler(inputCols=["x", "gappy"], outputCol="out", handleInvalid=it),
    )
    case(
        f"bucketizer {policy}",
        lambda it=policy: f.Bucketizer(splits=[-math.inf, 4.0, 5.5, math.inf], handleInvalid=it, **into("gappy")),
    )
    case(f"indexer {policy}", lambda it=policy: f.StringIndexerModel.from_labels(["b", "c"], "kind", "out", it))
case(
    "quantiles",
    lambda: f.QuantileDiscretizer(inputCols=["x", "y"], outputCols=["a", "b"], numBucketsArray=[3, 5]),
    "m.getSplitsArray()",
)
case("binarizer", lambda: f.Binarizer(inputCols=["x", "features"], outputCols=["a", "b"], thresholds=[0.1, 0.5]))
for strategy in ["mean", "median", "mode"]:
    case(f"imputer {strategy}", lambda it=strategy: f.Imputer(strategy=it, **into("gappy")), "m.surrogateDF")
case(
    "indexer",
    lambda: f.StringIndexer(inputCols=["kind", "w"], outputCols=["a", "b"], stringOrderType="frequencyAsc"),
    "m.labelsArray",
)
case(
    "index and back",
    lambda: Pipeline(stages=[f.StringIndexer(**into("kind")), f.IndexToString(inputCol="out", outputCol="back")]),
)
case("one hot", lambda: f.OneHotEncoder(**into("code")), "m.categorySizes")
case(
    "one hot named",
    lambda: Pipeline(
        stages=[
            f.StringIndexer(**into("kind")),
            f.OneHotEncoder(inputCol="out", outputCol="hot", handleInvalid="keep", dropLast=False),
        ]
    ),
)
case(
    "targets",
    lambda: f.TargetEncoder(
        inputCols=["code"], outputCols=["out"], labelCol="y", targetType="continuous", smoothing=5.0
    ),
    "m.transform(d).select('code', 'out').distinct()",
    transforms=False,
)
case("vector indexer", lambda: f.VectorIndexer(maxCategories=4, **into("counts")), "m.categoryMaps")
case("interaction", lambda: categories(f.Interaction(inputCols=["index", "mixed", "w"], outputCol="product")))
for column in ["features", "counts"]:
    case(
        f"standard {column}",
        lambda it=column: f.StandardScaler(withMean=it == "features", **into(it)),
        "m.mean.toArray()",
        "m.std.toArray()",
    )
    case(
        f"min-max {column}",
        lambda it=column: f.MinMaxScaler(max=3.0, **into(it)),
        "m.originalMin.toArray()",
        "m.originalMax.toArray()",
    )
    case(f"max-abs {column}", lambda it=column: f.MaxAbsScaler(**into(it)), "m.maxAbs")
    case(f"normalizer {column}", lambda it=column: f.Normalizer(p=1.5, **into(it)))
    case(f"slicer {column}", lambda it=column: f.VectorSlicer(indices=[3, 0], **into(it)))
    case(f"polynomial {column}", lambda it=column: f.PolynomialExpansion(degree=3, **into(it)))
    case(f"cosines {column}", lambda it=column: f.DCT(inverse=it == "counts", **into(it)))
    case(
        f"pca {column}",
        lambda it=column: f.PCA(k=2, **into(it)),
        "m.explainedVariance",
        "abs(m.pc.toArray())",
        transforms=False,
    )
case("robust", lambda: f.RobustScaler(withCentering=True, **into("features")), "m.median", "m.range")
case("product", lambda: f.ElementwiseProduct(scalingVec=Vectors.dense(1, 0, -2, 3), **into("features")))
for formula in ["y ~ x + kind + kind:w + blobs - 1", "kind ~ (x + w + code)^2 - x:w", "flag ~ x * kind"]:
    case(
        f"formula {formula}",
        lambda it=formula: f.RFormula(formula=it, featuresCol="out", labelCol="target"),
        "str(m).split(' (uid')[0]",
    )
case(
    "size hint",
    lambda: Pipeline(
        stages=[
            f.VectorSizeHint(inputCol="counts", size=8),
            f.VectorAssembler(inputCols=["counts"], outputCol="out", handleInvalid="keep"),
        ]
    ),
)
case("sql", lambda: f.SQLTransformer(statement="SELECT *, x + 1 AS next FROM __THIS__ WHERE id > 2"))
case("tokenizer", lambda: f.Tokenizer(**into("text")))
case(
    "regex tokenizer",
    lambda: f.RegexTokenizer(pattern=r"[a-z]+", gaps=False, minTokenLength=3, toLowercase=False, **into("text")),
)
case("stop words", lambda: f.StopWordsRemover(**into("words")), "m.getStopWords()")
case("n-grams", lambda: f.NGram(**into("words")))
case("hashing", lambda: f.HashingTF(numFeatures=1000, **into("words")))
case("hashing numbers", lambda: f.HashingTF(binary=True, **into("wanted")))
case(
    "feature hasher",
    lambda: f.FeatureHasher(
        inputCols=["x", "kind", "flag", "code", "gappy"], categoricalCols=["code"], outputCol="out"
    ),
)
case("word counts", lambda: f.CountVectorizer(vocabSize=4, maxDF=0.35, **into("words")), "m.vocabulary")
case("idf", lambda: f.IDF(minDocFreq=55, **into("counts")), "m.idf", "m.docFreq", "m.numDocs")
NEAR = "m.approxSimilarityJoin(d.where('id < 30'), d.where('id > 200'), {})"
NEAR += ".select('datasetA.id', 'datasetB.code', 'distCol')"
case(
    "projections",
    lambda: f.BucketedRandomProjectionLSH(bucketLength=2.0, numHashTables=2, seed=3, **into("features")),
    NEAR.format(2.0),
    "m.approxNearestNeighbors(d, Vectors.dense(0, 5, -1, 0), 3).select('id', 'distCol')",
)
case("min hash", lambda: f.MinHashLSH(numHashTables=2, seed=3, **into("counts")), NEAR.format(0.3))
case(
    "chi-square selector",
    lambda: f.ChiSqSelector(featuresCol="counts", numTopFeatures=3, outputCol="out"),
    "m.selectedFeatures",
)
case(
    "variance selector",
    lambda: f.VarianceThresholdSelector(varianceThreshold=2.0, outputCol="out"),
    "m.selectedFeatures",
)
for label, kind in [("class", "categorical"), ("y", "continuous")]:
    selector = {"labelCol": label, "selectionMode": "fdr", "outputCol": "out"}
    case(
        f"selector for {label}",
        lambda it=selector, kind=kind: (
            f.UnivariateFeatureSelector(**it)
            .setFeatureType("continuous")
            .setLabelType(kind)
            .setSelectionThreshold(0.001)
        ),
        "m.selectedFeatures",
    )
case(
    "cross validation",
    lambda: CrossValidator(
        estimator=(inner := c.LogisticRegression(**TIGHT)),
        estimatorParamMaps=ParamGridBuilder().addGrid(inner.regParam, [0.01, 5.0]).build(),
        evaluator=e.MulticlassClassificationEvaluator(),
        numFolds=2,
        foldCol="fold",
    ),
    "m.avgMetrics",
)


def metrics(name, evaluator, names, **given):
    def run(data):
        scored = data.withColumn("prediction", (F.col("id") % 3).cast("double"))
        scored = scored.withColumn(
            "probability", array_to_vector(F.array(F.lit(0.2), 0.8 / F.col("w") / 2, 0.8 - 0.8 / F.col("w") / 2))
        )
        return {it: evaluator(metricName=it, **given).evaluate(scored) for it in names.split()}

    CASES[name] = run


metrics(
    "binary metrics",
    e.BinaryClassificationEvaluator,
    "areaUnderROC areaUnderPR",
    rawPredictionCol="features",
    weightCol="w",
)
metrics("regression metrics", e.RegressionEvaluator, "rmse mse r2 mae var", labelCol="y", weightCol="w")
metrics(
    "multiclass metrics",
    e.MulticlassClassificationEvaluator,
    "f1 accuracy weightedPrecision weightedFalsePositiveRate weightedFMeasure "
    "recallByLabel fMeasureByLabel logLoss hammingLoss",
    labelCol="class",
    weightCol="w",
    metricLabel=1.0,
    beta=0.5,
)
LISTS = {"labelCol": "wanted", "predictionCol": "found"}
metrics(
    "ranking metrics",
    e.RankingEvaluator,
    "meanAveragePrecision meanAveragePrecisionAtK precisionAtK ndcgAtK recallAtK",
    k=2,
    **LISTS,
)
metrics(
    "multilabel metrics",
    e.MultilabelClassificationEvaluator,
    "subsetAccuracy accuracy hammingLoss precision recall f1Measure "
    "precisionByLabel f1MeasureByLabel microRecall microF1Measure",
    **LISTS,
)
for distance in ["squaredEuclidean", "cosine"]:
    metrics(
        f"silhouette {distance}",
        e.ClusteringEvaluator,
        "silhouette",
        featuresCol="blobs",
        distanceMeasure=distance,
        weightCol="w",
    )

STATISTICS = ["mean", "sum", "variance", "std", "count", "numNonZeros", "max", "min", "normL2", "normL1"]
CASES["summarizer"] = lambda d: plain(
    d.groupBy("fold").agg(Summarizer.metrics(*STATISTICS).summary(d.counts, d.w).alias("all")).orderBy("fold").collect()
)
CASES["correlations"] = lambda d: [plain(Correlation.corr(d, "features", it).first()) for it in ["pearson", "spearman"]]
CASES["chi-square"] = lambda d: [plain(ChiSquareTest.test(d, "counts", "class", flatten)) for flatten in [False, True]]
CASES["normality"] = lambda d: [
    plain(KolmogorovSmirnovTest.test(d.where(f"id < {rows}"), "x", "norm", 0.1, 1.2)) for rows in [20, 240]
]


def vector_columns(data):
    matrices = [(DenseMatrix(2, 2, [1, 2.5, 3, 4]),), (SparseMatrix(2, 2, [0, 1, 2], [1, 0], [5, 6]),), (None,)]
    doubled = F.udf(lambda vector: Vectors.dense(vector.toArray() * 2), VectorUDT())
    shown = [
        F.col("counts").cast("string"),
        F.col("features").cast("string"),
        F.to_json(F.struct("counts")),
        F.hash("counts"),
    ]
    shown += [
        vector_to_array("counts", "float32"),
        doubled("counts"),
        F.array("counts", "features"),
        F.unwrap_udt("counts").size,
    ]
    square = data.sparkSession.createDataFrame(matrices, ["it"])
    return {
        "values": plain(data.where("id < 2").orderBy("id").select(shown).collect()),
        "schema": data.select("counts").schema.jsonValue(),
        "distinct": data.select("counts").distinct().count(),
        "matrices": plain(square.select("it", F.col("it").cast("string")).collect()),
    }


def libsvm(data):
    with tempfile.TemporaryDirectory() as folder:
        data.where("id < 3").select("y", "counts").write.format("libsvm").mode("overwrite").save(folder)
        lines = plain(data.sparkSession.read.text(folder))
        Path(folder, "more.txt").write_text("# A remark\n\n -1 2:1e3  9:.5 \n+1\n")
        sparse = data.sparkSession.read.format("libsvm").load(folder)
        dense = data.sparkSession.read.load(folder, "libsvm", numFeatures=10, vectorType="dense")
        return [lines, plain(sparse), plain(dense), sparse.schema.jsonValue()]


CASES["vector columns"] = vector_columns
CASES["libsvm"] = libsvm

if __name__ == "__main__":
    session = SparkSession.builder.config("spark.sql.shuffle.partitions", 1).getOrCreate()
    rows, path = table(session), Path(sys.argv[1])
    results = json.loads(path.read_text()) if sys.argv[2:] else {}
    for chosen in sys.argv[2:] or CASES:
        try:
            results[chosen] = plain(CASES[chosen](rows))
        except Exception as error:
            print(chosen, "failed:", str(error)[:300])
    lines = (
        f"{json.dumps(name)}: {json.dumps(results[name], separators=(',', ':'))}" for name in CASES if name in results
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
