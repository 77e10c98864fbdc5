"""SciPy on the CPU and cupyx.scipy on the GPU: `ndimage`, `fftconvolve` and `oaconvolve`."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.fft

from faltung._bench.case import Call, Case
from faltung._bench.dropin_calls import dropin_call
from faltung._bench.harness import Harness
from faltung._bench.peers.offer import Offer
from faltung._bench.peers.steps import centres, channels, finisher, sums_shape

# The peers that this module serves, of which a device has one.
LIBRARIES = {"SciPy", "cupyx"}
# Each function is left out where the same library's other ones are several times faster.
_FEWEST_FFT_TAPS = {"scipy": 26, "cupyx.scipy": 50}
_LONG_LINE = 100_000
_MOST_DIRECT_TAPS = {"scipy": 200, "cupyx.scipy": 400}  # in one pass


def package_of(harness: Harness) -> str:
    return "cupyx.scipy" if harness.is_gpu else "scipy"


def version(harness: Harness) -> str:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # cupyx's, about its own code
        import_module(f"{package_of(harness)}.signal")  # here, and not in many threads at once
    return harness.xp.__version__ if harness.is_gpu else scipy.__version__


def offers(case: Case, harness: Harness) -> Iterator[Offer]:
    package = package_of(harness)
    if case.dropin:
        if harness.is_gpu or not case.dropin.startswith("numpy."):
            yield Offer(case.dropin, dropin_call(case, package, harness.xp), compiles=harness.is_gpu)
        return
    is_direct = case.mode != "full" and case.taps <= _MOST_DIRECT_TAPS[package] * len(case.passes) ** 2
    if is_direct:
        yield Offer(
            "ndimage", _ndimage(import_module(f"{package}.ndimage"), case, harness), compiles=harness.is_gpu
        )
    # SciPy's ndimage is slow along one long line, however few the taps.
    is_long_line = not harness.is_gpu and max(case.shape[axis] for axis in case.filtered) > _LONG_LINE
    if case.taps >= _FEWEST_FFT_TAPS[package] or is_long_line or not is_direct:
        in_blocks = not harness.is_gpu or len(case.filtered) == 1  # on a GPU, blocks pay only along one axis
        for name in ["fftconvolve"] + ["oaconvolve"] * in_blocks:
            call = _by_fft(getattr(import_module(f"{package}.signal"), name), case, harness)
            yield Offer(name, call, boundary="constant", compiles=harness.is_gpu)


def _ndimage(ndimage: Any, case: Case, harness: Harness) -> Call:
    def correlator(kernel: Any) -> Any:
        axis = int(np.argmax(kernel.shape))
        if kernel.size == kernel.shape[axis]:
            line = harness.xp.asarray(kernel.ravel())
            return partial(ndimage.correlate1d, weights=line, axis=axis, mode=case.boundary)
        return partial(ndimage.correlate, weights=harness.xp.asarray(kernel), mode=case.boundary)

    finish = finisher(harness.xp, case, centres(case))
    if case.kernels == 1:
        passes = [correlator(kernel) for kernel in case.passes]

        def pass_by_pass(x: Any) -> Any:
            for correlate in passes:
                x = correlate(x)
            return finish(x)

        return pass_by_pass

    parts = [(correlator(case.passes[0][own]), own, source) for own, source in channels(case)]

    def channel_by_channel(x: Any) -> Any:
        sums = harness.xp.empty(sums_shape(case), case.dtype)
        for correlate, own, source in parts:
            correlate(x[source], output=sums[own])
        return finish(sums)

    return channel_by_channel


def _by_fft(convolve: Any, case: Case, harness: Harness) -> Call:
    float_dtype, axes = case.float_dtype, case.filtered
    flipped = harness.xp.asarray(np.flip(case.kernel, axes).conj().astype(float_dtype, order="C"))
    finish = finisher(harness.xp, case, [window.taps - 1 for window in case.windows])

    def call(x: Any) -> Any:
        return finish(convolve(x.astype(float_dtype, copy=False), flipped, axes=axes))

    return call if harness.is_gpu else scipy.fft.set_workers(harness.cores)(call)
