"""Three jobs of scikit-image, which need not be installed.

They keep its signatures, shapes and dtypes, take NumPy, CuPy, PyTorch, JAX and Dask arrays, and are
differentiable. The notes of each say how it differs.
"""

from faltung._front.dropins.skimage.lucy import richardson_lucy as richardson_lucy
from faltung._front.dropins.skimage.match import match_template as match_template
from faltung._front.dropins.skimage.ssim import structural_similarity as structural_similarity
