"""`numpy.convolve` and `numpy.correlate`, computed by Faltung."""

from faltung._front.dropins.numpy import convolve, correlate

__all__ = ["convolve", "correlate"]
