"""Seeded calls of the drop-ins on real kinds of data, to find where changing the import would cost time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from faltung._bench import kinds
from faltung._bench.case import Case
from faltung._bench.dropin_calls import by_dropin, makes_its_weights, sizes
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.random_problems import lengths, pick, spread
from faltung._bench.result import Result, faster
from faltung._bench.row import Contenders, Row


class _Function(NamedTuple):
    odds: int
    ranks: tuple[int, ...] = (1, 2, 3)
    products: float = inf  # that the original sums directly in under a second, on the CPU
    taps: int | None = None  # along each axis, where the caller has no choice


_FUNCTIONS = {
    "signal.fftconvolve": _Function(10),
    **dict.fromkeys(["signal.oaconvolve", "signal.convolve", "signal.correlate"], _Function(5)),
    **dict.fromkeys(["signal.convolve2d", "signal.correlate2d"], _Function(3, (2,), 8e7)),
    **dict.fromkeys(["numpy.convolve", "numpy.correlate"], _Function(3, (1,), 1e9)),
    **dict.fromkeys(["ndimage.convolve", "ndimage.correlate"], _Function(4, products=3e8)),
    **dict.fromkeys(["ndimage.convolve1d", "ndimage.correlate1d"], _Function(2, products=3e8)),
    **dict.fromkeys(["ndimage.gaussian_filter", "ndimage.gaussian_filter1d"], _Function(3, products=3e8)),
    "ndimage.gaussian_laplace": _Function(1, products=1e8),
    **dict.fromkeys(["ndimage.uniform_filter", "ndimage.uniform_filter1d"], _Function(1, products=1e9)),
    **dict.fromkeys(["ndimage.sobel", "ndimage.prewitt", "ndimage.laplace"], _Function(1, taps=3)),
}
_FEWEST_SAMPLES = 100_000
_FEWEST_TAPS = 5
_MOST_TAPS = {1: 100_000, 2: 301, 3: 41}  # along an axis, by the number of filtered axes
_GPU_SPEED_UP = 100
_ON_LINES_IN_CUPYX = "signal.convolve", "signal.correlate"  # it chooses a method in one dimension only
_SPOIL_AN_FFT = {"holed", "filled"}


@dataclass(frozen=True)
class _Problem:
    """Its data is made only when its turn comes, since that of all the problems would not fit in memory."""

    name: str
    case: Case
    data: tuple[str, ...]
    weights: str
    target = faster(1)

    @property
    def problem(self) -> str:
        return f"{self.case.dropin} {self.case}: {'+'.join(self.data)} {self.weights}".rstrip()

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        clean = replace(self.case, data=None)
        Contenders(harness, replace(clean, promise="norm"), {}, peers)  # compiles the original
        x = clean.inputs(harness)[0]
        clean.entry(clean, x)(x)  # compiles
        for_peers = clean if _SPOIL_AN_FFT.intersection(self.data) else self.case
        return lambda: Contenders(harness, self.case, {"clean": clean}, peers, for_peers).race()


def rows(harness: Harness, count: int, seed: int) -> Iterator[Row]:
    """Each is named by its number, and is the same whatever the count."""
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        yield _problem(harness, str(number), rng, 2**24 if harness.is_gpu else 2**21)


def _problem(harness: Harness, name: str, rng: np.random.Generator, most_samples: int) -> _Problem:
    dropin = pick(rng, {dropin: each.odds for dropin, each in _FUNCTIONS.items()})
    module, function = dropin.split(".")
    shape, taps, axes = _shapes(harness, dropin, rng, most_samples)
    dtype = pick(rng, {"float32": 1, "float64": 1})
    if makes_its_weights(function):
        kind, weights = "", _weights_of(function, taps)
    else:
        kind = str(rng.choice(list(kinds.WEIGHTS)))
        weights = kinds.WEIGHTS[kind](taps).astype(dtype)
    data = kinds.some(rng)
    case = Case(
        shape,
        weights,
        dtype,
        axes,
        mode="same" if module == "ndimage" else pick(rng, {"full": 2, "same": 2, "valid": 1}),
        boundary="reflect" if module == "ndimage" else "constant",
        data=kinds.mixture(*(kinds.DATA[each] for each in data), seed=int(rng.integers(2**32))),
        entry=partial(by_dropin, harness),
        promise="fade" if module == "signal" and not function.endswith("2d") else "magnitude",
        dropin=dropin,
    )
    return _Problem(name, case, data, kind)


def _shapes(
    harness: Harness, dropin: str, rng: np.random.Generator, most_samples: int
) -> tuple[tuple[int, ...], list[int], tuple[int, ...] | None]:
    """Of x and of the weights, and the axes. The taps are odd, which every function centres alike."""
    function = _FUNCTIONS[dropin]
    rank, products = int(rng.choice(function.ranks)), function.products
    if harness.is_gpu:
        rank, products = 1 if dropin in _ON_LINES_IN_CUPYX else rank, products * _GPU_SPEED_UP
    shape = lengths(rng, spread(rng, _FEWEST_SAMPLES, most_samples), [4 * _FEWEST_TAPS] * rank)
    axes = (int(rng.integers(rank)),) if dropin.endswith("1d") else None
    filtered = [shape[axis] for axis in axes or range(rank)]
    per_result = products / prod(shape)
    is_separable = makes_its_weights(dropin)
    affordable = per_result / len(filtered) if is_separable else per_result ** (1 / len(filtered))
    most = min(_MOST_TAPS[len(filtered)], min(filtered) // 2, affordable)
    most = max(int(most), _FEWEST_TAPS)
    taps = function.taps or (spread(rng, max(most // 30, _FEWEST_TAPS), most) - 1) | 1
    return tuple(shape), [taps] * len(filtered), axes


def _weights_of(function: str, taps: Sequence[int]) -> Any:
    """Those that a filter of `ndimage` makes for itself, from SciPy's response to an impulse."""
    impulse = np.pad(np.ones([1] * len(taps)), taps[0] // 2)
    return np.flip(getattr(ndimage, function)(impulse, *sizes(function, taps[0]), mode="constant")).copy()
