"""Seeing which kernels a call uses, on the card at hand or on a stand-in for another."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import faltung._gpu
from faltung._core.cache import LRUCache
from faltung._execute import executor
from faltung._gpu.card import Card
from faltung._gpu.fft import by_planes, census, guard, transform


class _NoFallback(guard.Guard):
    def fallback(self):
        return lambda stream: None


@contextmanager
def counting_marks(probed=False):
    """Yields a list of the share of its tiles that each FFT leaves to the direct kernel."""
    shares = []

    class Counting(guard.Guard):
        def fallback(self):
            redo, driver = super().fallback(), self._card.driver
            address = self.sequence.slot_of(self.notes + guard._NOTES_BYTES)

            def counted(stream):
                marks = np.empty(self._direct.tiling.tiles, np.uint8)
                driver.read(address.item(), marks, stream)
                driver.synchronize(stream)
                shares.append(np.count_nonzero(marks) / len(marks))
                redo(stream)

            return counted

    with mock.patch.object(guard, "Guard", Counting), watching(probed=probed):
        yield shares


@contextmanager
def watching(driver=None, fallback=True, probed=False):
    """Yields the kernels that calls inside it ask for, on a card of their own.

    Without its `fallback` to the direct kernel, a broken FFT cannot hide behind its guard. If `probed`, a
    small array is treated as a large one would be.
    """
    card = Card(driver or faltung._gpu.open_driver(0), faltung._gpu.METHODS)
    kernels, compile_ = [], card.compile

    def record(*wanted):
        kernels.extend(wanted)
        return compile_(*wanted)

    card.compile = record
    with (
        mock.patch.object(faltung._gpu, "device", lambda index: card),
        mock.patch.object(executor, "launches", LRUCache(0)),
        mock.patch.object(by_planes, "_MOST_PLANES", 9),  # so that a small volume takes several runs
        mock.patch.object(guard, "_LEAST_PROBED", 0 if probed else guard._LEAST_PROBED),
        mock.patch.object(transform, "_TAPS_FOR_A_ROUND", (0, 0, 0)),
        mock.patch.object(guard, "Guard", guard.Guard if fallback else _NoFallback),
        mock.patch.object(guard, "_PRODUCTS_PER_LEVEL", guard._PRODUCTS_PER_LEVEL if fallback else 1e-4),
        mock.patch.object(census, "_TAPS_PER_PRODUCT", census._TAPS_PER_PRODUCT if fallback else 0.1),
        mock.patch.object(census, "_COST_OF_SOLID", census._COST_OF_SOLID if fallback else 1),
        mock.patch.object(guard, "_TAPS_WORTH_A_LEVEL", guard._TAPS_WORTH_A_LEVEL * fallback),
    ):
        yield kernels
