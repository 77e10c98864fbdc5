"""How a fused function is called: arguments, out, plans, errors and array kinds."""

import gc
import pickle
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import places
import pytest
from fuse.fusing import check
from gpu.watch import watching
from native.samples import noise

import faltung
from faltung import ndimage
from faltung._cpu import jit


@faltung.fuse
def unsharp(x, amount, sigma=1):
    return x + amount * (x - ndimage.gaussian_filter(x, sigma))


plain = unsharp.__wrapped__


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x if (x > 0) else -x, "branch"),
        (lambda x: x.sum(), "sum"),
        (lambda x: x - np.mean(x), "mean"),
        (lambda x: x[1:], "indexing"),
        (lambda x: x.T, r"\.T"),
        (lambda x: x @ x, "matmul"),
        (lambda x: np.add.reduce(x), "reduce"),
        (lambda x: np.sort(x), "sort"),
        (lambda x: np.asarray(x), "asarray"),
        (lambda x: np.fft.fft(x), "fft"),
        (lambda x: float(x), "float"),
        (lambda x: np.modf(x), "modf"),
        (lambda x: np.sin(x * 1j), "sin"),
        (lambda x: np.add(x, 1, out=x), "out"),
        (lambda x: x.__iadd__(1), "in place"),
        (lambda x: ndimage.median_filter(x, 3), "asarray"),
        (lambda x: ndimage.sobel(x, output=x), "output"),
        (lambda x: [x], "list"),
    ],
)
def test_what_cannot_be_traced_is_named(function, name):
    with pytest.raises(TypeError, match=name):
        faltung.fuse(function)(np.ones((3, 3)))


def test_what_it_closes_over_never_goes_stale(place, rng):
    x, weights, mask, state = noise(rng, (20, 40)), noise(rng, (3, 3)), noise(rng, (20, 40)), {"gain": 2}

    def function(x):
        return faltung.correlate(x, weights) * state["gain"] + mask

    fused = faltung.fuse(function)
    frozen, before = fused.plan(place.put(x)), function(x)
    for _ in range(2):
        close(place.get(fused(place.put(x))), function(x))
        weights[0], mask[3], state["gain"] = 7, -1, 3.5
    close(place.get(frozen(place.put(x))), before)


def test_new_numbers_compile_nothing(place, rng):
    @faltung.fuse
    def function(x, amount, sigma, power):
        return abs(x - ndimage.gaussian_filter(x * amount, sigma, mode="constant", cval=amount)) ** power

    x = noise(rng, (40, 70))
    places.gpu()  # which installs the twin, for `watching`
    with watching() as kernels:
        function(place.put(x), 1.5, 1, 2)
        routines, texts = len(jit._addresses), {kernel.text for kernel in kernels}
        results = {
            each: place.get(function(place.put(x), *each))
            for each in [(1, 1.05, 0.5), (0, 0.95, 1), (-3, 1, 2.2)]
        }
        assert (len(jit._addresses), {kernel.text for kernel in kernels}) == (routines, texts)
    for numbers, result in results.items():
        np.testing.assert_allclose(result, function.__wrapped__(x, *numbers), atol=3e-4)


def test_weights_may_be_arguments(place, rng):
    fused = faltung.fuse(lambda x, weights: faltung.convolve(x, weights * 2) - x)
    x, weights = noise(rng, (20, 40)), noise(rng, (3, 3))
    for given in weights, place.put(weights):
        close(place.get(fused(place.put(x), given)), fused.__wrapped__(x, weights))


def test_out(place, rng):
    x, pair = noise(rng, (30, 70)), faltung.fuse(lambda x: (plain(x, 1), x * 2))
    out = place.put(np.zeros((70, 30), "float32")).T
    assert unsharp(place.put(x), 2, out=out) is out
    close(place.get(out), plain(x, 2))
    given, wide = place.put(x.copy()), place.put(np.zeros(x.shape))
    assert [id(each) for each in pair(given, out=(given, wide))] == [id(given), id(wide)]
    close(place.get(given), plain(x, 1))
    close(place.get(wide), x * 2)


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (np.zeros((3, 4)), ValueError),
        (np.zeros((3, 3), int), TypeError),
        (np.broadcast_to(0.0, (3, 3)), ValueError),
        ((np.zeros((3, 3)),) * 2, ValueError),
        ([0], TypeError),
    ],
)
def test_a_bad_out_is_left_alone(out, error):
    with pytest.raises(error, match="out"):
        unsharp(np.eye(3), 1, out=out)
    assert not np.any(out)


def test_a_plan(place, rng):
    first, second = noise(rng, (2, 30, 70))
    planned = unsharp.plan(place.put(first), 2, sigma=1)
    assert "stage 1: 1 filter of 9x9" in str(planned) and str(planned).endswith("passes over memory: 1")
    for call in planned, pickle.loads(pickle.dumps(planned)):
        close(place.get(call(place.put(second))), plain(second, 2))
    close(place.get(planned(place.put(second), 2, sigma=1)), plain(second, 2))
    with pytest.raises(ValueError, match="frozen"):
        planned(place.put(second), 3)
    with pytest.raises(ValueError, match="shape"):
        planned(place.put(second[1:]))
    with pytest.raises(TypeError, match="float64"):
        planned(place.put(second.astype(float)))


def test_fused_functions_nest_pickle_and_serve_as_methods(rng):
    class Lens:
        amount = 2

        @faltung.fuse
        def sharpen(self, x):
            return pickle.loads(pickle.dumps(unsharp))(x=x, amount=self.amount) / 2

    x = noise(rng, (30, 40))
    close(Lens().sharpen(x), plain(x, 2) / 2)


@pytest.mark.parametrize("shape", [(), (0, 5), (1,)], ids=str)
def test_arrays_with_next_to_nothing(shape):
    x = np.full(shape, 3, "float32")
    result = faltung.fuse(lambda x: np.sqrt(x + 1))(x)
    assert result.shape == shape and (result == 2).all()


def test_more_arrays_than_a_kernel_takes(place, rng):
    arrays = noise(rng, (40, 50))
    close(place.get(faltung.fuse(lambda *given: sum(given))(*map(place.put, arrays))), arrays.sum(0))


def test_swapped_bytes_and_masks(rng):
    x = noise(rng, (30, 40))
    close(unsharp(x.astype(">f4"), 2), plain(x, 2))
    masked = np.ma.masked_greater(x, x.max() - 0.01)
    result, expected = unsharp(masked, 2), plain(masked, 2)
    np.testing.assert_array_equal(result.mask, expected.mask)
    close(result.compressed(), expected.compressed())


def test_dask_stays_lazy(rng):
    da = pytest.importorskip("dask.array")
    x = noise(rng, (30, 40))
    result = unsharp(da.from_array(x, 16), 2)
    assert isinstance(result, da.Array) and result.dtype == x.dtype
    close(result.compute(), plain(x, 2))
    with pytest.raises(TypeError, match="one kind"):
        faltung.fuse(np.add)(da.from_array(x), x)


def test_threads_and_workers_change_no_bit(place, rng):
    x = place.put(noise(rng, (300, 400)))
    expected = [place.get(unsharp(x, amount)) for amount in range(6)]
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(
            [place.get(each) for each in pool.map(lambda n: unsharp(x, n), range(6))], expected
        )
    fused = faltung.fuse(lambda x, n: faltung.correlate(x * x, faltung.kernels.box((31, 31)), workers=n) - x)
    np.testing.assert_array_equal(place.get(fused(x, 1)), place.get(fused(x, 3)))


def test_a_call_keeps_none_of_its_arrays(place, rng):
    function = faltung.fuse(lambda x, weights: faltung.correlate(x * x, weights) + x)
    x, weights = place.put(noise(rng, (40, 70))), place.put(noise(rng, (3, 3)))
    function(x, weights), faltung.skimage.match_template(x, weights)
    held = [weakref.ref(each if each.base is None else each.base) for each in (x, weights)]
    del x, weights
    gc.collect()
    assert [each() for each in held] == [None, None]


def test_arrays_that_the_function_writes_to_are_read_in_time(place, rng):
    def function(x):
        weights, offset = np.ones(3), np.zeros(50)
        for step in range(3):
            weights *= 2
            offset[:] = step
            x = faltung.correlate(x, weights) + offset
        return x

    check(place, function, rng.random(50))


def test_views_follow_what_is_done_in_place(place, rng):
    def function(x):
        z, y = x * 1j + x, x + 1
        real, same = z.real, np.astype(y, y.dtype, copy=False)
        z += 1
        same *= 2
        return real, y

    check(place, function, rng.random(50))


def test_an_array_may_give_a_filter_its_size(rng):
    x, sigma = rng.random((20, 30)), np.array([1.0, 2.0])
    function = faltung.fuse(lambda x, sigma: ndimage.gaussian_filter(x, sigma / 2))
    np.testing.assert_allclose(function(x, sigma), ndimage.gaussian_filter(x, [0.5, 1]))


def test_a_plan_knows_its_frozen_values(rng):
    x, sigma = rng.random((20, 30)), [1.0, 2.0]
    plan = faltung.fuse(lambda x, sigma, fill: np.fmax(ndimage.gaussian_filter(x, sigma), fill)).plan(
        x, sigma, np.nan
    )
    np.testing.assert_allclose(plan(x, sigma, float("nan")), ndimage.gaussian_filter(x, sigma))
    sigma[0] = 3.0
    with pytest.raises(ValueError, match="frozen"):
        plan(x, sigma, np.nan)


def test_named_tuples_and_masks_are_kept():
    pair = namedtuple("Pair", "more same")
    assert faltung.fuse(lambda x: pair(x + 1, x))(np.ones(3)).more.sum() == 6
    out = np.zeros(2)
    with pytest.raises(TypeError, match="mask"):
        faltung.fuse(lambda x: x + 1)(np.ma.array([1.0, -999.0], mask=[0, 1]), out=out)
    assert not out.any()


def test_units_and_labels_are_kept_or_refused():
    units, xarray = pytest.importorskip("astropy.units"), pytest.importorskip("xarray")
    total, x = faltung.fuse(lambda a, b: a + b), np.ones(2)
    assert total(x * units.m, x * units.km).to_value("m").tolist() == [1001, 1001]
    for other in (x * units.percent, 50 * units.percent, xarray.DataArray(x)):
        for pair in ((x, other), (other, x)):
            with pytest.raises(TypeError, match=type(other).__name__):
                total(*pair)
