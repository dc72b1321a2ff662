"""Trains ALS on a file of ratings, prints its error on ratings that it did not see, and recommends items.

    firesteel submit examples/recommend.py RATINGS

RATINGS is CSV with a header, whose first three columns are a user's number, an item's number and a rating, as in
MovieLens' `ratings.csv`.
"""

import sys

from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

USERS_SHOWN, SUGGESTIONS = 10, 3


def main(path: str) -> None:
    lines = SparkSession.builder.getOrCreate().read.csv(path, header=True, inferSchema=True)
    if len(lines.columns) < 3:
        sys.exit(f"{path} does not have a user, an item and a rating on each line.")
    ratings = lines.select(lines.columns[:3]).toDF("user", "item", "rating").cache()
    is_held_out = F.pmod(F.hash("user", "item"), 5) == 0
    als = ALS(rank=16, regParam=0.15, coldStartStrategy="drop", seed=1)
    guesses = als.fit(ratings.where(~is_held_out)).transform(ratings.where(is_held_out))
    print(
        f"Root mean squared error on held-out ratings: {RegressionEvaluator(labelCol='rating').evaluate(guesses):.4f}"
    )

    users = ratings.groupBy("user").agg(F.collect_set("item").alias("rated")).orderBy("user").limit(USERS_SHOWN)
    most_rated = max(len(row.rated) for row in users.collect())
    best = als.fit(ratings).recommendForUserSubset(users, most_rated + SUGGESTIONS).join(users, "user")
    new = F.slice(F.array_except("recommendations.item", "rated"), 1, SUGGESTIONS)
    for user, items in best.select("user", new).orderBy("user").collect():
        print(f"User {user} may like {', '.join(map(str, items))}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
