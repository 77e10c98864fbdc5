"""Convolution at close to the cost of a copy, on NVIDIA GPUs and CPUs."""

from faltung import kernels
from faltung import ndimage as ndimage
from faltung import numpy as numpy
from faltung import signal as signal
from faltung._call.separable import Separable
from faltung._front.native import convolve, correlate, plan
from faltung._front.stream import Stream

__version__ = "0.1.0"
__all__ = ["Separable", "Stream", "convolve", "correlate", "kernels", "plan"]
