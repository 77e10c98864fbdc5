"""`skimage.restoration.richardson_lucy`."""

from typing import Any

import numpy as np

from faltung._arrays import adapter_of
from faltung._call.operands import to_host
from faltung._front.dropins.common import may_be_differentiated
from faltung._front.dropins.skimage.common import as_by_fft, as_image, float_type
from faltung._front.entry import breaks_the_graph
from faltung._front.fuse import TracedOnce

# Keeps the ratio finite where the blurred estimate is zero.
_FLOOR = 1e-12


@breaks_the_graph
def richardson_lucy(
    image: Any, psf: Any, num_iter: int = 50, clip: bool = True, filter_epsilon: float | None = None
) -> Any:
    """Undo a known blur, as `skimage.restoration.richardson_lucy` does.

    Parameters
    ----------
    image : array_like
        A NumPy, CuPy, PyTorch, JAX or Dask array, of any rank.
    psf : array_like
        The point spread function, of the same rank.
    num_iter : int, optional
        More steps sharpen more, and bring up more noise.
    clip : bool, optional
        Whether to keep the result between -1 and 1.
    filter_epsilon : float, optional
        Where the blurred estimate is below this, the image is ignored.

    Returns
    -------
    estimate : array
        In the image's library: float32 for float32 and 16-bit floats, and else float64.

    Notes
    -----
    A NaN spreads by two widths of `psf` in a step, where scikit-image's FFT spoils the whole image at once. A
    `psf` on a GPU is copied to the host once, to find out whether it is separable.

    Examples
    --------
    >>> blurred = np.array([0.0, 0.0, 0.2, 0.4, 0.2, 0.0, 0.0])
    >>> faltung.skimage.richardson_lucy(blurred, [0.25, 0.5, 0.25], 500).round(1)
    array([0. , 0. , 0. , 0.8, 0. , 0. , 0. ])
    """
    image, psf = as_image(image), as_image(psf)
    dtype = float_type("image", image)
    float_type("psf", psf)
    if psf.ndim != image.ndim:
        raise ValueError(
            f"psf has {psf.ndim} axes and image has {image.ndim}; they take the same dimensionality"
        )
    if adapter_of(psf) and not may_be_differentiated(psf):
        psf = to_host("psf", psf).astype(dtype)
    pad = [(taps // 2, (taps - 1) // 2) for taps in psf.shape]

    @TracedOnce
    def improved(estimate: Any, image: Any, is_clipped: bool) -> Any:
        blurred = as_by_fft("convolve", estimate, psf, pad) + _FLOOR
        ratio = image.astype(dtype) / blurred
        if filter_epsilon:
            ratio = np.where(blurred < float(filter_epsilon), 0, ratio)
        estimate = estimate * as_by_fft("correlate", ratio, psf, pad)
        return np.clip(estimate, -1, 1) if is_clipped else estimate

    estimate = _start(image, dtype)
    for step in range(num_iter):
        estimate = improved(estimate, image, bool(clip) and step == num_iter - 1)
    return estimate


@TracedOnce
def _start(image: Any, dtype: str) -> Any:
    return np.full_like(image, 0.5, dtype)
