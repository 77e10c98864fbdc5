"""Seeded calls of the drop-ins on real data and shapes, to find where changing the import would cost time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, inf, log2, prod
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from faltung._bench import kinds
from faltung._bench.case import Case, placeholder
from faltung._bench.dropin_calls import by_dropin, makes_its_weights, sizes
from faltung._bench.harness import NOISE_PEAK, Harness
from faltung._bench.peers import Peer
from faltung._bench.random_problems import lengths, pick, spread
from faltung._bench.result import Result, faster
from faltung._bench.row import Contenders, Row


class _Function(NamedTuple):
    odds: int
    ranks: tuple[int, ...] = (1, 2, 3)
    products: float = inf  # that the original sums directly in under a second, on the CPU
    taps: int | None = None  # along each axis, where the caller has no choice
    pairings: Mapping[str, int] = {"kernel": 1}  # the odds of a small kernel, a large pair, a batch of pairs


_WITH_AXES = {"kernel": 3, "pair": 4, "batch": 3}
_FUNCTIONS = {
    "signal.fftconvolve": _Function(16, pairings=_WITH_AXES),
    "signal.oaconvolve": _Function(6, pairings=_WITH_AXES),
    **dict.fromkeys(["signal.convolve", "signal.correlate"], _Function(6, pairings={"kernel": 1, "pair": 1})),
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
_BATCHED_SAMPLES = {1: (32, 16_384), 2: (64, 16_384), 3: (512, 32_768)}  # of one pair, by the same number
_BOUNDARIES = {"reflect": 4, "wrap": 3, "constant": 1, "nearest": 1, "mirror": 1}
_GPU_SPEED_UP = 100  # a GPU affords so many times the `products`
_ON_LINES_IN_CUPYX = "signal.convolve", "signal.correlate"  # it chooses a method in one dimension only
_SPOIL_AN_FFT = {"holed", "filled"}


class _Shapes(NamedTuple):
    x: Sequence[int]
    weights: Sequence[int]
    axes: tuple[int, ...] | None = None


@dataclass(frozen=True)
class _Problem:
    name: str
    case: Case  # with a placeholder for the weights
    data: tuple[str, ...]
    weights: str  # a kind of weights, or "alike", or nothing if the function makes its own
    seed: int
    target = faster(1)

    @property
    def problem(self) -> str:
        return f"{self.case.dropin} {self.case}: {'+'.join(self.data)} {self.weights}".rstrip()

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        case = replace(self.case, weights=self._drawn_weights(), data=_mixture(self.data, self.seed))
        clean = replace(case, data=None)
        for_peers = clean if _SPOIL_AN_FFT.intersection(self.data) else case
        return Contenders(harness, case, {"clean": clean}, peers, for_peers).race

    def _drawn_weights(self) -> Any:
        case, shape = self.case, self.case.weights.shape
        if not self.weights:
            return _weights_of(case.dropin.partition(".")[2], shape)
        if self.weights != "alike":
            return kinds.WEIGHTS[self.weights](shape).astype(case.dtype)
        weights = np.random.default_rng(self.seed).uniform(-NOISE_PEAK, NOISE_PEAK, shape).astype(case.dtype)
        _mixture([kind for kind in self.data if kind not in _SPOIL_AN_FFT], self.seed + 1)(weights)
        return np.flip(weights).copy() if "convolve" in case.dropin else weights


def _mixture(data: Sequence[str], seed: int) -> Callable[[Any], None]:
    return kinds.mixture(*(kinds.DATA[kind] for kind in data), seed=seed)


def rows(harness: Harness, count: int, seed: int) -> Iterator[Row]:
    """Each is named by its number, and is the same whatever the count."""
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        yield _problem(harness, str(number), rng, 2**24 if harness.is_gpu else 2**21)


def _problem(harness: Harness, name: str, rng: np.random.Generator, most_samples: int) -> _Problem:
    dropin = pick(rng, {dropin: each.odds for dropin, each in _FUNCTIONS.items()})
    module, function = dropin.split(".")
    is_line = harness.is_gpu and dropin in _ON_LINES_IN_CUPYX
    rank, pairing = int(rng.choice(_FUNCTIONS[dropin].ranks)), pick(rng, _FUNCTIONS[dropin].pairings)
    rank = 1 if is_line else rank
    if pairing == "kernel":
        shapes = _with_a_kernel(harness, dropin, rng, rank, most_samples)
    else:
        shapes = (_pair if pairing == "pair" else _batch)(rng, rank, most_samples)
    is_data = pairing != "kernel" and rng.random() < 0.6
    kind = "" if makes_its_weights(function) else "alike" if is_data else str(rng.choice(list(kinds.WEIGHTS)))
    case = Case(
        tuple(shapes.x),
        placeholder(*shapes.weights),
        pick(rng, {"float32": 1, "float64": 1}),
        shapes.axes,
        mode="same" if module == "ndimage" else pick(rng, {"full": 2, "same": 2, "valid": 1}),
        boundary=pick(rng, _BOUNDARIES) if module == "ndimage" else "constant",
        entry=partial(by_dropin, harness),
        promise="fade" if module == "signal" and not function.endswith("2d") else "magnitude",
        dropin=dropin,
        changing=bool(kind) and (is_data or rng.random() < 0.3),
    )
    # The smaller input serves as the weights, where one NaN would spoil every result.
    is_smaller = prod(case.kernel.shape[a] / case.shape[a] for a in case.filtered) > 1
    data = tuple(each for each in kinds.some(rng) if not (is_smaller and each == "holed"))
    return _Problem(name, case, data, kind, int(rng.integers(2**32)))


def _pair(rng: np.random.Generator, rank: int, most_samples: int) -> _Shapes:
    """Two arrays of about one size. Their transform is up to twice as long on each axis, so x is smaller."""
    samples = spread(rng, _FEWEST_SAMPLES, max(most_samples >> rank, _FEWEST_SAMPLES))
    shape = lengths(rng, samples, [4 * _FEWEST_TAPS] * rank)
    return _Shapes(shape, _about_as_large(rng, shape))


def _batch(rng: np.random.Generator, rank: int, most_samples: int) -> _Shapes:
    """Many small pairs, or now and then one kernel for them all."""
    item = lengths(rng, spread(rng, *_BATCHED_SAMPLES[rank]), [_FEWEST_TAPS] * rank)
    if rng.random() < 0.5:  # as windows and frames usually are
        item = [2 ** round(log2(prod(item)) / rank)] * rank
    samples = spread(rng, _FEWEST_SAMPLES, max(most_samples >> rank, _FEWEST_SAMPLES))
    count, taps = max(ceil(samples / prod(item)), 2), _about_as_large(rng, item)
    kernels = pick(rng, {count: 4, 1: 1})
    if rng.random() < 0.2:
        return _Shapes([*item, count], [*taps, kernels], tuple(range(rank)))
    return _Shapes([count, *item], [kernels, *taps], tuple(range(1, rank + 1)))


def _about_as_large(rng: np.random.Generator, shape: Sequence[int]) -> list[int]:
    """Equal, or else smaller or larger along every axis, as "valid" demands."""
    low, high = pick(rng, {(1, 1): 2, (0.1, 1): 2, (1, 3 ** (1 / len(shape))): 1})
    return [max(round(length * rng.uniform(low, high)), 2) for length in shape]


def _with_a_kernel(
    harness: Harness, dropin: str, rng: np.random.Generator, rank: int, most_samples: int
) -> _Shapes:
    """The taps are odd, which every function centres alike."""
    function = _FUNCTIONS[dropin]
    products = function.products * (_GPU_SPEED_UP if harness.is_gpu else 1)
    shape = lengths(rng, spread(rng, _FEWEST_SAMPLES, most_samples), [4 * _FEWEST_TAPS] * rank)
    axes = (int(rng.integers(rank)),) if dropin.endswith("1d") else None
    filtered = [shape[axis] for axis in axes or range(rank)]
    per_result = products / prod(shape)
    is_separable = makes_its_weights(dropin)
    affordable = per_result / len(filtered) if is_separable else per_result ** (1 / len(filtered))
    most = min(_MOST_TAPS[len(filtered)], min(filtered) // 2, affordable)
    most = max(int(most), _FEWEST_TAPS)
    taps = function.taps or (spread(rng, max(most // 30, _FEWEST_TAPS), most) - 1) | 1
    return _Shapes(shape, [taps] * len(filtered), axes)


def _weights_of(function: str, taps: Sequence[int]) -> Any:
    """Those that a filter of `ndimage` makes for itself, from SciPy's response to an impulse."""
    impulse = np.pad(np.ones([1] * len(taps)), taps[0] // 2)
    return np.flip(getattr(ndimage, function)(impulse, *sizes(function, taps[0]), mode="constant")).copy()
