"""Seeing which kernels a call uses."""

from contextlib import contextmanager
from unittest import mock

from faltung._call import filter
from faltung._core.recent import Recent
from faltung._gpu.card import Card


@contextmanager
def compiled_kernels():
    """Collects every kernel that calls inside it ask for, whether or not it was compiled before."""
    kernels, compile_ = [], Card.compile

    def record(card, *wanted):
        kernels.extend(wanted)
        return compile_(card, *wanted)

    with mock.patch.object(Card, "compile", record), mock.patch.object(filter, "_prepared", Recent(0)):
        yield kernels
