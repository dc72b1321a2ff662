"""Graph algorithms that GraphFrames lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def n_degree_association(edges: DataFrame, hops: int = 3, top_k: int = 10) -> DataFrame:
    """For each vertex, the `top_k` origins that reach it most strongly in `hops` edges.

    Takes `src`, `dst` and `weight`, and gives `origin`, `vertex` and `weight`.
    """
    text = "SELECT * FROM n_degree_association(TABLE({edges}), {hops}, {top_k})"
    return edges.sparkSession.sql(text, edges=edges, hops=hops, top_k=top_k)
