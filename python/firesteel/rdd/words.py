"""Lets the engine read, split and count text, where the functions that a program gave do nothing else.

Python then sees each different line or word once, with its count, rather than every time that it occurs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from firesteel.rdd import chunks

# What `str.split` parts words at, besides the space.
_OTHER_SPACES = "\t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def _as_they_are(_index: int, batches: chunks.Batches) -> Iterator[Any]:
    return chain.from_iterable(zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)


def _split_further(_index: int, batches: chunks.Batches) -> Iterator[Any]:
    """The engine split at spaces only. The rare piece that is empty or has other white space is finished here."""

    def pairs(pieces: list[str], counts: list[int]) -> Iterable[Any]:
        whole = "".join(pieces)
        if "" in pieces or any(space in whole for space in _OTHER_SPACES):
            return ((word, count) for piece, count in zip(pieces, counts, strict=True) for word in piece.split())
        return zip(pieces, counts, strict=True)

    return chain.from_iterable(pairs(*(column.to_pylist() for column in batch.columns)) for batch in batches)


@dataclass(frozen=True)
class Texts:
    """An RDD's elements as a DataFrame with one column, `value`, in any partitions."""

    frame: Callable[[], Any]
    # Reads the frame's different values with their counts, as pairs. An element may come in several.
    read: chunks.Step = _as_they_are

    def split(self, separator: str | None) -> Texts | None:
        """As `str.split` does. Nothing if the frame's values are not yet the elements."""
        if self.read is not _as_they_are:
            return None
        literal = "".join(character if character.isalnum() else f"\\{character}" for character in separator or " ")

        def pieces() -> Any:
            from pyspark.sql.connect import functions

            return self.frame().select(functions.explode(functions.split("value", literal)).alias("value"))

        return replace(self, frame=pieces, read=_as_they_are if separator else _split_further)

    def counted(self) -> Any:
        return self.frame().groupBy("value").count()
