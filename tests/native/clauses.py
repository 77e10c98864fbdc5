"""Holds a correlation with zero padding to each clause of the promises on accuracy, and to nothing stricter.

The sums are direct and in a wider type, as the oracle's are, but quick under thousands of weights. Which
windows hold a kind of sample is a count, which a plain FFT gives exactly after rounding.
"""

import numpy as np
from scipy.signal import fftconvolve

# By the real type: the L2 error, each result's error as a share of its magnitude, and the ratio between
# successive sizes that starts a new group under the fade exception.
ERROR = {"float32": 2e-6, "float64": 1e-14}
SHARE = {"float32": 1e-2, "float64": 1e-7}
GAP = {"float32": 2.0**12, "float64": 2.0**24}
_WIDER = {"float32": "f8", "float64": "g", "complex64": "c16", "complex128": "G"}


def padded(x, taps, mode):
    widths = {
        "valid": lambda k: (0, 0),
        "same": lambda k: (k // 2, (k - 1) // 2),
        "full": lambda k: (k - 1,) * 2,
    }
    return np.pad(x, [widths[mode](k) for k in taps])


def direct_sums(x, weights):
    """In mode "valid" and x's type. Each row of the weights slides along all of x, laid out as one line."""
    shape = np.subtract(x.shape, weights.shape) + 1
    line, total = x.ravel(), np.zeros(x.size, x.dtype)
    count = np.ravel_multi_index(shape - 1, x.shape) + 1
    for row in np.ndindex(weights.shape[:-1]):
        start = np.ravel_multi_index((*row, 0), x.shape)
        total[:count] += np.correlate(line[start : start + count + weights.shape[-1] - 1], weights[row])
    return total.reshape(x.shape)[tuple(map(slice, shape))]


def _held(samples, taps):
    """Which windows have one of these samples under one of these taps."""
    if not (samples.any() and taps.any()):
        return np.zeros(np.subtract(samples.shape, taps.shape) + 1, bool)
    return fftconvolve(samples * 1.0, np.flip(taps) * 1.0, "valid") > 0.5


def _not_finite(x, weights):
    """Each result's NaN or infinity, or else zero. A complex one is only said to be NaN."""
    if x.dtype.kind == "c":
        return np.where(_held(~np.isfinite(x), weights != 0), np.nan, 0)
    up = _held(x == np.inf, weights > 0) | _held(x == -np.inf, weights < 0)
    down = _held(x == np.inf, weights < 0) | _held(x == -np.inf, weights > 0)
    return np.select([_held(np.isnan(x), weights != 0) | (up & down), up, down], [np.nan, np.inf, -np.inf])


class Expected:
    """What `correlate` should give. The weights have x's type; pooling takes the maximum."""

    def __init__(self, x, weights, mode="same", stride=1, pool=1, nan="propagate"):
        self._real, self._stride, self._pool = x.real.dtype.name, stride, pool
        self._is_signed = x.dtype.kind == "c" or (x < 0).any() or (weights < 0).any()
        x, wide = padded(x, weights.shape, mode), _WIDER[x.dtype.name]
        self._support, self._gain = weights != 0, np.abs(weights).sum(dtype="f8")
        rescale, missing = 1, np.isnan(x) & (nan == "omit")
        if nan == "omit":
            used = direct_sums((~missing).astype(wide), weights.astype(wide))
            rescale = weights.sum(dtype=wide) / np.where(used == 0, np.nan, used)
        finite = np.where(np.isfinite(x), x, 0).astype(wide)
        self._sizes = np.abs(finite)
        sums = direct_sums(finite, weights.astype(wide)) + _not_finite(np.where(missing, 0, x), weights)
        self.values = self._kept(sums * rescale)
        self.magnitudes = self._kept(
            direct_sums(self._sizes.astype("f8"), np.abs(weights).astype("f8")) * rescale
        )
        self._is_empty = ~self._kept(_held(self._sizes > 0, self._support))
        self._underflow = np.finfo(self._real).tiny * max(self._gain, 1)

    def _kept(self, sums):
        sums, pool = sums[(slice(None, None, self._stride),) * sums.ndim], self._pool
        if pool == 1:
            return sums
        whole = sums[tuple(slice(n // pool * pool) for n in sums.shape)]
        split = [count for n in whole.shape for count in (n // pool, pool)]
        return whole.reshape(split).max(tuple(range(1, len(split), 2)))

    def assert_keeps_every_tail(self, actual):
        errors = self._errors(actual)
        _assert_within(errors, SHARE[self._real] * self.magnitudes + self._underflow, "its own magnitude")
        self._assert_norm(errors)

    def assert_fade_exception(self, actual, *, is_full):
        errors = self._errors(actual)
        allowed = ERROR[self._real] * self._gain * self._loudest_groups() + self._underflow
        _assert_within(errors, allowed, "the loudest group in its window")
        if is_full:
            self._assert_norm(errors)

    def _errors(self, actual):
        """Of the finite results, after the clauses that allow no error."""
        assert actual.shape == self.values.shape
        finite = np.isfinite(self.values)
        np.testing.assert_array_equal(np.isfinite(actual), finite, "NaN and infinity stay in their windows")
        if actual.dtype.kind != "c":
            np.testing.assert_array_equal(actual[~finite], self.values[~finite].astype(actual.dtype))
        assert not actual[finite & self._is_empty].any(), "a window of zeros gives zero"
        assert self._is_signed or not (actual < 0).any(), "nothing negative comes from nothing negative"
        return np.abs(np.where(finite, actual, 0) - np.where(finite, self.values, 0))

    def _assert_norm(self, errors):
        magnitudes = self.magnitudes[np.isfinite(self.values)].astype("g")
        allowed = ERROR[self._real] * np.linalg.norm(magnitudes) + self._underflow * errors.size**0.5
        assert np.linalg.norm(errors.astype("g")) <= allowed, "the L2 error"

    def _loudest_groups(self):
        """The top of the loudest group in each window. Subnormals count as the least normal number."""
        sizes = np.unique(self._sizes.clip(np.finfo(self._real).tiny))
        tops = sizes[np.append(sizes[1:] >= GAP[self._real] * sizes[:-1], True)]
        levels = np.zeros(self.values.shape, tops.dtype)
        for below, top in zip([0, *tops[:-1]], tops, strict=True):
            levels[self._kept(_held(self._sizes > below, self._support))] = top
        return levels


def _assert_within(errors, allowed, of_what):
    wrong = np.argwhere(errors > allowed)
    if len(wrong):
        at = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} results miss the bound by {of_what}; {at}: {errors[at]:.3g} > {allowed[at]:.3g}"
        )
