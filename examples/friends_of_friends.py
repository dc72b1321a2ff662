"""Suggests new friends: those whom a person reaches most strongly in two steps, and does not know yet.

    firesteel submit examples/friends_of_friends.py EDGE_LIST

Each line of the list has the ids of two friends, parted by spaces, a tab, a comma or a semicolon. A line that starts
with # is a comment.
"""

import sys

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from firesteel.graph import n_degree_association

PEOPLE_SHOWN, SUGGESTIONS = 10, 3


def read_friendships(spark: SparkSession, path: str) -> DataFrame:
    """Both ways, and once each."""
    line = F.trim("value")
    ids = spark.read.text(path).where(~line.rlike(r"^(#|\s*$)")).select(F.split(line, r"[\s,;]+").alias("ids"))
    if odd := ids.where(F.size("ids") < 2).first():
        sys.exit(f"A line of {path} does not have two ids: {odd.ids[0]}")
    pairs = ids.select(F.col("ids")[0].alias("src"), F.col("ids")[1].alias("dst")).where("src != dst")
    return pairs.union(pairs.select("dst", "src")).distinct()


def main(path: str) -> None:
    friendships = read_friendships(SparkSession.builder.getOrCreate(), path).cache()
    # Someone with many friends has less time for each.
    weighted = friendships.withColumn("weight", 1 / F.count("*").over(Window.partitionBy("src")))
    reached = n_degree_association(weighted, hops=2, top_k=50)
    strangers = reached.join(friendships, (F.col("origin") == F.col("src")) & (F.col("vertex") == F.col("dst")), "anti")
    ranked = F.sort_array(F.collect_list(F.struct((-F.col("weight")).alias("weakness"), "origin")))
    suggestions = strangers.groupBy("vertex").agg(F.slice(ranked["origin"], 1, SUGGESTIONS).alias("origins"))
    for person, origins in suggestions.orderBy(F.length("vertex"), "vertex").take(PEOPLE_SHOWN):
        print(f"{person} may know {', '.join(origins)}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
