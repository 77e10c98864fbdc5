"""Methods that go through an intermediate result, with slabs so small that every axis is cut."""

from functools import partial
from unittest import mock

import pytest
from native.samples import noise

from faltung import Separable
from faltung._call import filter
from faltung._core import axis_by_axis, devices, planner, pool_after
from faltung._core.recent import Recent


@pytest.fixture
def check(place):
    """`place.check`, with the whole call given to one composite method."""
    device, solve = devices.named("cpu" if place.name == "cpu" else "cuda"), planner.solve

    def check(composite, *arguments, **keywords):
        def only(device, problem):
            with mock.patch.object(planner, "solve", solve):
                return list(composite.bids(problem, device, partial(solve, device)))

        with (
            mock.patch.object(planner, "solve", only),
            mock.patch.object(filter, "_prepared", Recent(0)),
            mock.patch.object(type(device), "slab_bytes", 1000),
        ):
            place.check(*arguments, **keywords)

    return check


def test_pooling_afterwards_along_an_axis_of_one_tap(check, rng):
    check(pool_after, noise(rng, (24, 30)), noise(rng, (1, 3)), pool=(2, 3), method="direct")


def test_factors_in_turn_with_a_pooled_axis_of_one_tap(check, rng):
    weights = Separable([1.0], noise(rng, 3), noise(rng, 3))
    check(axis_by_axis, noise(rng, (8, 6, 20)), weights, pool=(2, 1, 1), boundary="reflect")
