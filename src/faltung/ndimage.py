"""`scipy.ndimage`, with its linear, maximum and minimum filters computed by Faltung.

The filters keep SciPy's signatures, shapes and dtypes, take NumPy, CuPy, PyTorch, JAX and Dask arrays, and
are differentiable. The notes of each say how it differs. Every other name is SciPy's own object.
"""

from faltung._front.dropins import forwarding as _forwarding
from faltung._front.dropins.extrema import maximum_filter as maximum_filter
from faltung._front.dropins.extrema import maximum_filter1d as maximum_filter1d
from faltung._front.dropins.extrema import minimum_filter as minimum_filter
from faltung._front.dropins.extrema import minimum_filter1d as minimum_filter1d
from faltung._front.dropins.ndimage import convolve as convolve
from faltung._front.dropins.ndimage import convolve1d as convolve1d
from faltung._front.dropins.ndimage import correlate as correlate
from faltung._front.dropins.ndimage import correlate1d as correlate1d
from faltung._front.dropins.ndimage import gaussian_filter as gaussian_filter
from faltung._front.dropins.ndimage import gaussian_filter1d as gaussian_filter1d
from faltung._front.dropins.ndimage import gaussian_gradient_magnitude as gaussian_gradient_magnitude
from faltung._front.dropins.ndimage import gaussian_laplace as gaussian_laplace
from faltung._front.dropins.ndimage import laplace as laplace
from faltung._front.dropins.ndimage import prewitt as prewitt
from faltung._front.dropins.ndimage import sobel as sobel
from faltung._front.dropins.ndimage import uniform_filter as uniform_filter
from faltung._front.dropins.ndimage import uniform_filter1d as uniform_filter1d

__getattr__, __dir__ = _forwarding.forward(__name__, "scipy.ndimage")
