"""The classic CUDA convolution kernels, one for each optimisation step. Their source is in `cuda/`.

Nothing else in Faltung depends on this package.
"""

from faltung.ladder._api import run, stages

__all__ = ["run", "stages"]
