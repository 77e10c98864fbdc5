"""The FFT's arithmetic at every vector width, and its buffers flush against guard pages."""

from math import prod

import numpy as np
import oracle
import pytest
from cpu.fences import fenced, fenced_copy
from native.samples import noise, sprinkled

import faltung
from faltung._arrays.numpy import address
from faltung._core.guard import Noise
from faltung._cpu.fft import scratch, spectra, transform

# Multiples of the least lengths: every radix, first and last, alone and above a leaf.
MULTIPLES = [(1,), (2,), (15,), (288,), (1, 1), (1, 3), (7, 2), (8, 15), (1, 1, 1), (3, 5, 3), (8, 9, 4)]


def by_numpy(x, kernel, is_circular):
    """Otherwise a real tile wraps around its first axis with the sign changed."""
    period = (x if is_circular or np.iscomplexobj(x) else np.concatenate([x, -x])).astype(np.clongdouble)
    spectrum = np.fft.fftn(kernel.astype(np.clongdouble), period.shape, range(x.ndim))
    return np.fft.ifftn(np.fft.fftn(period) * spectrum.conj())[: len(x)]


def planes(values, shape):
    buffer = fenced_array((shape.values,), shape.real)
    parts = np.ravel([values.real, values.imag] if shape.is_complex else values)
    buffer[: parts.size] = parts
    return buffer


@pytest.mark.parametrize(
    ("dtype", "is_circular", "slices"),
    [("float32", False, 1), ("float64", False, 7), ("complex64", False, 64), ("float32", True, 16)],
)
def test_every_radix_correlates_within_the_noise_allowed_for(each_width, rng, dtype, is_circular, slices):
    for multiples in MULTIPLES:
        points = tuple(np.multiply(multiples, transform.units(len(multiples), each_width // 4)).tolist())
        x, kernel = noise(rng, points, dtype), noise(rng, points, dtype)
        kernel[..., points[-1] // 2 :] = 0  # so that strips are skipped
        shape = transform.Shape(points, x.real.dtype.name, x.dtype.kind == "c", is_circular, slices)
        made, work, spectrum = transform.Transform(shape), planes(x, shape), planes(kernel, shape)
        made.run(address(spectrum), 0)
        spectrum /= shape.gain
        made.run(address(work), address(spectrum))
        parts = work[: x.size * (1 + shape.is_complex)].reshape(-1, *points)
        expected = by_numpy(x, kernel, is_circular)
        error = np.abs(np.tensordot([1, 1j][: len(parts)], parts, 1) - expected)
        sizes = np.sqrt(np.mean(np.abs(expected) ** 2)), np.abs(expected).max()
        rms, peak = Noise.of(*sizes, shape.real, max)
        assert np.sqrt(np.mean(error**2)) < rms and error.max() < peak, points


def fenced_array(shape, dtype):
    return fenced(prod(shape) * np.dtype(dtype).itemsize, at_the_end=True).view(dtype).reshape(shape)


@pytest.mark.parametrize(
    ("shape", "taps", "keywords"),
    [
        ((9001,), (70,), {"mode": "full"}),
        ((131, 139), (9, 9), {"boundary": "reflect"}),
        ((131, 139, 3), (4, 9), {"axes": (0, 1), "pool": (2, 3)}),
        ((19, 35, 37), (3, 5, 4), {"stride": (2, 3, 1)}),
        ((40, 50), (40, 50), {"mode": "full"}),
        ((3, 32, 48), (3, 29, 48), {"axes": (1, 2), "boundary": "wrap"}),
    ],
    ids=str,
)
def test_no_buffer_is_overrun(each_width, in_slices, monkeypatch, rng, shape, taps, keywords):
    in_slices(2)  # whose buffers come from NumPy
    monkeypatch.setattr(scratch, "_kept", [])
    monkeypatch.setattr(scratch, "_MOST_KEPT_BYTES", 0)
    for module in (scratch, spectra):
        monkeypatch.setattr(module, "aligned", fenced_array)
    clean, weights = noise(rng, shape), noise(rng, taps)
    for x, at_the_end in ((clean, True), (sprinkled(rng, clean, [np.nan, 1e9], 2), False)):
        planned = faltung.plan(x, weights, method="fft", **keywords)
        out = planned(fenced_copy(x, at_the_end), out=fenced_copy(planned(x) * 0, at_the_end))
        oracle.assert_matches(out, x, weights, **keywords)
