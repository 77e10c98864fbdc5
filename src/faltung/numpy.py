"""`numpy.convolve` and `numpy.correlate`, computed by Faltung.

They keep the originals' signatures, shapes and dtypes, take NumPy, CuPy, PyTorch, JAX and Dask arrays, and
are differentiable. The notes of each say how it differs.
"""

from faltung._front.dropins.numpy import convolve, correlate

__all__ = ["convolve", "correlate"]
