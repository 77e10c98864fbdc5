"""Methods that go through an intermediate result, with slabs so small that every axis is cut."""

import numpy as np
import pytest
from native.samples import noise

from faltung import Separable
from faltung._core.planner import BidName
from faltung._execute import devices


@pytest.fixture
def check(place, monkeypatch, forget):
    """`place.check`, with the whole call given to one composite method."""
    monkeypatch.setattr(type(devices.named("cpu" if place.name == "cpu" else "cuda")), "slab_bytes", 1000)
    return lambda name, *arguments, **keywords: place.check(*arguments, method=BidName(name), **keywords)


def test_pooling_afterwards_along_an_axis_of_one_tap(check, rng):
    check("pool_after.direct", noise(rng, (24, 30)), noise(rng, (1, 3)), pool=(2, 3))


def test_factors_in_turn_with_a_pooled_axis_of_one_tap(check, rng):
    weights = Separable([1.0], noise(rng, 3), noise(rng, 3))
    check("axis_by_axis", noise(rng, (8, 6, 20)), weights, pool=(2, 1, 1), boundary="reflect")


def test_factors_in_turn_omit_nan_beside_an_infinite_cval(place):
    x, weights = np.ones((6, 7), np.float32), Separable([1.0, 2, 1], [1.0, 3, 1])
    x[2, 3] = np.nan
    result = place.run(x, weights, cval=np.inf, nan="omit", method=BidName("axis_by_axis"))
    np.testing.assert_allclose(result, np.pad(np.full((4, 5), 20.0), 1, constant_values=np.inf), 1e-6)
