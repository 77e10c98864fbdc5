"""Calls that differ from the last only in their values take a short way, and still see every change."""

import numpy as np
import oracle
import pytest
from native.samples import noise

import faltung
from faltung._arrays.numpy import numpy_dtype
from faltung._call.operands import fingerprint
from faltung._core.cache import LRUCache
from faltung._execute import executor
from faltung._gpu.card import Compiled


def test_new_weights_are_only_bound(place, rng, monkeypatch):
    x = noise(rng, 300)
    place.check(x, noise(rng, 16))
    monkeypatch.setattr(executor, "_prepare", lambda *arguments: pytest.fail("the call was prepared again"))
    place.check(x, noise(rng, 16))


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_weights_elsewhere_on_the_gpu_share_their_launches(gpu, rng, monkeypatch, method):
    x, kernels = noise(rng, 5000), noise(rng, (3, 200))
    on_gpu = gpu.put(x), *map(gpu.put, kernels)
    faltung.correlate(*on_gpu[:2], method=method)
    monkeypatch.setattr(Compiled, "prepared", lambda *arguments: pytest.fail("a launch was prepared again"))
    for index in 1, 2, 0:
        result = faltung.correlate(on_gpu[0], on_gpu[1 + index], method=method)
        oracle.assert_matches(gpu.get(result), x, kernels[index])


def test_each_set_of_weights_has_its_own_zeros_range_and_cval(rng):
    x = noise(rng, (9, 300))
    x[4, 100] = np.nan
    for zeros, size, cval in [
        ([], 1, 0),
        ([3], 1, 0),
        ([3], 1, 2.5),
        ([0, 7], 1, 2.5),
        (range(16), 1, 0),
        ([], 1e-50, 0),
        ([], 1, 0),
    ]:
        weights = noise(rng, 16, "float64") * size
        weights[list(zeros)] = 0
        keywords = {"axes": 1, "cval": cval, "scale": 1e-3 / size}
        oracle.assert_matches(faltung.correlate(x, weights, **keywords), x, weights, **keywords)


def test_each_set_of_weights_has_its_own_overflow_bound():
    x = np.full(300, 2.0**120, np.float32)
    for size in 1, 200:
        weights = np.float32([size, size, -2 * size])
        assert not faltung.correlate(x, weights, mode="valid").any()


def test_operands_may_come_to_be_the_identity_and_cease_to(place, rng):
    x, weights = noise(rng, 300), noise(rng, 5)
    for scale, bias in (2.0, 0.0), (1.0, 0.0), (1.0, 3.0):
        place.check(x, weights, scale=scale, bias=bias)


@pytest.mark.parametrize("view", [np.asarray, np.transpose, np.flip], ids=["C", "Fortran", "strided"])
def test_a_change_in_place_to_any_long_weight_takes_effect(rng, view):
    x, weights = noise(rng, (42, 42)), view(noise(rng, (40, 40)))
    for index in (0, 0), (0, 1), (17, 2), (39, 39):
        faltung.correlate(x, weights, mode="valid", method="direct")
        weights[index] += 100
        result = faltung.correlate(x, weights, mode="valid", method="direct")
        oracle.assert_matches(result, x, weights, mode="valid")


@pytest.mark.parametrize("dtype", ["float32", "complex128", "bfloat16"])
def test_long_weights_equal_their_copy_but_not_their_transpose(rng, dtype):
    weights = noise(rng, (60, 60)).astype(numpy_dtype(dtype))
    assert fingerprint("weights", weights) == fingerprint("weights", weights.copy(), borrow=True)
    assert fingerprint("weights", weights) != fingerprint("weights", weights.T, borrow=True)


def test_a_cache_does_not_hold_on_to_a_borrowed_key(rng):
    cache, weights = LRUCache(1), noise(rng, 5000)
    cache.put(fingerprint("weights", weights), "first", 1)
    cache.put("other", "second", 1)
    assert cache[fingerprint("weights", weights, borrow=True)] == "first"
    weights[1] += 1
    assert cache[fingerprint("weights", weights, borrow=True)] is None


def test_small_entries_do_not_evict_two_oversized_ones_that_take_turns():
    cache = LRUCache(800)
    for key in "first", "second":
        cache.put(key, key, 10_000)
    for turn, key in enumerate(["first", "second"] * 3):
        assert cache[key] == key
        cache.put(turn, "small", 1)


def test_weights_that_stop_changing_are_soon_kept_again(rng, forget, monkeypatch):
    monkeypatch.setattr(executor, "launches", LRUCache(1 << 26))
    x, many = rng.standard_normal(50), rng.standard_normal((300, 5))
    for weights in many:
        np.testing.assert_allclose(
            faltung.correlate(x, weights), np.correlate(x, weights, "same"), atol=1e-12
        )
    for _ in range(8):
        faltung.correlate(x, many[-2])
    monkeypatch.setattr(executor, "_new_launch", None)
    np.testing.assert_allclose(faltung.correlate(x, many[-2]), np.correlate(x, many[-2], "same"), atol=1e-12)
