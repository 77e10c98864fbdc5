"""`faltung.plan`, and what it prints."""

import copy
import pickle
import re

import numpy as np
import oracle
import pytest
from native.samples import SHAPES, assert_same_bits, noise, pair

import faltung


@pytest.mark.parametrize("op", ["correlate", "convolve"])
def test_a_plan_gives_the_bits_of_the_plain_call(place, rng, op):
    x, weights = pair(rng, 2)
    keywords = {"op": op, "boundary": "wrap", "bias": 1, "activation": "relu"}
    planned = faltung.plan(place.put(x), weights, **keywords)
    for data in (x, noise(rng, x.shape)):
        assert_same_bits(place.get(planned(place.put(data))), place.check(data, weights, **keywords))


def test_a_plan_takes_out_and_other_layouts(place, rng):
    x, weights = pair(rng, 2)
    planned = faltung.plan(place.put(np.empty_like(x)), weights)
    out = place.put(np.empty_like(x))
    assert planned(place.put(x[::-1]), out=out) is out
    oracle.assert_matches(place.get(out), x[::-1], weights)
    out[...] = place.put(x)
    oracle.assert_matches(place.get(planned(out, out=out)), x, weights)


def test_each_call_of_a_plan_has_its_own_result(place, rng):
    x, weights = pair(rng, 1)
    planned = faltung.plan(place.put(x), weights)
    first, second = planned(place.put(x)), planned(place.put(-x))
    assert_same_bits(place.get(first), -place.get(second))


@pytest.mark.parametrize("device_weights", [False, True])
def test_a_plan_copies_its_weights(place, rng, device_weights):
    x, weights = pair(rng, 1)
    lent = place.put(weights.copy()) if device_weights else weights.copy()
    planned = faltung.plan(place.put(x), lent)
    lent[...] = 0
    oracle.assert_matches(place.get(planned(place.put(x[::-1].copy()))), x[::-1], weights)


def test_a_plan_refuses_other_shapes_and_types(place, rng):
    x, weights = pair(rng, 1)
    planned = faltung.plan(place.put(x), weights)
    with pytest.raises(ValueError, match=r"x has shape \(6300,\).*takes \(6301,\)"):
        planned(place.put(x[1:]))
    with pytest.raises(TypeError, match=r"float64.*takes.*float32"):
        planned(place.put(x.astype(float)))


def test_a_plan_refuses_another_device(gpu, rng):
    x, weights = pair(rng, 1)
    with pytest.raises(ValueError, match="x is on cpu"):
        faltung.plan(gpu.put(x), weights)(x)


def test_a_plan_checks_its_keywords():
    with pytest.raises(TypeError, match="'padding'"):
        faltung.plan(np.ones(5), np.ones(3), padding=1)
    with pytest.raises(ValueError, match="op is 'filter'"):
        faltung.plan(np.ones(5), np.ones(3), op="filter")


@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
def test_a_plan_explains_itself(place, rng, method):
    x, weights = pair(rng, 2)
    text = str(faltung.plan(place.put(x), weights, method=method))
    assert f"float32 {SHAPES[2]}" in text
    assert re.search(rf"method: {'direct' if method == 'auto' else method} \(.+\)", text)
    assert re.search(r"passes over memory: \d", text)
    assert ("why: the lowest modelled cost" if method == "auto" else "why: it was asked for") in text


@pytest.mark.parametrize(("shape", "taps"), [((2**21,), (2047,)), ((1500, 1500), (45, 45))], ids=str)
def test_large_kernels_go_through_an_fft(place, rng, shape, taps):
    text = str(faltung.plan(place.put(np.zeros(shape, np.float32)), noise(rng, taps)))
    assert "method: fft" in text
    assert "against: direct" in text


def test_a_plan_checks_out(place, rng):
    x, weights = pair(rng, 1)
    planned = faltung.plan(place.put(x), weights)
    with pytest.raises(ValueError, match=r"out has shape \(6300,\)"):
        planned(place.put(x), out=place.put(x[1:]))
    with pytest.raises(TypeError, match="out has type float64"):
        planned(place.put(x), out=place.put(x.astype(float)))


def test_a_plan_survives_pickling_and_copying(place, rng):
    x, _ = pair(rng, 2)
    weights = faltung.Separable(place.put(noise(rng, 3)), noise(rng, 4))
    planned = faltung.plan(place.put(x), weights, stride=[1, 2], bias=1, cval=np.nan, dtype=float)
    for other in (pickle.loads(pickle.dumps(planned)), copy.deepcopy(planned)):
        assert isinstance(other, faltung.Plan)
        assert str(other) == str(planned)
        assert_same_bits(place.get(other(place.put(x))), place.get(planned(place.put(x))))
        with pytest.raises(ValueError, match="this plan takes"):
            other(place.put(x[1:]))
