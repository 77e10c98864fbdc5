"""A case as a user would write it with a library's FFT: one circular convolution, with the spectrum kept."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from faltung._bench.case import Call, Case
from faltung._bench.harness import Harness


def lengths(case: Case, primes: Sequence[int] = (2, 3, 5)) -> tuple[int, ...]:
    """The shortest products of `primes` at which no kept result wraps around; for "wrap", x's own lengths."""
    windows = [case.windows[axis] for axis in case.filtered]
    if case.boundary == "wrap":
        return tuple(window.length for window in windows)
    return tuple(_smooth(max(w.length + max(w.left, w.right), w.taps), primes) for w in windows)


def _smooth(least: int, primes: Sequence[int]) -> int:
    if least <= 1:
        return 1
    return min(prime * _smooth(-(-least // prime), primes[index:]) for index, prime in enumerate(primes))


def correlator(harness: Harness, case: Case, kernel: NDArray[Any], lengths: Sequence[int]) -> Call:
    """For real data with zero padding or "wrap". `kernel` stands for the case's, in the data's precision."""
    axes = case.filtered
    room = [(0, 0)] * kernel.ndim
    for axis, length in zip(axes, lengths, strict=True):
        room[axis] = 0, length - kernel.shape[axis]
    centred = np.roll(np.pad(kernel, room), [-case.windows[axis].left for axis in axes], axes)
    # The spectrum carries the inverse transform's scale, which would otherwise be a pass of its own.
    on_host = scipy.fft.rfftn(centred, axes=axes, norm="forward", workers=harness.cores)
    spectrum = harness.xp.asarray(on_host.conj())
    fft = import_module("cupyx.scipy.fft") if harness.is_gpu else scipy.fft
    workers = {} if harness.is_gpu else {"workers": harness.cores}
    kept = tuple(map(slice, case.result_shape))

    def call(x: Any) -> Any:
        product = fft.rfftn(x, lengths, axes, **workers)
        product *= spectrum
        return fft.irfftn(product, lengths, axes, norm="forward", overwrite_x=True, **workers)[kept]

    return call
