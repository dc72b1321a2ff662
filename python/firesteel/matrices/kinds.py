"""The four kinds of distributed matrix, with the members that the stock classes call. Each holds one DataFrame."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from pyspark import StorageLevel
from pyspark.mllib.linalg import DenseMatrix, DenseVector

from firesteel.matrices import spectrum, tiles
from firesteel.rdd import RDD

Shape = tuple[int, int]

# With more columns, a decomposition iterates. With more than the second, similarities come from a join.
_DECOMPOSED_COLUMNS, _COMPARED_COLUMNS = 1000, 4096
# A square of more takes over 2 GB.
_MOST_SQUARED_COLUMNS = 16383


def _require(holds: object, complaint: str) -> None:
    if not holds:
        from pyspark.errors import IllegalArgumentException

        raise IllegalArgumentException(f"[INVALID_ML_INPUT] {complaint}")


def _local(array: Any) -> DenseMatrix:
    """The constructor would copy the values. Spark's own results print 0 for not being transposed."""
    matrix = DenseMatrix(0, 0, ())
    vars(matrix).update(numRows=array.shape[0], numCols=array.shape[1], values=array.ravel("F"), isTransposed=0)
    return matrix


class Matrix:
    """A size that is given as 0 is measured when it is first needed."""

    # The SQL that measures it.
    _extent = "max(i) + 1", "max(j) + 1"

    def __init__(self, frame: Any, rows: int = 0, columns: int = 0) -> None:
        self._frame, self._given = frame, (rows, columns)

    def getClass(self) -> Any:
        return SimpleNamespace(getSimpleName=lambda: type(self).__name__)

    @cached_property
    def _measured(self) -> Any:
        measured = self._frame.selectExpr(*self._extent).first()
        _require(measured[1] is not None, "The matrix is empty, so its size must be given.")
        return measured

    def numRows(self) -> int:
        return int(self._given[0] if self._given[0] > 0 else self._measured[0])

    def numCols(self) -> int:
        return int(self._given[1] if self._given[1] > 0 else self._measured[1])

    def _tile(self) -> Shape | None:
        return None

    def _retiled(self, tile: Shape, density: str) -> tuple[Any, int, int]:
        whole = self.numRows(), self.numCols()
        tiles.check_shape(*map(min, tile, whole))
        return tiles.call(
            self._frame, "retile", to=tile, whole=whole, density=density, **{"from": self._tile()}
        ), *whole

    def _entries(self, with_zeros: bool) -> CoordinateMatrix:
        frame = tiles.call(self._frame, "entries", with_zeros=with_zeros, **{"from": self._tile()})
        return CoordinateMatrix(frame, self.numRows(), self.numCols())

    def toBlockMatrix(self, height: int, width: int) -> BlockMatrix:
        frame, rows, columns = self._retiled((height, width), "by_count" if self._tile() else "sparse")
        return BlockMatrix(frame, (height, width), rows, columns)

    def toIndexedRowMatrix(self) -> IndexedRowMatrix:
        return IndexedRowMatrix(*self._retiled((1, self.numCols()), "by_count" if self._tile() else "sparse"))

    def toRowMatrix(self) -> RowMatrix:
        return RowMatrix(self.toIndexedRowMatrix()._frame, 0, self.numCols())


class RowMatrix(Matrix):
    _extent = "count(*)", "max(width)"

    @classmethod
    def of(cls, data: Any, rows: int = 0, columns: int = 0) -> RowMatrix:
        if isinstance(data, RDD):
            return cls(tiles.frame_of(data, partial(tiles.of_vector, 0)), rows, columns)
        _require(len(data.columns) == 1, "The DataFrame must have one column, of vectors.")
        return cls(tiles.call(data.toDF("vector").selectExpr("0L i", "vector"), "tiles_of_vectors"), rows, columns)

    def _tile(self) -> Shape:
        return 1, self.numCols()

    def _numbers(self, name: str, local: Any = (), frame: Any = None) -> Any:
        return tiles.numbers_of(frame or self._frame, name, local, size=self.numCols())

    def _square(self, name: str, local: Any = ()) -> Any:
        size = self.numCols()
        _require(size <= _MOST_SQUARED_COLUMNS, f"This takes at most {_MOST_SQUARED_COLUMNS} columns, not {size}.")
        return self._numbers(name, local).reshape(-1, size)

    def rows(self) -> RDD:
        return tiles.rdd_of(self._frame, tiles.to_vector)

    def computeColumnSummaryStatistics(self) -> Any:
        numbers, names = self._numbers("moments"), ("mean", "variance", "numNonzeros", "max", "min", "normL1", "normL2")
        vectors = map(DenseVector, numbers[1:].reshape(len(names), -1))
        return SimpleNamespace(count=int(numbers[0]), **dict(zip(names, vectors, strict=True)))

    def computeGramianMatrix(self) -> DenseMatrix:
        return _local(self._square("gram"))

    def _covariance(self) -> Any:
        summary = self.computeColumnSummaryStatistics()
        _require(summary.count > 1, "A covariance needs two rows or more.")
        count, mean = summary.count, summary.mean.array
        # Centring first is more exact, but fills a sparse row.
        if 10 * summary.numNonzeros.array.sum() >= count * len(mean):
            return self._square("gram", mean) / (count - 1)
        return (self._square("gram") - count * np.outer(mean, mean)) / (count - 1)

    def computeCovariance(self) -> DenseMatrix:
        return _local(self._covariance())

    def _spectrum(self, count: int, is_centred: bool) -> tuple[Any, Any]:
        size = self.numCols()
        _require(0 < count <= size, f"k must be from 1 to {size}, not {count}.")
        if size <= _DECOMPOSED_COLUMNS or 8 * count > size:
            vectors, values, _ = np.linalg.svd(self._covariance() if is_centred else self._square("gram"))
            return values[:count], vectors[:, :count]
        summary, kept = self.computeColumnSummaryStatistics(), self._frame.localCheckpoint(eager=False)
        shift = summary.mean.array * math.sqrt(summary.count) * is_centred

        def times(block: Any) -> Any:
            return self._numbers("gram_times", block, kept).reshape(-1, size).T - np.outer(shift, shift @ block)

        return spectrum.greatest(times, size, count)

    def computePrincipalComponents(self, count: int) -> DenseMatrix:
        return _local(self._spectrum(count, is_centred=True)[1])

    def computeSVD(self, count: int, with_left: bool, least_ratio: float) -> Any:
        squares, vectors = self._spectrum(count, is_centred=False)
        values = np.sqrt(squares.clip(0))
        values = values[values >= least_ratio * values[0]]
        vectors = vectors[:, : len(values)]
        left = self.multiply(_local(vectors / values)) if with_left else None
        return SimpleNamespace(U=left, s=DenseVector(values), V=_local(vectors))

    def tallSkinnyQR(self, with_q: bool) -> Any:
        triangle = self._square("triangle")
        is_regular = len(triangle) == self.numCols() and triangle.diagonal().all()
        _require(is_regular or not with_q, "Q cannot be computed, since the columns are not independent.")
        return SimpleNamespace(Q=self.multiply(_local(np.linalg.inv(triangle))) if with_q else None, R=_local(triangle))

    def multiply(self, other: DenseMatrix) -> RowMatrix:
        size = self.numCols()
        _require(other.numRows == size and other.numCols, f"It has {size} columns, but the other {other.numRows} rows.")
        return type(self)(tiles.call(self._frame, "times", other.toArray(), size=size), self._given[0], other.numCols)

    def columnSimilarities(self, threshold: float = 0.0) -> CoordinateMatrix:
        """Always exact."""
        _require(threshold >= 0, "The threshold must not be negative.")
        session, size = self._frame.sparkSession, self.numCols()
        if size <= _COMPARED_COLUMNS:
            import pyarrow as pa

            gram = self._square("gram")
            norms, (i, j) = np.sqrt(gram.diagonal()), np.triu(gram, 1).nonzero()
            pairs = session.createDataFrame(pa.table({"i": i, "j": j, "value": gram[i, j] / norms[i] / norms[j]}))
            return CoordinateMatrix(pairs, size, size)
        numbered = self._frame.selectExpr("monotonically_increasing_id() i", "* EXCEPT (i)")
        cells = tiles.call(numbered, "entries", with_zeros=False, **{"from": self._tile()})
        unit = cells.selectExpr("i", "j", "value / sqrt(sum(value * value) OVER (PARTITION BY j)) value")
        text = """SELECT a.j i, b.j j, sum(a.value * b.value) value
            FROM {t} a JOIN {t} b ON a.i = b.i AND a.j < b.j GROUP BY ALL"""
        return CoordinateMatrix(session.sql(text, t=unit.localCheckpoint()), size, size)


class IndexedRowMatrix(RowMatrix):
    _extent = "max(i) + 1", "max(width)"

    @classmethod
    def of(cls, data: Any, rows: int = 0, columns: int = 0) -> RowMatrix:
        if isinstance(data, RDD):
            return cls(tiles.frame_of(data, lambda row: tiles.of_vector(row.index, row.vector)), rows, columns)
        _require(len(data.columns) == 2, "The DataFrame must have two columns: indices and vectors.")
        frame = data.toDF("i", "vector").selectExpr("bigint(i) i", "vector")
        return cls(tiles.call(frame, "tiles_of_vectors"), rows, columns)

    def records(self) -> RDD:
        return tiles.rdd_of(self._frame, lambda tile: (tile[0], tiles.to_vector(tile)))

    def toIndexedRowMatrix(self) -> IndexedRowMatrix:
        return self

    def toCoordinateMatrix(self) -> CoordinateMatrix:
        return self._entries(with_zeros=True)


class CoordinateMatrix(Matrix):
    @classmethod
    def of(cls, entries: RDD, rows: int, columns: int) -> CoordinateMatrix:
        return cls(entries.map(lambda it: (it.i, it.j, it.value)).toDF("i long, j long, value double"), rows, columns)

    def records(self) -> RDD:
        return tiles.rdd_of(self._frame, tuple)

    def transpose(self) -> CoordinateMatrix:
        return CoordinateMatrix(self._frame.selectExpr("j i", "i j", "value"), *self._given[::-1])


class BlockMatrix(Matrix):
    def __init__(
        self, frame: Any, tile: Shape, rows: int = 0, columns: int = 0, size: Callable[[], float] | None = None
    ) -> None:
        """`size` estimates its bytes, where measuring them would compute it."""
        _require(min(tile) > 0, "A block must have a row and a column.")
        super().__init__(frame, rows, columns)
        self.rowsPerBlock, self.colsPerBlock = height, width = tile
        self._extent = f"max(i * {height} + height)", f"max(j * {width} + width)", "sum(length(values))"  # type: ignore[assignment]
        self._bytes = size or (lambda: float(self._measured[2]))

    @classmethod
    def of(cls, blocks: RDD, height: int, width: int, rows: int, columns: int) -> BlockMatrix:
        return cls(tiles.frame_of(blocks, lambda pair: tiles.of_block(*pair)), (height, width), rows, columns)

    def _tile(self) -> Shape:
        return self.rowsPerBlock, self.colsPerBlock

    def records(self) -> RDD:
        return tiles.rdd_of(self._frame, lambda tile: (tile[:2], tiles.to_block(tile)))

    def numRowBlocks(self) -> int:
        return -(-self.numRows() // self.rowsPerBlock)

    def numColBlocks(self) -> int:
        return -(-self.numCols() // self.colsPerBlock)

    def cache(self) -> None:
        self.persist(StorageLevel.MEMORY_AND_DISK_DESER)

    def persist(self, level: StorageLevel) -> None:
        self._frame.persist(level)

    def validate(self) -> None:
        (height, width), seen = self._tile(), set()
        for i, j, *shape in self._frame.select("i", "j", "height", "width").collect():
            expected = [min(height, self.numRows() - i * height), min(width, self.numCols() - j * width)]
            _require((i, j) not in seen, f"There are several blocks at {i, j}.")
            _require(min(i, j) >= 0 and shape == expected, f"The block at {i, j} is {shape}, and not {expected}.")
            seen.add((i, j))

    def _beside(self, other: BlockMatrix, own_mark: str, others_mark: str) -> Any:
        return self._frame.selectExpr("*", own_mark).union(other._frame.selectExpr("*", others_mark))

    def add(self, other: BlockMatrix, factor: float = 1.0) -> BlockMatrix:
        tile, whole = self._tile(), (self.numRows(), self.numCols())
        is_alike = (tile, whole) == (other._tile(), (other.numRows(), other.numCols()))
        _require(is_alike, "The matrices differ in their size, or in that of their blocks.")
        frame = tiles.call(self._beside(other, "1D factor", f"{factor}D"), "sum", tile=tile, whole=whole)
        return BlockMatrix(frame, tile, *whole, lambda: min(self._bytes() + other._bytes(), 8.0 * math.prod(whole)))

    def subtract(self, other: BlockMatrix) -> BlockMatrix:
        return self.add(other, -1.0)

    def multiply(self, other: BlockMatrix) -> BlockMatrix:
        inner, tile, whole = self.numCols(), (self.rowsPerBlock, other.colsPerBlock), (self.numRows(), other.numCols())
        _require(inner == other.numRows(), f"It has {inner} columns, but the other has {other.numRows()} rows.")
        _require(self.colsPerBlock == other.rowsPerBlock, "Its blocks' width must be the height of the other's.")
        tiles.check_shape(*map(min, tile, whole))
        size = min(8.0 * math.prod(whole), self._bytes() * other._bytes() / (8 * inner))
        counts, sizes = (
            (self.numRowBlocks(), self.numColBlocks(), other.numColBlocks()),
            (self._bytes(), other._bytes()),
        )
        both = self._beside(other, "0 side", "1")
        frame = tiles.call(both, "product", tile=tile, whole=whole, counts=counts, bytes=(*sizes, size))
        return BlockMatrix(frame, tile, *whole, lambda: size)

    def transpose(self) -> BlockMatrix:
        flipped = tiles.call(self._frame, "transpose")
        return BlockMatrix(flipped, self._tile()[::-1], self.numCols(), self.numRows(), self._bytes)

    def toLocalMatrix(self) -> DenseMatrix:
        rows, columns = self.numRows(), self.numCols()
        tiles.check_shape(rows, columns)
        by_columns = np.zeros((columns, rows))
        for i, j, height, width, places, values in tiles.records_in(self._frame.toArrow().to_batches()):
            top, left = i * self.rowsPerBlock, j * self.colsPerBlock
            part = by_columns[left : left + width, top : top + height]
            _require(min(i, j) >= 0 and part.shape == (width, height), f"The block at {i, j} lies outside the matrix.")
            if places is None:
                part[...] = np.frombuffer(values).reshape(width, height)
            else:
                part.flat[np.frombuffer(places, "i4")] = np.frombuffer(values)
        return _local(by_columns.T)

    def toCoordinateMatrix(self) -> CoordinateMatrix:
        return self._entries(with_zeros=False)
