"""Steering a call to one of the GPU's methods, and seeing which kernels it then uses."""

from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import faltung._gpu
from faltung._call import filter
from faltung._core import planner
from faltung._core.recent import Recent
from faltung._gpu import fft
from faltung._gpu.card import Card
from faltung._gpu.fft import guard
from faltung._gpu.fft.transform import Transform, block_sizes


@contextmanager
def only(method, side_bits=None, driver=None, fallback=True):
    """Calls inside it take bids from that one module of the back end. Yields the kernels they ask for.

    `side_bits` fixes an FFT's tile; two of them stand for the route that transforms planes only. Without
    its `fallback` to the direct kernel, a broken FFT cannot hide behind its guard.
    """
    card = Card(driver or faltung._gpu.open_driver(0), [import_module(f"faltung._gpu.{method}").bids])
    kernels, compile_ = [], card.compile

    def record(*wanted):
        kernels.extend(wanted)
        return compile_(*wanted)

    card.compile = record

    def fixed(route, frame, real, card):
        bits, sizes = sum(side_bits), block_sizes(real, card)
        fitting = fft.by_planes if len(side_bits) == 2 else fft.one_kernel if bits in sizes else fft.in_passes
        if route is fitting and real == "float32":
            block_bits = bits if bits in sizes else sizes[0]
            yield Transform(frame, real, (0, *side_bits)[-3:], block_bits, 9 * (route is fft.by_planes))

    class NoFallback(guard.Guard):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.redo = lambda *arguments: None

    routes = fft.ROUTES
    if side_bits:
        routes = [SimpleNamespace(**vars(route) | {"transforms": partial(fixed, route)}) for route in routes]

    with (
        mock.patch.object(faltung._gpu, "device", lambda index: card),
        mock.patch.object(filter, "_prepared", Recent(0)),
        mock.patch.object(planner, "COMPOSITES", ()),
        mock.patch.object(fft, "ROUTES", routes),
        mock.patch.object(guard, "Guard", guard.Guard if fallback else NoFallback),
    ):
        yield kernels


def through(route):
    """FFTs inside it take that one route, with whatever tile it offers."""
    return mock.patch.object(fft, "ROUTES", [getattr(fft, route)])
