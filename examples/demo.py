"""Gives a photograph the blur of a lens out of focus, with SciPy and with Faltung, and writes demo.png.

The photograph is the Hubble eXtreme Deep Field, by NASA, in the public domain; it ships with scikit-image.
"""

from timeit import repeat

import numpy as np
import scipy.ndimage
import skimage

import faltung

GAMMA = 2.2


def timed(name, blur):
    result = blur()  # Faltung compiles on the first call
    seconds = min(repeat(blur, number=1, repeat=3))
    print(f"{name:24}{seconds * 1e3:8.1f} ms")
    return result, seconds


photo = skimage.data.hubble_deep_field()
light = skimage.img_as_float32(photo) ** GAMMA  # a lens spreads light, not pixel values
lens = faltung.kernels.disk(7)
print(f"A {photo.shape[1]} x {photo.shape[0]} colour photograph and a {len(lens)} x {len(lens)} disk:")

theirs, slow = timed("scipy.ndimage.convolve", lambda: scipy.ndimage.convolve(light, lens, axes=(0, 1)))
ours, fast = timed("faltung.convolve", lambda: faltung.convolve(light, lens, axes=(0, 1), boundary="reflect"))
np.testing.assert_allclose(ours, theirs, atol=1e-5)
print(f"{slow / fast:.0f} times as fast; the results differ by at most {np.abs(ours - theirs).max():.0e}.")

blurred = skimage.img_as_ubyte(ours.clip(0, 1) ** (1 / GAMMA))
skimage.io.imsave("demo.png", np.hstack([photo, blurred]))
print("Wrote demo.png: before on the left, after on the right.")
