"""Seeded problems of every shape and layout, to find the cliffs that chosen rows would miss."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, inf, prod
from statistics import median
from typing import Any, TypeVar

import numpy as np

from faltung import Separable
from faltung._bench.case import Case, blur, dense
from faltung._bench.harness import Harness
from faltung._bench.result import BEST_PEER, COPY, LOSS, Result, faster
from faltung._bench.row import Row, Timed
from faltung._bench.style import three_digits
from faltung._core.axis import BOUNDARIES

T = TypeVar("T")

_FEWEST_SAMPLES = 2**20
_MOST_TAPS = {1: 4096, 2: 48, 3: 13}  # along an axis, by the number of filtered axes
# Each choice, with its odds.
_RANKS = {1: 3, 2: 5, 3: 2}
_TYPES = {"float32": 10, "float64": 3, "uint8": 2, "uint16": 2, "int16": 1, "complex64": 2}
_MODES = {"same": 7, "valid": 2, "full": 1}
_VIEWS = {"packed": 6, "transposed": 2, "cropped": 1, "stepped": 1}
_BATCHES = {"none": 4, "first": 3, "last": 2, "anywhere": 1}
_STRIDES = {1: 17, 2: 2, 3: 1}
_POOLS = {None: 18, 2: 1, 3: 1}


def rows(harness: Harness, count: int, seed: int) -> Iterator[Row]:
    """Each is named by its number, and is the same whatever the count."""
    for number in range(count):
        case = random_case(np.random.default_rng([seed, number]), 2**25 if harness.is_gpu else 2**22)
        yield Timed(str(number), case, faster(1))


def badness(result: Result) -> tuple[float, float]:
    """Sorts faults above all, then by the time against the best peer's, then against a copy's."""
    return result.ratio(BEST_PEER) or 0 if result.is_correct else inf, result.ratio(COPY) or 0


def verdicts(results: Sequence[Result]) -> Iterator[str]:
    speed_ups = [1 / ratio for result in results if (ratio := result.ratio(BEST_PEER))]
    if speed_ups:
        worst, middle = three_digits(min(speed_ups)), three_digits(median(speed_ups))
        yield f"Speed-up: {worst} at worst, {middle} at the median."
    if retimed := [result for result in results if result.retimed]:
        again = " ".join(result.name for result in retimed if result.is_loss)
        yield f"{len(retimed)} lost by more than {LOSS - 1:.0%} and ran again. Lost again: {again or 'none'}"


def random_case(rng: np.random.Generator, most_samples: int, fewest_samples: int = _FEWEST_SAMPLES) -> Case:
    rank, dtype, batch = pick(rng, _RANKS), pick(rng, _TYPES), pick(rng, _BATCHES)
    taps = [spread(rng, 2 if axis == 0 else 1, _MOST_TAPS[rank]) for axis in range(rank)]
    taps = [taps[0]] * rank if rng.random() < 0.4 else rng.permutation(taps).tolist()
    stride, pool = pick(rng, _STRIDES), None if dtype == "complex64" else pick(rng, _POOLS)

    samples = spread(rng, fewest_samples, most_samples)
    items = {"none": 1, "last": spread(rng, 2, 64)}.get(batch) or spread(rng, 2, max(samples // 2**10, 2))
    shape = lengths(rng, samples / items, [size + 2 * stride * (pool or 1) for size in taps])
    axes = None
    if batch != "none":
        at = {"first": 0, "last": rank}.get(batch, int(rng.integers(rank + 1)))
        shape.insert(at, max(ceil(samples / prod(shape)), 2))
        axes = tuple(axis for axis in range(rank + 1) if axis != at)
        if shape[at] <= 16 and rng.random() < 0.3:
            taps.insert(at, shape[at])  # a kernel for each channel

    weights = _weights(taps, axes, dtype, separable=len(taps) == rank > 1 and rng.random() < 0.25)
    mode, boundary, view = pick(rng, _MODES), str(rng.choice(BOUNDARIES)), pick(rng, _VIEWS)
    boundary = "constant" if mode == "valid" else boundary
    return Case(tuple(shape), weights, dtype, axes, mode, boundary, stride, pool, view=view)


def pick(rng: np.random.Generator, odds: Mapping[T, int]) -> T:
    shares = np.array(list(odds.values()))
    return list(odds)[rng.choice(len(odds), p=shares / shares.sum())]


def spread(rng: np.random.Generator, low: int, high: int) -> int:
    """As likely to fall in one octave as in another."""
    return round(low * (high / low) ** rng.random())


def lengths(rng: np.random.Generator, samples: float, shortest: Sequence[int]) -> list[int]:
    """Lopsided lengths whose product is at least `samples`."""
    shares = rng.uniform(1, 2, len(shortest))
    return np.maximum(np.ceil(samples ** (shares / shares.sum())), shortest).astype(int).tolist()


def _weights(taps: Sequence[int], axes: tuple[int, ...] | None, dtype: str, separable: bool) -> Any:
    is_integer = np.dtype(dtype).kind in "iu"
    if separable:
        return Separable(*(blur(size) if is_integer else dense(size, dtype=dtype) for size in taps))
    if not is_integer:
        return dense(*taps, dtype=dtype)
    weights = blur(*taps)
    return weights / weights.sum(axes, keepdims=True) if axes and len(taps) > len(axes) else weights
