"""`nan="keep"`, and signed weights under it and "omit": every method, type, layout and route."""

import pickle

import numpy as np
import oracle
import places
import pytest
from native.samples import BOUNDARIES, SHAPES, noise, sprinkled
from numpy.testing import assert_allclose, assert_array_equal

import faltung
from faltung import Separable, kernels
from faltung._core.planner import BidName

SHARPEN = np.array([[0, -1, 0, 0], [-1, 3, -1, 2], [0, -1, 0, 1]]) / 4
# Of a bank whose kernels have both signs, and one each.
BANK = np.stack([SHARPEN, abs(SHARPEN), -abs(SHARPEN)])[:, None]


def holed(rng, shape=SHAPES[2], dtype="float32", share=0.2):
    x = noise(rng, shape, dtype)
    x[(slice(20),) * x.ndim] = np.nan
    return sprinkled(rng, x, [np.nan], int(share * x.size))


def signs(rng, shape, dtype):
    """Tenths of either sign, which sum to a few tenths. So the weights that a window uses often cancel."""
    count = np.prod(shape)
    return (
        rng.permutation(np.where(np.arange(count) < count // 2 - 1, -0.1, 0.1)).reshape(shape).astype(dtype)
    )


@pytest.mark.parametrize("device_weights", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize("taps", [(301,), (13, 14), (3, 4, 5)], ids=str)
def test_cancelling_weights(place, rng, taps, method, dtype, device_weights):
    x, weights = holed(rng, SHAPES[len(taps)], dtype, 0.05), signs(rng, taps, dtype)
    keywords = {"method": method, "device_weights": device_weights, "cval": np.nan}
    result = place.run(x, weights, nan="omit", **keywords)
    counts, _ = oracle.sums(np.isfinite(x), np.sign(weights).astype(int))
    assert_array_equal(np.isnan(result), counts == 0)
    assert (np.isnan(result) & np.isfinite(x)).sum() > 20
    keywords.pop("device_weights")
    oracle.assert_matches(result, x, weights, nan="omit", **keywords)


@pytest.mark.parametrize("device_weights", [False, True])
def test_transforms_through_memory(gpu, rng, device_weights):
    x, weights = holed(rng, (40_000,), share=0.05), signs(rng, (1101,), "float32")
    gpu.check(x, weights, nan="keep", method=BidName("fft.in_passes"), device_weights=device_weights)


def test_threads_that_share_a_transform_give_the_same_bits(rng):
    x, weights = holed(rng, (300_000,), "float64", 0.05), signs(rng, (50_001,), "float64")
    one, two = (faltung.correlate(x, weights, nan="keep", cval=np.nan, workers=n) for n in (1, 2))
    assert_array_equal(one, two)
    counts = faltung.correlate(np.isfinite(x), np.sign(weights).astype(int))
    assert_array_equal(np.isnan(one), (counts == 0) | np.isnan(x))


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_a_sum_that_nearly_cancels_keeps_its_digits(place, rng, method):
    """The faintest weight leaves no room for an FFT's noise: only a sum of exactly zero counts as zero."""
    weights = np.zeros(301)
    weights[[0, 100, 150, 200, 300]] = 1, 2**-60, 0.5, -1, 2**-40
    x = np.arange(*SHAPES[1], dtype=float)  # a ramp, under which the weighted sums do not cancel
    x[rng.random(x.shape) < 0.3] = np.nan
    x[1000:3000:50] = np.nan
    expected = oracle.reference(x, weights, nan="omit", cval=np.nan).astype(float)
    present = np.pad(np.isfinite(x), 150)
    is_exact = ~present[100:-200]  # in float64, in any order
    result = place.run(x, weights, nan="omit", cval=np.nan, method=method)
    assert_allclose(result[is_exact], expected[is_exact], 1e-7)
    assert np.isnan(result[is_exact]).sum() > 50


@pytest.mark.parametrize("device_weights", [False, True])
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_a_difference_of_gaussians_fills_holes_from_its_tails(place, rng, method, device_weights):
    narrow, wide = (np.asarray(kernels.gaussian(sigma, ndim=2, radius=7)) for sigma in (0.8, 1.2))
    x, weights = holed(rng, share=0), np.float32(2 * narrow - wide)
    place.check(x, weights, nan="omit", cval=np.nan, method=method, device_weights=device_weights)


@pytest.mark.parametrize("nan", ["omit", "keep"])
@pytest.mark.parametrize(
    "method",
    ["auto", "separable", BidName("axis_by_axis"), "fft"],
    ids=lambda each: getattr(each, "name", each),
)
def test_signed_factors(place, rng, nan, method):
    factors = np.array([1, -2, 4, -1, 1]) / 8, np.array([-1, 2, -2, -1]) / 2
    place.check(holed(rng), Separable(*factors), nan=nan, method=method)
    place.check(holed(rng), np.float32(np.outer(*factors)), nan=nan, method=method, boundary="wrap")


def test_factors_on_the_device_and_narrow_outer_products(place, rng):
    factors = np.float32([-0.1, 1.3, 0.2]), np.float32([0.3, -0.07, 0.9, 0.11])
    place.check(holed(rng), Separable(*factors), nan="keep", device_weights=True)
    place.check(holed(rng), np.outer(*factors), nan="keep", method="separable")


@pytest.mark.parametrize("method", ["auto", BidName("by_phase")], ids=["auto", "by_phase"])
def test_the_zeros_of_up_count_among_the_weights_used(place, rng, method):
    result = place.check(holed(rng), SHARPEN, nan="omit", up=(2, 1), method=method)
    assert np.isnan(result).any()


def test_signed_weights_under_a_stride_and_a_pool(place, rng):
    x = holed(rng)
    whole = place.check(x, SHARPEN, nan="omit", stride=(1, 2))
    pooled = whole[:68].reshape(34, 2, 35, 2).max((1, 3))
    assert_allclose(place.run(x, SHARPEN, nan="omit", stride=(1, 2), pool=2), pooled, 1e-5, 1e-6)


@pytest.mark.parametrize("device_weights", [False, True])
def test_a_bank_keeps_nan_through_the_later_steps(place, rng, device_weights):
    x = holed(rng, (2, *SHAPES[2]))
    steps = {"scale": noise(rng, (3, 1, 1, 1)), "bias": 0.5, "activation": "relu"}
    place.check(x, BANK, axes=(1, 2), nan="keep", device_weights=device_weights, **steps)
    place.check(x, BANK[:2, 0], axes=(1, 2), nan="keep", device_weights=device_weights, scale=2)


@pytest.mark.parametrize("op", ["correlate", "convolve"])
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_keeping_under_every_boundary(place, rng, op, boundary):
    place.check(holed(rng), abs(SHARPEN), op=op, nan="keep", boundary=boundary, dilation=(2, 3))


VIEWS = {
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "offset": lambda x: x.ravel()[1 : 1 + x[1:].size].reshape(x[1:].shape),
    "many axes": lambda x: x[:9, :33, :66].reshape(3, 3, 3, 11, 2, 33)[:, :2, :2, :, :, 1:],
}


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize("view", VIEWS)
def test_keeping_in_any_layout(place, rng, view, method):
    x = VIEWS[view](holed(rng, SHAPES[3])[::-1].copy())
    place.check(x, abs(SHARPEN), axes=(-1, 0), nan="keep", method=method)


@pytest.mark.parametrize("weights", [SHARPEN, abs(SHARPEN)], ids=["signed", "positive"])
@pytest.mark.parametrize(
    ("own", "dtype"),
    [("f2", None), ("f2", "f4"), ("f4", "f8"), ("f8", "f4"), ("f8", None), ("f4", "c8"), (">f4", None)],
)
def test_keeping_in_any_type(place, rng, own, dtype, weights):
    x = holed(rng, dtype=own)
    result = place.run(x, weights, nan="keep", dtype=dtype)
    oracle.assert_matches(result.real, x, weights, nan="keep")


def test_integers_have_no_nan_to_keep(place, rng):
    place.check(noise(rng, SHAPES[2], "uint8"), SHARPEN, nan="keep", cval=np.nan)


def test_complex_data_keeps_nan_of_either_part(place, rng):
    real, imaginary = holed(rng), holed(rng)
    x = real.astype("complex64")
    x.imag = imaginary
    result = place.run(x, SHARPEN, nan="keep")
    for part in (np.real, np.imag):
        oracle.assert_matches(part(result), part(x) + 0 * (real + imaginary), SHARPEN, nan="keep")


def test_an_out_of_other_steps(place, rng):
    x, out = holed(rng), place.put(np.zeros((139, 2 * 69), "float32"))
    faltung.correlate(place.put(x), abs(SHARPEN), nan="keep", out=out[:, ::2].T)
    oracle.assert_matches(place.get(out)[:, ::2].T, x, abs(SHARPEN), nan="keep")
    assert not place.get(out)[:, 1::2].any()


def test_weights_on_the_device_may_change_sign_and_are_never_read_by_the_host(gpu, rng, monkeypatch):
    x, weights = holed(rng), gpu.put(abs(SHARPEN))
    there, adapter = gpu.put(x), type(faltung._arrays.adapter_of(weights))
    for own in (abs(SHARPEN), SHARPEN):
        weights[...] = gpu.put(own)
        with monkeypatch.context() as patch:
            patch.setattr(adapter, "to_host", None)
            patch.setattr(adapter, "from_host", None)
            result = faltung.correlate(there, weights, nan="keep", scale=2)
        oracle.assert_matches(gpu.get(result), x, own, nan="keep", scale=2)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_masked_samples_stay_masked(rng, dtype):
    x = np.ma.MaskedArray(noise(rng, SHAPES[2], dtype), np.isnan(holed(rng)))
    result = faltung.correlate(x, SHARPEN, nan="keep")
    oracle.assert_matches(result.filled(np.nan), x.astype(float).filled(np.nan), SHARPEN, nan="keep")
    assert_array_equal(result.mask, np.isnan(result.data))


@pytest.mark.parametrize("op", ["correlate", "convolve"])
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_each_chunk_of_a_dask_array_keeps_its_own(rng, op, boundary):
    da = pytest.importorskip("dask.array")
    x, keywords = holed(rng), {"nan": "keep", "boundary": boundary, "dilation": (1, 3)}
    for weights in (SHARPEN, abs(SHARPEN)):
        result = getattr(faltung, op)(da.from_array(x, (24, 50)), weights, **keywords)
        oracle.assert_matches(result.compute(), x, weights, op=op, **keywords)


@pytest.mark.parametrize("library", ["dask.array", "jax.numpy"])
@pytest.mark.parametrize("function", [faltung.correlate, faltung.plan])
def test_a_call_that_runs_later_refuses_weights_that_cancel_at_once(library, function):
    xp = pytest.importorskip(library)
    on_host = {"device": pytest.importorskip("jax").devices("cpu")[0]} if library == "jax.numpy" else {}
    for weights in [1, -1], xp.asarray([1.0, -1.0], **on_host):
        with pytest.raises(ValueError, match="sums to 0"):
            function(xp.ones(9), weights, nan="keep")


def test_boxes_on_their_way_through_a_gpu(gpu, rng, monkeypatch):
    from faltung._routes import pipeline

    monkeypatch.setattr(pipeline, "BOX_BYTES", 20_000)
    for weights in (SHARPEN, abs(SHARPEN)):
        places.cpu().check(holed(rng), weights, nan="keep", boundary="wrap", device="cuda")


def test_a_fused_function_and_a_pickled_plan(place, rng):
    x = holed(rng)
    fused = faltung.fuse(lambda x: -faltung.correlate(2 * x, SHARPEN, nan="keep"))
    plan = pickle.loads(pickle.dumps(faltung.plan(place.put(x), SHARPEN, nan="keep", scale=-2)))
    for call in (fused, plan):
        oracle.assert_matches(place.get(call(place.put(x))), x, SHARPEN, nan="keep", scale=-2)


@pytest.mark.parametrize("nan", ["omit", "keep"])
@pytest.mark.parametrize(("theirs", "ours"), [("fill", "constant"), ("extend", "nearest"), ("wrap", "wrap")])
@pytest.mark.filterwarnings("ignore:nan_treatment")
def test_astropy_agrees(place, rng, nan, theirs, ours):
    convolution = pytest.importorskip("astropy.convolution")
    x = holed(rng, dtype="float64")
    weights = 3 * convolution.Gaussian2DKernel(1, x_size=9).array - convolution.Tophat2DKernel(4).array
    expected = convolution.convolve(x, weights, theirs, normalize_kernel=False, preserve_nan=nan == "keep")
    assert_allclose(place.run(x, weights, op="convolve", nan=nan, boundary=ours), expected, 1e-9, 1e-12)
