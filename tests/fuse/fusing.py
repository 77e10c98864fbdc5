"""Holds a fused function to the undecorated one, and steers its splitter."""

from contextlib import contextmanager
from math import inf
from unittest import mock

import numpy as np

import faltung
from faltung._core import planner
from faltung._core.cache import LRUCache
from faltung._execute import executor
from faltung._fuse import splitter


def check(place, function, *arrays, tolerance=None, least=0, reference=None):
    """Element by element, to a share of each result's largest, or of `least`. Gives the number of stages."""
    given = [place.put(each) for each in arrays]
    with np.errstate(all="ignore"):
        expected, actual = (reference or function)(*arrays), faltung.fuse(function)(*given)
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(
        *((r if isinstance(r, tuple) else (r,)) for r in (actual, expected)), strict=True
    ):
        ours = place.get(ours)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        share = 40 * np.finfo(theirs.dtype).eps if tolerance is None else tolerance
        largest = np.abs(theirs).max(where=np.isfinite(theirs), initial=least)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * float(largest))
    return str(faltung.fuse(function).plan(*given)).count("\n  stage ")


@contextmanager
def staging(name="stage", choice=0):
    """Filters go in stages wherever they can, by a bid of this name: the cheapest, or a later one."""

    def solve(device, stage):
        found = [bid for bid in planner.bids(device, stage) if not stage.sums or bid.name.startswith(name)]
        return [found[choice % len(found)]] if found else []

    alone = splitter._Splitter._price_alone
    with (
        mock.patch("faltung._fuse.stages.planner", mock.Mock(solve=solve)),
        mock.patch.object(
            splitter._Splitter, "_price_alone", lambda self, n: inf if n.sums else alone(self, n)
        ),
        mock.patch("faltung._fuse.recording.split", splitter.split.__wrapped__),
        mock.patch.object(executor, "launches", LRUCache(0)),
    ):
        yield
