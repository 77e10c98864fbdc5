"""Takes the blur of a lens out of a photograph by Richardson-Lucy deconvolution, and writes deconvolved.png.

With --gpu the arrays are CuPy's, and nothing else changes. The photograph is the Hubble eXtreme Deep Field,
by NASA, in the public domain; it ships with scikit-image.
"""

import sys

import numpy as np
import skimage

import faltung

PHOTONS = 20_000  # that a white pixel collects


def richardson_lucy(seen, lens, steps):
    # With a wrapped boundary, `correlate` is the exact adjoint of `convolve`.
    blur = faltung.plan(seen, lens, op="convolve", axes=(0, 1), boundary="wrap", bias=1e-6)
    spread_back = faltung.plan(seen, lens, op="correlate", axes=(0, 1), boundary="wrap")
    estimate = seen.copy()
    for _ in range(steps):
        estimate *= spread_back(seen / blur(estimate))
    return estimate


truth = skimage.img_as_float32(skimage.data.hubble_deep_field()[:512, :512])
lens = faltung.kernels.disk(5)
light = faltung.convolve(truth, lens, axes=(0, 1), boundary="wrap")
seen = np.float32(np.random.default_rng(0).poisson(light * PHOTONS) / PHOTONS)

if "--gpu" in sys.argv:
    import cupy

    restored = richardson_lucy(cupy.asarray(seen), lens, steps=50).get()
else:
    restored = richardson_lucy(seen, lens, steps=50)

for name, image in (("blurred", seen), ("restored", restored)):
    print(f"{name}: {skimage.metrics.peak_signal_noise_ratio(truth, image.clip(0, 1)):.1f} dB")
skimage.io.imsave("deconvolved.png", skimage.img_as_ubyte(np.hstack([seen, restored]).clip(0, 1)))
print("Wrote deconvolved.png: blurred on the left, restored on the right.")
