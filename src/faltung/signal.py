"""`scipy.signal`, with its convolutions and FIR filters computed by Faltung. Every other name is SciPy's own.

They keep SciPy's signatures, shapes and dtypes, take NumPy, CuPy, PyTorch, JAX and Dask arrays, and are
differentiable. The notes of each say how it differs.
"""

from faltung._front.dropins import forwarding as _forwarding
from faltung._front.dropins.fir.filtering import filtfilt as filtfilt
from faltung._front.dropins.fir.filtering import lfilter as lfilter
from faltung._front.dropins.fir.resampling import decimate as decimate
from faltung._front.dropins.fir.resampling import resample_poly as resample_poly
from faltung._front.dropins.fir.resampling import upfirdn as upfirdn
from faltung._front.dropins.fir.savgol import savgol_filter as savgol_filter
from faltung._front.dropins.signal import convolve as convolve
from faltung._front.dropins.signal import convolve2d as convolve2d
from faltung._front.dropins.signal import correlate as correlate
from faltung._front.dropins.signal import correlate2d as correlate2d
from faltung._front.dropins.signal import fftconvolve as fftconvolve
from faltung._front.dropins.signal import oaconvolve as oaconvolve

__getattr__, __dir__ = _forwarding.forward(__name__, "scipy.signal")
