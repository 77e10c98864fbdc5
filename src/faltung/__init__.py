"""Convolution at close to the cost of a copy, on NVIDIA GPUs and CPUs."""

from faltung import kernels
from faltung._call.separable import Separable
from faltung._front.native import convolve, correlate, plan

__version__ = "0.1.0"
__all__ = ["Separable", "convolve", "correlate", "kernels", "plan"]
