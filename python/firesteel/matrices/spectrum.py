"""The greatest eigenvalues of a symmetric matrix that is too large to hold, by a restarted block Lanczos method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_SPARE_VECTORS, _MOST_BLOCKS, _MOST_PASSES, _TOLERANCE = 8, 12, 1000, 1e-10


def greatest(times: Callable[[Any], Any], size: int, count: int) -> tuple[Any, Any]:
    """The values from the greatest down, and a column for the vector of each. `times` multiplies by the matrix."""
    width = min(size, count + _SPARE_VECTORS)
    basis = images = np.empty((size, 0))
    fresh = np.random.default_rng(0).standard_normal((size, width))
    for _ in range(_MOST_PASSES):
        # Twice, since once leaves rounding errors that grow.
        for _ in range(2):
            fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0][:, : size - basis.shape[1]]
        basis, images = np.hstack([basis, fresh]), np.hstack([images, times(fresh)])
        values, mix = np.linalg.eigh(basis.T @ images)
        values, mix = values[::-1], mix[:, ::-1]
        vectors = basis @ mix[:, :width]
        fresh = images @ mix[:, :width] - vectors * values[:width]
        if basis.shape[1] == size or np.linalg.norm(fresh[:, :count], axis=0).max() <= _TOLERANCE * abs(values[0]):
            return values[:count], vectors[:, :count]
        if basis.shape[1] >= _MOST_BLOCKS * width:
            basis, images = basis @ mix[:, : 3 * width], images @ mix[:, : 3 * width]
    raise ArithmeticError(f"[INVALID_ML_INPUT] The decomposition did not converge in {_MOST_PASSES} passes.")
