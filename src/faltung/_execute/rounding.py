"""Rounds weights to float32 so that they keep their sum. Rounded one by one, a mean's all err alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Of a long kernel, so many weights are enough to choose from, beside four for each that has to move.
_CANDIDATES = 256


def rounded(weights: NDArray[Any], dtype: str, taps: int) -> NDArray[Any]:
    """Flat, in `dtype`, from kernels of so many taps. Each weight becomes one of its two neighbours there."""
    narrow = weights.astype(dtype, "C").ravel()
    if (
        dtype in ("float32", "complex64")
        and weights.itemsize > narrow.itemsize
        and weights.dtype.kind in "fc"
    ):
        parts = 2 if dtype == "complex64" else 1
        exact = (
            np.ascontiguousarray(weights, "complex128" if parts == 2 else "float64")
            .view(float)
            .reshape(-1, taps, parts)
        )
        for part in range(parts):
            _keep_sums(exact[..., part], narrow.view(np.float32).reshape(-1, taps, parts)[..., part])
    return narrow


def _keep_sums(exact: NDArray[np.float64], narrow: NDArray[np.float32]) -> None:
    """From the largest down, moves each weight to its other neighbour if that brings its row's sum nearer."""
    errors = exact - narrow
    missing = errors.sum(1)
    if not missing.any():
        return
    if (taps := exact.shape[1]) > _CANDIDATES:
        moving = taps * np.max(np.abs(missing) / (np.abs(errors).sum(1) + 1e-300))
        some = np.s_[:, :: max(int(taps / (_CANDIDATES + 4 * moving)), 1)]
        errors, narrow = errors[some], narrow[some]
    others = np.nextafter(narrow, np.copysign(np.float32(np.inf), errors.astype(np.float32)))
    moves = (others - narrow) * (errors != 0)
    rows, order = np.arange(len(errors))[:, None], np.argsort(-abs(moves + errors))
    # Python's own numbers are far quicker than arrays of one.
    ranked = moves[rows, order].T
    left, taken = (missing.item(), ranked.ravel().tolist()) if len(errors) == 1 else (missing, list(ranked))
    for index, move in enumerate(taken):
        taken[index] = move = move * (abs(left - move) < abs(left))
        left = left - move
    narrow[rows, order] += np.array(taken, np.float32).T
