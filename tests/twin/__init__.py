"""A GPU on the host, for machines without one: the real planner, launch code and CUDA source run on it."""

from functools import cache

import faltung._gpu
from faltung._arrays import adapters
from twin.driver import Driver
from twin.memory import Array, upload

__all__ = ["Array", "install", "upload"]


@cache
def install():
    """Makes the twin "cuda:0", and its arrays a class that Faltung knows."""
    driver = Driver()
    adapters[Array] = driver.arrays
    faltung._gpu.open_driver = lambda index: driver
