"""The CPU's FFT where the native tests' arrays are too small to take it: across tiles, and under kernels so
long that the guard's rounds cost less than direct sums."""

import numpy as np
import oracle
import pytest
from native.clauses import Expected
from native.samples import BOUNDARIES, assert_same_bits, noise, sprinkled

import faltung
from faltung._cpu.fft import fallback, kernels, program, tiling


def run(x, weights, **keywords):
    # A plan is prepared afresh, and so sees what a fixture has changed.
    return faltung.plan(x, weights, method="fft", **keywords)(x)


def check(x, weights, **keywords):
    result = run(x, weights, **keywords)
    oracle.assert_matches(result, x, weights, **keywords)
    return result


@pytest.fixture
def small_tiles(monkeypatch, forget):
    monkeypatch.setattr(tiling, "_SMALL_TILE_BYTES", 0)
    monkeypatch.setattr(tiling, "_AMPLE_BYTES", 0)
    monkeypatch.setattr(tiling, "_MOST_SPARE", 0)


def price_a_round(monkeypatch, seconds):
    monkeypatch.setattr(tiling.Tiling, "round_seconds", lambda self, precision: seconds)


@pytest.fixture
def rounds(monkeypatch, forget):
    """As if the kernel were a hundred times as long."""
    monkeypatch.setattr(fallback, "_MOST_SECONDS", 0)
    price_a_round(monkeypatch, 1e-7)


@pytest.fixture(params=["directly", "by lists", "by rounds", "in slices"])
def fallbacks(monkeypatch, in_slices, request):
    """Each way that a tile with many suspects may go."""
    if request.param != "directly":
        monkeypatch.setattr(fallback, "_MOST_SECONDS", 0)
    price_a_round(monkeypatch, 1e-9 if request.param in ("by rounds", "in slices") else 1e-5)
    if request.param == "in slices":
        in_slices(5)
        monkeypatch.setattr(tiling.Tiling, "keeps_spectra", False)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    ("shape", "taps", "keywords"),
    [
        ((5003,), (18,), {"pad": (700, 3)}),
        ((5003,), (9,), {"stride": 3, "dilation": 2, "pool": 5}),
        ((2003, 3), (9,), {"axes": 0, "mode": "full"}),
        ((61, 157), (4, 7), {"stride": (2, 1), "pool": (2, 3), "pool_op": "mean"}),
        ((31, 257), (1, 7), {"pad": 4, "stride": (2, 1), "pool": (3, 1)}),
        ((23, 37, 41), (2, 3, 4), {"dilation": (3, 1, 1)}),
        ((7, 1500), (7, 9), {"axes": 1, "scale": np.arange(7.0)[:, None], "bias": -np.arange(7.0)[:, None]}),
        ((40, 1, 70), (5, 6, 9), {"axes": (0, 2), "pad": 3}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_tiles_join_up(small_tiles, fallbacks, rng, shape, taps, keywords, boundary):
    x = sprinkled(rng, noise(rng, shape), [np.nan, 1e9], 2)
    check(x, noise(rng, taps), boundary=boundary, cval=2, **keywords)


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype"),
    [("complex64", "float32"), ("float32", "complex64"), ("complex128", "complex128"), ("int64", "int64")],
)
def test_types_across_tiles(small_tiles, fallbacks, rng, x_dtype, weight_dtype):
    x = noise(rng, (2, 45, 90), x_dtype)
    x[:, 10:30, 20:70] = 0
    check(x, noise(rng, (2, 3, 4), weight_dtype), axes=(1, 2))


@pytest.mark.parametrize(
    ("channels", "dtype", "keywords"),
    [
        (2, "int64", {}),
        (3, "float32", {"nan": "omit"}),
        (3, "float32", {"pool": (2, 1)}),
        (4, "complex64", {}),
    ],
)
def test_interleaved_channels_go_together(small_tiles, fallbacks, rng, channels, dtype, keywords):
    x, weights = noise(rng, (45, 90, channels), dtype), rng.integers(1, 9, (3, 4))
    x[10:30, 20:70, 1] = 0 if dtype == "int64" else np.nan
    check(x, weights, axes=(0, 1), boundary="mirror", **keywords)
    check(x[..., ::-1], weights, axes=(0, 1), stride=2, **keywords)


def test_the_same_bits_from_any_number_of_threads(small_tiles, fallbacks, rng):
    x, weights = sprinkled(rng, noise(rng, (150, 170)), [np.nan, 1e9], 6), noise(rng, (5, 6))
    assert_same_bits(run(x, weights, workers=1), run(x, weights, workers=4))


@pytest.mark.parametrize(
    ("spoiler", "nan"), [(np.nan, "propagate"), (np.nan, "omit"), (-np.inf, "propagate")]
)
def test_an_outlier_that_a_nan_in_its_tile_hides_by_pooling(fallbacks, spoiler, nan):
    x = np.full(3000, 1.3)
    x[1050], x[1100:1141] = 3e6, spoiler
    check(x, np.ones(40), mode="valid", pool=250, nan=nan)


def test_loud_imaginary_parts_that_a_nan_in_the_real_part_hides(rounds, rng):
    x = noise(rng, 3000, "complex64")
    x.imag[1000:1300] *= 200
    x.real[1000:1300] = np.nan
    check(x, np.ones(40, np.float32))


@pytest.mark.parametrize("cval", [0, 3, np.nan])
@pytest.mark.parametrize("mode", ["same", "full"])
def test_two_inputs_of_equal_size_share_their_padding(rng, mode, cval):
    x, weights = noise(rng, (2, 24, 30), "float64")
    check(x, weights, mode=mode, cval=cval)


@pytest.mark.parametrize("pool", [2**17, 2**17 - 1])
def test_a_pool_larger_than_a_tile_holds(rng, pool):
    check(noise(rng, 2**18 + 9), noise(rng, 3), pool=pool)


def test_the_gaps_of_a_long_stride_are_not_loaded():
    result = run(np.float32([1, 2]), np.float32([1, 10]), pad=2**45, stride=2**44)
    assert result.tolist() == [0, 0, 21, 0, 0]


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_weights_with_no_useful_spectrum(rng, value):
    check(noise(rng, 500), np.float32([0, value, 0]))


def half_silent(rng, x):
    return x * (np.arange(len(x)) // 3000 % 2).astype(x.dtype)


# Data that leaves thousands of sums in a row suspect, or not finite.
LONG_RUNS = {
    "silence": half_silent,
    "nan": lambda rng, x: sprinkled(rng, x, [np.nan], 2),
    "infinities": lambda rng, x: np.concatenate(
        [x[:5000], sprinkled(rng, x[5000:5900], [np.inf, -np.inf], 2), x[5900:]]
    ),
    "outliers": lambda rng, x: sprinkled(rng, x, [1e30, 1e15], 2),
    "silence and an outlier": lambda rng, x: sprinkled(rng, half_silent(rng, x), [1e20], 1),
    "a quiet passage": lambda rng, x: x + half_silent(rng, x) * 1e5,
    "a fill value": lambda rng, x: np.where(np.arange(len(x)) // 1700 == 2, np.float32(1e30), x),
    "a fade": lambda rng, x: x * np.logspace(0, -30, len(x), dtype=np.float32),
    "cancelling": lambda rng, x: np.full_like(x, 0.7),
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("cause", LONG_RUNS)
def test_a_long_kernel_goes_by_rounds(rounds, rng, cause, dtype):
    half = noise(rng, 200, dtype)
    check(LONG_RUNS[cause](rng, noise(rng, 12_000, dtype)), np.concatenate([half, -half]), mode="valid")


@pytest.mark.parametrize("most_shifts", [0, 1024], ids=["by a transform", "by shifts"])
@pytest.mark.parametrize(
    ("shape", "taps", "keywords"),
    [
        ((4000,), (150,), {"dilation": 2}),
        ((90, 130), (9, 13), {"stride": (2, 3)}),
        ((3, 20, 30, 41), (3, 3, 4, 7), {"axes": (1, 2, 3), "dilation": (2, 1, 3)}),
    ],
    ids=str,
)
def test_marks_are_dilated_by_a_ragged_support(monkeypatch, rounds, rng, shape, taps, keywords, most_shifts):
    monkeypatch.setattr(kernels, "_MOST_SHIFTS", most_shifts)
    x = noise(rng, shape)
    x[..., shape[-1] // 3 :] = 0
    check(
        sprinkled(rng, x, [np.nan, np.inf, -np.inf], 12),
        noise(rng, taps) * (rng.random(taps) < 0.8),
        **keywords,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("keywords", [{}, {"stride": 2, "mode": "full"}], ids=str)
def test_crowded_windows_under_a_deep_skirt_are_summed_in_blocks(rounds, rng, dtype, keywords):
    x = noise(rng, (70, 90), dtype)
    x[25:, 30:] *= 1e-30
    check(x, noise(rng, (13, 19), dtype) * np.logspace(0, -25, 19, dtype="float32"), **keywords)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_a_list_keeps_the_skirt_of_a_gaussian(monkeypatch, forget, rng, dtype):
    monkeypatch.setattr(fallback, "_MOST_SECONDS", 0)
    x = sprinkled(rng, np.zeros((150, 170), dtype), noise(rng, 30, dtype), 30)
    weights = noise(rng, (21, 19), dtype) * np.exp(
        -np.add.outer(np.arange(21), np.arange(19)), dtype="float32"
    )
    error = abs(run(x, weights) - oracle.reference(x, weights))
    assert (error <= 4 * np.finfo(dtype).eps * oracle.magnitude(x, weights)).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("step", [1, -1], ids=["falling", "rising"])
def test_sums_in_a_steep_fade_leave_out_only_what_rounding_would(monkeypatch, forget, rng, dtype, step):
    """The faint end of the weights makes up for the samples' fall, so the loudest samples do not suffice."""
    monkeypatch.setattr(fallback, "_MOST_SECONDS", 0)
    real = np.finfo(dtype)
    fall = np.logspace(0, -3 * real.precision, 1500, dtype=real.dtype)
    x, weights = np.pad(noise(rng, 1500, dtype) * fall, (0, 2000)), noise(rng, 2500, dtype)
    weights[:600] *= fall[:600][::-1]
    x, weights = x[::step], weights[::step]
    Expected(x, weights, "full").assert_keeps_every_tail(run(x, weights, mode="full"))


@pytest.mark.parametrize("seconds", [1e-5, 3e-5])
def test_listed_samples_are_not_summed_again(monkeypatch, forget, rng, seconds):
    """Too many for a list at first, the loudest of a steep fade are listed once a round has seen them."""
    monkeypatch.setattr(fallback, "_MOST_SECONDS", 0)
    price_a_round(monkeypatch, seconds)
    x = noise(rng, (12, 11, 15), "float64") * np.logspace(0, -60, 15)
    weights = noise(rng, (4, 4, 3), "float64") * 1e-9
    weights[2, 0, 0] = 1
    Expected(x, weights, "full").assert_keeps_every_tail(run(x, weights, mode="full"))


def test_the_tables_that_a_first_call_makes_change_no_bits(rng):
    x, weights = sprinkled(rng, noise(rng, (3, 300, 410)), [np.nan, 1e30], 9), noise(rng, (3, 3, 4))
    planned = faltung.plan(x, weights, axes=(1, 2), method="fft")
    first = planned(x)
    oracle.assert_matches(first, x, weights, axes=(1, 2))
    assert_same_bits(first, planned(x))


@pytest.fixture
def asked(monkeypatch, forget):
    """What the compiled code asks of Python. No tile may be summed directly, or redone."""
    heard, job, table = set(), program._Run.job, kernels.Kernels.table

    def lenient_job(run, stage, numbers, is_strict):
        assert not is_strict, "a tile was redone strictly"
        return job(run, stage, numbers, is_strict)

    def listening(self, name, *workers):
        heard.update({name} - {self._layout.variant.precision, "runs"})
        return table(self, name, *workers)

    monkeypatch.setattr(program._Run, "job", lenient_job)
    monkeypatch.setattr(kernels.Kernels, "table", listening)
    monkeypatch.setattr(fallback.DirectFallback, "prepare", lambda *_: pytest.fail("a tile was rejected"))
    return heard


@pytest.fixture
def no_guard(asked):
    yield
    assert not asked


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype", "keywords"),
    [
        ("float32", "float32", {}),
        ("float32", "float32", {"stride": (3, 2), "boundary": "reflect"}),
        ("float64", "float64", {"pool": 2, "scale": 3}),
        ("complex64", "float32", {}),
        ("float32", "complex64", {"stride": 2}),
        ("int16", "int16", {}),
    ],
)
def test_ordinary_data_stays_in_the_fast_path(no_guard, rng, x_dtype, weight_dtype, keywords):
    check(noise(rng, (300, 410), x_dtype), noise(rng, (11, 12), weight_dtype), **keywords)


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_data_in_any_ordinary_unit_stays_in_the_fast_path(no_guard, rng, size):
    check(noise(rng, 40_000) * np.float32(size), noise(rng, 300) * np.float32(1e-9))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_zero_sum_kernel_on_an_offset_needs_only_witnesses(asked, rng, dtype):
    weights = noise(rng, (16, 16), dtype)
    check(noise(rng, (300, 410)) + 1000, weights - weights.mean(), mode="valid")
    assert asked == {"guard", "witnesses"}


def test_scattered_holes_stay_in_the_fast_path(no_guard, rng):
    check(sprinkled(rng, noise(rng, (300, 410)), [np.nan], 5000), rng.random((11, 12)), nan="omit")
