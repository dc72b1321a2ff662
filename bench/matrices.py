"""Times the product of two cached block matrices beside NumPy's.

firesteel submit bench/matrices.py [SIZE]
"""

from __future__ import annotations

import sys
import timeit
from typing import Any

import numpy as np
from pyspark import SparkContext
from pyspark.mllib.linalg import DenseMatrix
from pyspark.mllib.linalg.distributed import BlockMatrix

STEP = 1024


def cached(context: Any, array: Any) -> BlockMatrix:
    starts = range(0, len(array), STEP)
    parts = {(i // STEP, j // STEP): array[i : i + STEP, j : j + STEP] for i in starts for j in starts}
    blocks = [(key, DenseMatrix(*part.shape, part.ravel("F"))) for key, part in parts.items()]
    matrix = BlockMatrix(context.parallelize(blocks), STEP, STEP).cache()
    matrix.validate()
    return matrix


if __name__ == "__main__":
    size, spark = int(sys.argv[1]) if sys.argv[1:] else 4000, SparkContext()
    a, b = np.random.default_rng(0).random((2, size, size))
    left, right = cached(spark, a), cached(spark, b)
    np.testing.assert_allclose(left.multiply(right).toLocalMatrix().toArray(), a @ b)
    works = {
        "NumPy": lambda: a @ b,
        "Firesteel, leaving the product in the engine": lambda: left.multiply(right).blocks.count(),
        "Firesteel, with toLocalMatrix": lambda: left.multiply(right).toLocalMatrix(),
    }
    for name, work in works.items():
        print(f"{name}: {min(timeit.repeat(work, number=1, repeat=3)):.2f} s")
