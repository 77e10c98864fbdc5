"""Masked arrays, and nan="omit" on complex data."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import faltung
from faltung._core.planner import BidName
from faltung._routes import masked
from faltung._routes import masked as masked_route

SHAPE = (70, 133)


@pytest.fixture(autouse=True)
def compiled_passes(monkeypatch, forget):
    """So that these small arrays go through them."""
    monkeypatch.setattr(masked_route, "_LEAST_FOR_A_KERNEL", 200)


@pytest.fixture
def holes(rng):
    holes = rng.random(SHAPE) < 0.05
    holes[20:30, 40:50] = True  # wider than any kernel here
    return holes


@pytest.mark.parametrize("nan", ["propagate", "omit"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_masked_samples_count_as_nan(rng, holes, nan, dtype):
    data, weights = (200 * rng.random(SHAPE)).astype(dtype), rng.random((3, 5))
    x = np.ma.MaskedArray(data.copy(), holes.copy())
    y = faltung.convolve(x, weights, nan=nan, boundary="reflect")
    assert y.dtype == faltung.convolve(data, weights).dtype
    oracle.assert_matches(
        y.data, np.where(holes, np.nan, data), weights, op="convolve", nan=nan, boundary="reflect"
    )
    assert_array_equal(y.mask, np.isnan(y.data))
    assert_array_equal(x.data, data)
    assert_array_equal(x.mask, holes)


@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
def test_data_and_mask_in_any_order(rng, holes, orders):
    data, weights = rng.random(SHAPE), rng.random((3, 5))
    y = faltung.correlate(np.ma.MaskedArray(data.copy(orders[0]), holes.copy(orders[1])), weights)
    oracle.assert_matches(y.data, np.where(holes, np.nan, data), weights)
    assert_array_equal(y.mask, np.isnan(y.data))


@pytest.mark.parametrize("nan", ["propagate", "omit"])
@pytest.mark.parametrize(
    ("view", "keywords"),
    [
        (np.s_[:], {"method": "direct"}),
        (np.s_[:, ::-1, ::2], {"method": "direct", "stride": 2}),
        (np.s_[1:, 3:, 5:], {"method": "fft", "boundary": "wrap"}),
        (np.s_[:], {"method": "separable"}),
        (np.s_[:], {"method": BidName("axis_by_axis")}),
        (np.s_[:], {"method": BidName("pool_after"), "pool": 2}),
    ],
    ids=str,
)
def test_every_method_reads_and_writes_masks_in_its_own_pass(monkeypatch, rng, holes, view, keywords, nan):
    monkeypatch.setattr(masked, "_with_nan", lambda *_: pytest.fail("x was copied"))
    monkeypatch.setattr(masked, "_mark_nan", lambda *_: pytest.fail("the results were read again"))
    monkeypatch.setattr(type(faltung._cpu.device()), "slab_bytes", 40_000)
    holes = np.stack([holes, holes[::-1], holes[:, ::-1]])
    data = np.where(holes, 3e38, rng.random(holes.shape)).astype(np.float32)
    weights, keywords = np.outer([1, 2, 1], [1, 3, 4, 2]), keywords | {"axes": (1, 2), "nan": nan}
    x = np.ma.MaskedArray(data, holes)[view]
    y = faltung.correlate(x, weights, **keywords)
    oracle.assert_matches(y.data, x.filled(np.nan), weights, **keywords)
    assert_array_equal(y.mask.view(np.uint8), np.isnan(y.data))


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("shape", "axes"), [((301, 403, 3), (0, 1)), ((9001, 5), (0,)), ((2, 1, 90), (2,))])
def test_the_results_mask_in_many_tiles(rng, shape, axes, order, method):
    x = np.ma.MaskedArray(rng.random(shape).copy(order), (rng.random(shape) < 0.02).copy(order))
    weights = rng.random((5,) * len(axes))
    y = faltung.correlate(x, weights, axes=axes, method=method, dtype=np.float32)
    assert_array_equal(y.mask.view(np.uint8), oracle.reference(x.mask, weights != 0, axes=axes) > 0)


def test_complex_weights_and_a_plain_call_on_the_same_layout(rng, holes):
    data, weights = rng.random(SHAPE), rng.random((3, 5)) * (1 + 2j)
    planned = faltung.plan(data, weights)
    oracle.assert_matches(
        planned(np.ma.MaskedArray(data, holes)).data, np.where(holes, np.nan, data), weights
    )
    oracle.assert_matches(planned(data), data, weights)


def test_one_channel_of_interleaved_data_may_be_masked():
    x = np.ma.MaskedArray(np.ones((5000, 2), np.float32), False)
    x[5, 0] = np.ma.masked
    y = faltung.correlate(x, np.ones(3), axes=0, dilation=1500)
    assert np.argwhere(y.mask).tolist() == np.argwhere(np.isnan(y.data)).tolist() == [[5, 0], [1505, 0]]


def test_integer_results_stay_exact_and_are_masked_as_far_as_the_holes_reach(rng, holes):
    data, weights = rng.integers(2**53, 2**54, SHAPE), np.array([[1, 0, -2], [0, 3, 0]])
    y = faltung.correlate(np.ma.MaskedArray(data, holes), weights, pool=2, bias=1)
    assert y.dtype == np.int64
    assert_array_equal(y.mask, oracle.reference(holes, weights != 0, pool=2) > 0)
    assert y.compressed().tolist() == oracle.reference(data, weights, pool=2, bias=1)[~y.mask].tolist()


def test_nan_is_masked_too_and_the_fill_value_is_kept():
    for dtype in (None, np.int16):
        y = faltung.correlate(np.ma.MaskedArray([1, np.nan, 1, 1, 1], fill_value=-9), [1, 1], dtype=dtype)
        assert y.tolist() == [1, None, None, 2, 2]
    assert faltung.correlate(np.ma.MaskedArray([1.0], fill_value=-9), [1]).fill_value == -9


@pytest.mark.parametrize("dtype", [float, int])
def test_out_gets_the_mask_and_may_be_x(dtype):
    x = np.ma.MaskedArray([1, 2, 3, 4, 5], [0, 0, 1, 0, 0], dtype)
    out = np.ma.masked_all(5, dtype)
    assert faltung.correlate(x, [1, 1], out=out) is out
    assert faltung.correlate(x, [1, 1], out=x) is x
    assert out.tolist() == x.tolist() == [1, 3, None, None, 9]


def test_a_plain_out_is_refused_untouched():
    out = np.zeros(2)
    with pytest.raises(TypeError, match="masked array"):
        faltung.correlate(np.ma.MaskedArray([1.0, 2.0], [0, 1]), [1], out=out)
    assert not out.any()


def test_masked_weights_are_refused_unless_nothing_is_masked():
    assert faltung.correlate([1, 2], np.ma.MaskedArray([1, 10])).tolist() == [10, 21]
    with pytest.raises(ValueError, match=r"weights\.filled\(0\)"):
        faltung.correlate([1, 2], np.ma.MaskedArray([1, 10], [0, 1]))


def test_plans_and_drop_ins_keep_the_mask():
    x = np.ma.MaskedArray([3.0, 3, 3, 99, 3, 3], [0, 0, 0, 1, 0, 0])
    assert faltung.plan(x, [1, 1, 1], nan="omit", boundary="wrap")(x).tolist() == [9] * 6
    assert faltung.ndimage.laplace(x).tolist() == [0, 0, None, None, None, 0]
    assert faltung.ndimage.gaussian_gradient_magnitude(x, 1, radius=1).mask.tolist() == [0, 0, 1, 0, 1, 0]
    assert faltung.signal.correlate([1, 2], x, "valid").tolist() == [9, None, None, 9, 9]


@pytest.mark.parametrize("cval", [1 - 2j, np.nan])
def test_complex_data_omits_samples_with_nan_in_either_part(place, rng, holes, cval):
    x = (rng.random(SHAPE) + 1j * rng.random(SHAPE)).astype(np.complex64)
    x.real[:35][holes[:35]] = x.imag[35:][holes[35:]] = np.nan
    weights = rng.random((3, 3))
    real, imag = (
        oracle.reference(
            np.where(holes, np.nan, part(x)), weights, nan="omit", cval=part(cval) + 0 * abs(cval)
        )
        for part in (np.real, np.imag)
    )
    y = place.run(x, weights, nan="omit", cval=cval)
    assert y.dtype == np.complex64
    assert_allclose(y, (real + 1j * imag).astype(complex), rtol=1e-5, atol=1e-6)

    finished = place.run(x, weights, nan="omit", cval=cval, scale=2j, bias=1, activation="abs", pool=(2, 1))
    assert_allclose(
        finished, np.abs(2j * y + 1).reshape(35, 2, 133).max(1), rtol=1e-5, atol=1e-6, strict=True
    )


def test_masked_complex_data():
    x = np.ma.MaskedArray([1j, 99, 3 + 1j], [0, 1, 0])
    assert faltung.correlate(x, [1, 1, 1], mode="valid", nan="omit").tolist() == [4.5 + 3j]
    assert faltung.correlate(x, [1, 1]).tolist() == [1j, None, None]


def test_omitting_refuses_complex_weights():
    with pytest.raises(TypeError, match="real weights"):
        faltung.correlate([1j, 2], [1j], nan="omit")
