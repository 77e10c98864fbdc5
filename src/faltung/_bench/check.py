"""Holds a result to a plain float64 sum, in seeded boxes at its corners, along its edges and inside it.

It shares no code with the library. Noise is checked in milliseconds at any size, since so little is read.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from faltung._bench import circular
from faltung._bench.case import Case
from faltung._bench.harness import Harness
from faltung._bench.result import WrongResult

Box: TypeAlias = tuple[slice, ...]

_EDGE_BOXES = 5
_INNER_BOXES = 3
_OUTPUTS_PER_BOX = 1 << 10
_PRODUCTS_PER_BOX = 1 << 17
_PRODUCTS_IN_ALL = 1 << 23
_FEWEST_BOXES = 5
# The promised L2 error, as a share of |weights| applied to |x|, by the bits of the real type.
PROMISED_ERROR = {32: 2e-6, 64: 1e-14}
# Peers promise less: they may be this much further off, and may truncate to an integer after every pass.
_PEER_ALLOWANCE = 20
# By the same bits: each result's promised error as a share of its own magnitude, and the ratio between
# successive sizes of samples that starts a new group under the fade exception.
_OWN_SHARE = {32: 1e-2, 64: 1e-7}
_GAP = {32: 2.0**12, 64: 2.0**24}
_INNER_BOXES_IF_UNEVEN = 24


class Reference:
    """What `case` should give for the input `x`: in `boxes`, or else in a sample of the result."""

    def __init__(self, harness: Harness, case: Case, x: Any, boxes: Sequence[Box] = ()) -> None:
        self._harness, self._case = harness, case
        self._boxes = boxes or list(_boxes(case))
        sums = [_expected(harness, case, x, box) for box in self._boxes]
        self._values = np.concatenate([values.ravel() for values, _ in sums])
        self._magnitudes = np.concatenate([magnitudes.ravel() for _, magnitudes in sums])

    def check(self, result: Any, *, of_peer: bool = False) -> None:
        """Raises WrongResult unless `result` has the right shape, type and values."""
        case = self._case
        if result.shape != case.result_shape or result.dtype != case.dtype:
            raise WrongResult(f"{result.dtype} {result.shape} in place of {case.dtype} {case.result_shape}")
        actual = np.concatenate([self._harness.to_host(result[box]).ravel() for box in self._boxes])
        known = ~np.isnan(self._values)
        if not case.is_integer:  # a sum beyond the type's range is rightly infinite
            known = np.abs(self._values) <= np.finfo(case.dtype).max
        if (np.isfinite(actual) != known).any():
            raise WrongResult("NaN or infinity in the wrong places")
        self._judge(actual, known, of_peer)

    def _judge(self, actual: NDArray[Any], known: NDArray[Any], of_peer: bool) -> None:
        case = self._case
        errors, magnitudes = np.abs(actual - self._values)[known], self._magnitudes[known]
        tolerance = PROMISED_ERROR[np.finfo(case.float_dtype).bits] * (_PEER_ALLOWANCE if of_peer else 1)
        if case.is_integer:
            error = errors.max()
            rounding = len(case.passes) if of_peer else 1 if case.dropin else 0.5  # drop-ins truncate
            allowed = rounding + tolerance * magnitudes.max()
        else:
            error, allowed = np.linalg.norm(errors), tolerance * np.linalg.norm(magnitudes)
            if case.dtype == "float16":  # the result's own rounding; a peer may round its weights too
                rounded = magnitudes if of_peer else self._values[known]
                allowed += 2.0**-11 * np.linalg.norm(rounded)
        if error > allowed:
            raise WrongResult(f"off by {error:.3g} where {allowed:.3g} is allowed")


class _EachResult(Reference):
    """Holds each sampled result to a bound of its own, for data whose size changes from place to place.

    A peer need only be as good as a plain FFT, which gives every result the rounding of the loudest sample.
    """

    def __init__(self, harness: Harness, case: Case, x: Any) -> None:
        x, host = harness.to_host(x), Harness()
        sizes, missing = np.abs(x), np.isnan(x)
        np.copyto(sizes, 0, where=missing)
        landmarks = [np.unravel_index(each.argmax(), x.shape) for each in (sizes, missing, x == 0)]
        super().__init__(host, case, x, list(_boxes(case, _INNER_BOXES_IF_UNEVEN, landmarks)))
        self._harness = harness
        limits, gain = np.finfo(case.float_dtype), float(np.abs(case.kernel).sum(case.filtered).max())
        rounding, underflow = PROMISED_ERROR[limits.bits] * gain, float(limits.tiny) * max(gain, 1)
        peaks = np.concatenate([_peaks(host, case, sizes, box).ravel() for box in self._boxes])
        self._at_the_loudest = rounding * float(sizes.max())
        if case.promise == "fade" and case.taps > prod(x.shape[axis] for axis in case.filtered):
            # The exception goes by the larger input, so here x's samples count as the weights.
            allowed = (
                PROMISED_ERROR[limits.bits] * sizes.sum(case.filtered, float).max() * abs(case.kernel).max()
            )
        elif case.promise == "fade":
            allowed = rounding * _tops_of_groups(sizes, peaks)
        else:
            allowed = np.minimum(_OWN_SHARE[limits.bits] * self._magnitudes, self._at_the_loudest)
        if case.dropin.endswith("gaussian_laplace"):
            # Where its terms cancel, a weight of the reference is only what rounding left of them.
            allowed = allowed + PROMISED_ERROR[limits.bits] * float(np.abs(case.kernel).max()) * peaks
        self._allowed = np.where(peaks > 0, allowed + underflow, 0)
        self._is_signed = x.dtype.kind == "c" or bool((case.kernel < 0).any() or (x < 0).any())

    def _judge(self, actual: NDArray[Any], known: NDArray[Any], of_peer: bool) -> None:
        errors = np.abs(actual - self._values)[known]
        of_a_peer = np.full(errors.shape, _PEER_ALLOWANCE * self._at_the_loudest)
        allowed = of_a_peer if of_peer else self._allowed[known]
        if (errors > allowed).any():
            first = np.argmax(errors > allowed)
            raise WrongResult(f"off by {errors[first]:.3g} where {allowed[first]:.3g} is allowed")
        if not (of_peer or self._is_signed) and (actual < 0).any():
            raise WrongResult("negative, though no sample or weight is")


class _WholeResult(Reference):
    """Every result, by a float64 FFT: under weights as large as the data, even a few plain sums take long."""

    def __init__(self, harness: Harness, case: Case, x: Any) -> None:
        self._harness, self._case = harness, case
        self._boxes = [(slice(None),) * x.ndim]
        x, kernel = harness.to_host(x).astype(np.float64), case.kernel.astype(np.float64)
        lengths, host = circular.lengths(case), Harness()
        self._values = circular.correlator(host, case, kernel, lengths)(x).ravel()
        self._magnitudes = circular.correlator(host, case, abs(kernel), lengths)(abs(x)).ravel()


def reference_for(harness: Harness, case: Case, x: Any) -> Reference:
    """The check of the promise that `case` names."""
    return {"norm": Reference, "whole": _WholeResult}.get(case.promise, _EachResult)(harness, case, x)


def _tops_of_groups(sizes: NDArray[Any], peaks: NDArray[Any]) -> NDArray[Any]:
    """For each peak, the largest of `sizes` that steps smaller than the gap lead up to."""
    limits = np.finfo(sizes.dtype)
    ordered = np.unique(sizes.clip(limits.tiny)).astype(np.float64)
    tops = ordered[np.append(ordered[1:] / _GAP[limits.bits] >= ordered[:-1], True)]
    return tops[np.searchsorted(tops, peaks)]


def _peaks(harness: Harness, case: Case, sizes: NDArray[Any], box: Box) -> NDArray[Any]:
    """The largest sample that a weight other than zero meets, for each result in `box`."""
    samples = _samples(harness, case, sizes, box).real
    return _pooled(case, _sums(case, samples, _kernels(case, box) != 0, np.max))


def _boxes(case: Case, inner: int = _INNER_BOXES, landmarks: Sequence[Any] = ()) -> Iterator[Box]:
    """The first and last corners, boxes against some of the faces, and boxes anywhere.

    Then three for each landmark, which is an index of x: where its reach begins, is centred and ends.
    """
    shape = np.array(case.result_shape)
    products = prod(window.taps * window.pool for window in case.windows)
    sides = shape.copy()
    while prod(sides.tolist()) > max(min(_OUTPUTS_PER_BOX, _PRODUCTS_PER_BOX // products), 1):
        sides[sides.argmax()] = (sides.max() + 1) // 2
    last = shape - sides
    rng = np.random.default_rng(0)
    starts = [0 * last, last]
    for _ in range(_EDGE_BOXES):
        starts.append(np.choose(rng.integers(3, size=len(last)), [0 * last, last, rng.integers(last + 1)]))
    starts += [rng.integers(last + 1) for _ in range(inner)]
    for landmark, passed in product(landmarks, (0, 0.5, 1)):
        reach = [(w.left - passed * (w.taps - 1), w.stride * w.pool) for w in case.windows]
        centre = [int(at + shift) // step for at, (shift, step) in zip(landmark, reach, strict=True)]
        starts.append((centre - sides // 2).clip(0, last))
    # Each result is a pass over the weights, so large ones afford only some of the boxes.
    count = np.clip(_PRODUCTS_IN_ALL // products, _FEWEST_BOXES, len(starts))
    for start in np.array(starts)[np.linspace(0, len(starts) - 1, count, dtype=int)]:
        yield tuple(map(slice, start.tolist(), (start + sides).tolist()))


def _expected(harness: Harness, case: Case, x: Any, box: Box) -> tuple[NDArray[Any], NDArray[Any]]:
    """The results in `box`, and the magnitudes that their errors are measured against."""
    samples = _samples(harness, case, x, box)
    kernel = _kernels(case, box).conj().astype(samples.dtype)
    gain: Any = 1
    if case.nan == "omit":
        known = ~np.isnan(samples)
        samples = np.where(known, samples, 0)
        gain = kernel.sum(case.filtered, keepdims=True) / _sums(case, known * 1.0, kernel)
    values, magnitudes = gain * _sums(case, samples, kernel), gain * _sums(case, abs(samples), abs(kernel))
    return _pooled(case, values), _pooled(case, magnitudes)


def _kernels(case: Case, box: Box) -> NDArray[Any]:
    own = (box[a] if a in case.batch and n > 1 else slice(None) for a, n in enumerate(case.kernel.shape))
    return case.kernel[tuple(own)]


def _samples(harness: Harness, case: Case, x: Any, box: Box) -> NDArray[Any]:
    """All that the windows of `box` cover, the outside included, in double precision."""
    spans = []
    for window, part in zip(case.windows, box, strict=True):
        first, last = part.start * window.pool, part.stop * window.pool - 1
        spans.append(np.arange(first * window.stride, last * window.stride + window.taps) - window.left)
    indices = [_folded(span, length, case.boundary) for span, length in zip(spans, case.shape, strict=True)]
    samples = _gather(harness, x, indices).astype(np.promote_types(case.dtype, np.float64))
    if case.boundary == "constant":
        for axis in case.filtered:
            np.moveaxis(samples, axis, 0)[spans[axis] != indices[axis]] = 0
    return samples


def _folded(index: NDArray[Any], length: int, boundary: str) -> NDArray[Any]:
    if boundary in ("constant", "nearest") or length == 1:
        return index.clip(0, length - 1)
    if boundary == "wrap":
        return index % length
    if boundary == "reflect":
        return np.minimum(index % (2 * length), (-1 - index) % (2 * length))
    return np.minimum(index % (2 * length - 2), -index % (2 * length - 2))


def _gather(harness: Harness, x: Any, indices: Sequence[NDArray[Any]], chosen: Box = ()) -> NDArray[Any]:
    """`x[np.ix_(*indices)]` on the host, fetching only slices that hold wanted samples."""
    axis = len(chosen)
    if axis == x.ndim:
        return harness.to_host(x[chosen])
    parts = []
    for run in np.split(indices[axis], np.flatnonzero(abs(np.diff(indices[axis])) > 1) + 1):
        low, high = int(run.min()), int(run.max())
        parts.append(_gather(harness, x, indices, (*chosen, slice(low, high + 1))).take(run - low, axis))
    return np.concatenate(parts, axis)


def _sums(case: Case, samples: NDArray[Any], kernel: NDArray[Any], total: Any = np.sum) -> NDArray[Any]:
    taps = [kernel.shape[axis] for axis in case.filtered]
    windows = sliding_window_view(samples, taps, case.filtered)
    windows = windows[tuple(slice(None, None, window.stride) for window in case.windows)]
    weights = np.expand_dims(kernel.transpose(*case.batch, *case.filtered), case.filtered)
    # NumPy adds in pairs only along memory. One by one, a long window errs by more than is promised.
    products = np.multiply(windows, weights, order="C")
    if not kernel.all():
        np.copyto(products, 0, where=weights == 0)
    return total(products, tuple(range(samples.ndim, windows.ndim)))


def _pooled(case: Case, sums: NDArray[Any]) -> NDArray[Any]:
    split = [n for size, w in zip(sums.shape, case.windows, strict=True) for n in (size // w.pool, w.pool)]
    return sums.reshape(split).max(tuple(range(1, len(split), 2)))
