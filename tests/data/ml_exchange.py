"""Saves a pipeline that has every kind of model, or loads one and saves it again. It prints what the pipeline gives.

ml_exchange.py FROM TO, where FROM is - to fit it
"""

import json
import sys

from ml_cases import plain, table
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import classification as c
from pyspark.ml import feature as f
from pyspark.ml import regression as r
from pyspark.ml.clustering import BisectingKMeans, GaussianMixture, KMeans
from pyspark.ml.fpm import FPGrowth
from pyspark.ml.linalg import Vectors
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession


def stages():
    mixed = {"featuresCol": "mixed", "maxDepth": 3}
    yield f.StringIndexer(inputCol="kind", outputCol="index")
    yield f.VectorAssembler(inputCols=["index", "features"], outputCol="mixed")
    yield f.RFormula(formula="y ~ kind * x + blobs", featuresCol="terms", labelCol="target")
    for stage in [
        c.LogisticRegression(labelCol="class", regParam=0.1, elasticNetParam=1.0),
        c.LinearSVC(maxIter=5),
        c.NaiveBayes(modelType="gaussian"),
        c.DecisionTreeClassifier(labelCol="class", **mixed),
        c.RandomForestClassifier(numTrees=3, **mixed),
        c.GBTClassifier(maxIter=2, **mixed),
        c.MultilayerPerceptronClassifier(layers=[4, 3, 2], maxIter=2),
        c.FMClassifier(maxIter=2, stepSize=0.01),
        r.FMRegressor(maxIter=2),
        r.LinearRegression(),
        r.GeneralizedLinearRegression(family="poisson", labelCol="events"),
        r.AFTSurvivalRegression(labelCol="positive", censorCol="label"),
        r.IsotonicRegression(),
        r.DecisionTreeRegressor(**mixed),
        r.RandomForestRegressor(numTrees=2, **mixed),
        r.GBTRegressor(maxIter=2, **mixed),
        KMeans(k=3),
        BisectingKMeans(k=3),
        GaussianMixture(maxIter=3),
        ALS(ratingCol="y", rank=2, maxIter=1),
        FPGrowth(itemsCol="basket", minConfidence=0.4, minSupport=0.2),
        *[kind(inputCol="features") for kind in (f.StandardScaler, f.MinMaxScaler, f.MaxAbsScaler, f.RobustScaler)],
        *[kind(inputCol="counts") for kind in (f.IDF, f.VectorIndexer, f.MinHashLSH)],
        *[kind(inputCol="words") for kind in (f.CountVectorizer, f.HashingTF, f.StopWordsRemover)],
        f.Word2Vec(inputCol="words", vectorSize=2),
        f.PCA(k=2, inputCol="features"),
        f.BucketedRandomProjectionLSH(inputCol="features", bucketLength=1.0),
        f.ElementwiseProduct(inputCol="features", scalingVec=Vectors.dense(1, 2, 3, 0.1)),
        f.OneHotEncoder(inputCol="code"),
        f.TargetEncoder(inputCol="code", smoothing=2.0),
        f.Imputer(inputCol="gappy"),
        f.QuantileDiscretizer(inputCol="y", numBuckets=4),
        f.ChiSqSelector(featuresCol="counts", numTopFeatures=2),
        f.VarianceThresholdSelector(varianceThreshold=2.0),
    ]:
        outputs = filter(stage.hasParam, ["outputCol", "predictionCol", "probabilityCol", "rawPredictionCol"])
        yield stage._set(**{output: f"{type(stage).__name__}_{output}" for output in outputs})


source, target = sys.argv[1:]
rows = table(SparkSession.builder.getOrCreate())
model = Pipeline(stages=list(stages())).fit(rows) if source == "-" else PipelineModel.load(source)
model.write().overwrite().save(target)
result = model.transform(rows.where("id < 6"))
found = sorted(result.collect(), key=lambda row: row.id)
print(json.dumps({name: plain([row[name] for row in found]) for name in result.columns if name not in rows.columns}))
