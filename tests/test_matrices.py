"""Distributed matrices, beside NumPy on seeded random ones."""

import numpy as np
import pytest


@pytest.fixture
def kit(spark):
    """Imported once Firesteel is enabled."""
    from pyspark.mllib import linalg
    from pyspark.mllib.linalg import distributed

    class Kit:
        local, spread, context = linalg, distributed, spark.sparkContext

        def vector(self, row, is_sparse):
            return linalg.Vectors.sparse(len(row), row.nonzero()[0], row[row != 0]) if is_sparse else row

        def rows(self, array, is_sparse=False):
            return distributed.RowMatrix(self.context.parallelize([self.vector(row, is_sparse) for row in array], 3))

        def indexed(self, array, is_sparse=False):
            rows = [(index, self.vector(row, is_sparse)) for index, row in enumerate(array)]
            return distributed.IndexedRowMatrix(self.context.parallelize(rows, 3))

        def entries(self, array):
            entries = [(int(i), int(j), array[i, j]) for i, j in zip(*array.nonzero(), strict=True)]
            return distributed.CoordinateMatrix(self.context.parallelize(entries, 3), *array.shape)

        def blocks(self, array, height, width, is_sparse):
            def block(i, j):
                part = array[i * height : (i + 1) * height, j * width : (j + 1) * width]
                dense = linalg.DenseMatrix(*part.shape, part.ravel(), isTransposed=True)
                return (i, j), dense.toSparse() if is_sparse else dense

            counts = -(-array.shape[0] // height), -(-array.shape[1] // width)
            return distributed.BlockMatrix(
                self.context.parallelize([block(*at) for at in np.ndindex(counts)], 3), height, width
            )

    return Kit()


def random(seed, *shape, filled=1.0):
    generator = np.random.default_rng(seed)
    return generator.standard_normal(shape) * (generator.random(shape) < filled)


def same(found, expected):
    found = found.toLocalMatrix() if hasattr(found, "toLocalMatrix") else found
    np.testing.assert_allclose(found.toArray() if hasattr(found, "toArray") else found, expected, atol=1e-8)


def stacked(matrix):
    return np.array([row.toArray() for row in matrix.rows.collect()])


@pytest.mark.parametrize("left_is_sparse", [False, True])
@pytest.mark.parametrize("right_is_sparse", [False, True])
def test_blocks_multiply_add_and_transpose(kit, left_is_sparse, right_is_sparse):
    a, b = random(1, 37, 29, filled=0.3), random(2, 29, 11, filled=0.3)
    left, right = kit.blocks(a, 8, 7, left_is_sparse), kit.blocks(b, 7, 4, right_is_sparse)
    same(left.multiply(right), a @ b)
    same(left.multiply(right).transpose().multiply(left), (a @ b).T @ a)
    twin = kit.blocks(2.5 * a[::-1], 8, 7, right_is_sparse)
    same(left.add(twin), a + 2.5 * a[::-1])
    same(left.subtract(twin), a - 2.5 * a[::-1])


def test_a_product_of_one_block_is_shared_along_the_inner_dimension(kit):
    a = random(3, 4, 50)
    wide = kit.blocks(a, 4, 6, False)
    same(wide.multiply(wide.transpose()), a @ a.T)


def test_each_layout_becomes_each_other(kit):
    a = random(4, 23, 17, filled=0.2)
    for made in kit.entries(a), kit.indexed(a), kit.indexed(a, True), kit.blocks(a, 5, 3, True).toCoordinateMatrix():
        blocks = made.toBlockMatrix(6, 4)
        blocks.validate()
        same(blocks, a)
        same(blocks.toIndexedRowMatrix().toCoordinateMatrix().transpose().toBlockMatrix(), a.T)
    for (i, j), block in kit.entries(a).toBlockMatrix(6, 4).blocks.collect():
        assert isinstance(block, kit.local.SparseMatrix)
        same(block, a[6 * i : 6 * i + 6, 4 * j : 4 * j + 4])


def test_a_huge_sparse_matrix_stays_sparse(kit):
    entries = [(i * 99_991 % 10**7, i * 7 % 10**7, 2.0) for i in range(1000)]
    blocks = kit.spread.CoordinateMatrix(kit.context.parallelize(entries), 10**7, 10**7).toBlockMatrix(10_000, 10_000)
    product = blocks.multiply(blocks.transpose()).toCoordinateMatrix().entries.collect()
    assert {(it.i, it.j, it.value) for it in product} == {(i, i, 4.0) for i, _, _ in entries}


@pytest.mark.parametrize(("is_sparse", "filled"), [(False, 1.0), (True, 0.05)])
def test_what_is_computed_of_rows(kit, is_sparse, filled):
    a = random(5, 700, 40, filled=filled)
    rows = kit.rows(a, is_sparse)
    same(rows.computeGramianMatrix(), a.T @ a)
    same(rows.computeCovariance(), np.cov(a.T))
    summary = rows.computeColumnSummaryStatistics()
    same([summary.variance(), summary.max(), summary.normL1()], [a.var(0, ddof=1), a.max(0), abs(a).sum(0)])
    unit = a / np.linalg.norm(a, axis=0)
    same(rows.columnSimilarities().toBlockMatrix(), np.triu(unit.T @ unit, 1))
    factors = rows.tallSkinnyQR(True)
    same(abs(factors.R.toArray()), abs(np.linalg.qr(a)[1]))
    same(stacked(factors.Q) @ factors.R.toArray(), a)
    svd = rows.computeSVD(40, computeU=True)
    same(stacked(svd.U) * svd.s.toArray() @ svd.V.toArray().T, a)


def test_many_columns_are_decomposed_by_iteration_and_compared_by_a_join(kit):
    a = random(6, 120, 4200, filled=0.004)
    rows = kit.rows(a, True)
    same(rows.computeSVD(3).s, np.linalg.svd(a, compute_uv=False)[:3])
    directions = np.linalg.svd(a - a.mean(0), full_matrices=False)[2][:2]
    np.testing.assert_allclose(abs(directions @ rows.computePrincipalComponents(2).toArray()), np.eye(2), atol=1e-6)
    unit = a / np.linalg.norm(a, axis=0).clip(1e-300)
    found = rows.columnSimilarities().entries.collect()
    same([it.value for it in found], [unit[:, it.i] @ unit[:, it.j] for it in found])
    assert len(found) == np.count_nonzero(np.triu(unit.T @ unit, 1))


def test_rows_come_from_a_dataframe(kit, spark):
    frame = spark.createDataFrame([(4, kit.local.Vectors.dense(1, 2)), (1, kit.local.Vectors.sparse(2, {1: 3.0}))])
    same(kit.spread.IndexedRowMatrix(frame).toBlockMatrix(), [[0, 0], [0, 3], [0, 0], [0, 0], [1, 2]])
    same(kit.spread.RowMatrix(frame.select("_2")).computeGramianMatrix(), [[1, 2], [2, 13]])


def test_bad_matrices_are_refused_with_the_cause(kit):
    spread, parallelize, square = kit.spread, kit.context.parallelize, kit.blocks(np.eye(4), 2, 2, False)
    one = kit.local.Matrices.dense(1, 1, [1])
    for cause, attempt in {
        "differ in size": lambda: spread.RowMatrix(parallelize([[1, 2], [1]])).computeGramianMatrix(),
        "is empty": lambda: spread.RowMatrix(parallelize([])).numCols(),
        "outside a matrix": lambda: (
            spread.CoordinateMatrix(parallelize([(5, 0, 1)]), 2, 2).toBlockMatrix().toLocalMatrix()
        ),
        "4 columns, but": lambda: square.multiply(kit.blocks(np.eye(3), 2, 2, False)),
        "several blocks": lambda: spread.BlockMatrix(parallelize([((0, 0), one)] * 2), 1, 1).validate(),
        "do not give": lambda: square.multiply(
            spread.BlockMatrix(parallelize([((0, 0), one)]), 2, 2, 4, 4)
        ).blocks.collect(),
    }.items():
        with pytest.raises(Exception, match=cause):
            attempt()


def test_the_other_models_of_mllib_are_refused_by_name(kit):
    from pyspark.mllib.clustering import KMeans

    with pytest.raises(NotImplementedError, match="trainKMeansModel"):
        KMeans.train(kit.context.parallelize([[1.0]]), 1)
