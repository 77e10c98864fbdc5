"""The guard settles real data by transforms and lists: these calls have no direct kernel to fall back on."""

from functools import partial

import numpy as np
import oracle
import pytest
from gpu import real_data
from gpu.real_data import FEW_NAN, HOT, LINE, PLANE, VOLUME, data, flat, infinities, notched, plateaus, spikes
from gpu.watch import counting_marks, watching
from native.clauses import Expected

from faltung._bench import kinds
from faltung._core.planner import BidName

IN_ONE_KERNEL = {
    "offset": (PLANE, [kinds.offset], kinds.zero_sum),
    "stars": (PLANE, [kinds.sparse], kinds.skirt),
    "stars on a quiet sky": (PLANE, [HOT], kinds.skirt),
    "hot pixels": (PLANE, [HOT], flat),
    "holes": (PLANE, [kinds.holed], flat),
    "few NaN": (PLANE, [FEW_NAN], notched),
    "NaN region": (PLANE, [partial(kinds.filled, value=np.nan)], notched),
    "blobs": (PLANE, [kinds.mask], notched),
    "fill value": (PLANE, [kinds.filled], flat),
    "all at once": (PLANE, [kinds.blobs, HOT, kinds.filled, FEW_NAN], flat),
    "tone": (LINE, [kinds.tonal], kinds.low_pass),
    "plateaus": (LINE, [plateaus], flat),
}


@pytest.mark.parametrize("name", IN_ONE_KERNEL)
def test_a_tile_is_settled_level_by_level(gpu, name):
    shape, changes, weights = IN_ONE_KERNEL[name]
    taps = (15, 14) if shape == PLANE else (300,)
    with watching(fallback=False):
        gpu.check(data(shape, *changes), weights(taps), method=BidName("fft.one_kernel.float32"))


@pytest.mark.parametrize("name", ["offset", "stars", "holes", "all at once"])
def test_probed_tiles_skip_their_first_transform(gpu, name):
    shape, changes, weights = IN_ONE_KERNEL[name]
    with watching(fallback=False, probed=True) as kernels:
        gpu.check(data(shape, *changes), weights((15, 14)), method=BidName("fft.one_kernel.float32.64x128"))
    assert "fft_probe" in {kernel.name for kernel in kernels}


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize(
    "changes", [[kinds.mask], [kinds.sparse], [HOT, kinds.filled]], ids=["blobs", "stars", "hot"]
)
def test_other_dtypes(gpu, dtype, changes):
    x = data(PLANE, *changes, dtype="float64")
    weights = flat((13, 13)) * (1 - 2j if dtype == "complex64" else 1)
    with watching(fallback=False):
        gpu.check(
            (x + 1j * x[::-1] if dtype == "complex64" else x).astype(dtype),
            weights,
            method=BidName("fft.one_kernel"),
        )


@pytest.mark.parametrize("changes", [[], [kinds.blobs], [HOT]], ids=["noise", "blobs", "hot"])
def test_omitted_holes(gpu, changes):
    with watching(fallback=False):
        gpu.check(
            data(PLANE, *changes, kinds.holed), flat((13, 13)), nan="omit", method=BidName("fft.one_kernel")
        )


@pytest.mark.parametrize("keywords", [{"mode": "valid"}, {"stride": 4}], ids=str)
def test_a_stop_band_needs_no_fallback_where_results_are_cropped(gpu, keywords):
    with watching(fallback=False):
        gpu.check(
            data(LINE, kinds.tonal), kinds.low_pass((1001,)), method=BidName("fft.one_kernel"), **keywords
        )


BEADS = partial(kinds.sparse, share=1e-4)
THROUGH_MEMORY = {
    "beads": ([BEADS], kinds.skirt),
    "beads and NaN": ([BEADS, FEW_NAN], notched),
    "too many beads to skip the transform": ([partial(kinds.sparse, share=0.03)], kinds.skirt),
    "offset": ([kinds.offset], kinds.zero_sum),
    "few NaN": ([FEW_NAN], notched),
    "holes": ([kinds.holed], flat),
    "NaN region": ([partial(kinds.filled, value=np.nan)], flat),
    "infinities": ([infinities], notched),
    "hot pixels": ([HOT], kinds.skirt),
    "silence": ([partial(kinds.filled, value=0)], flat),
    "blobs": ([kinds.mask], notched),
    "fill value": ([kinds.filled], flat),
    "fill value and infinities": ([kinds.filled, infinities], notched),
    "all at once": ([kinds.blobs, HOT, partial(kinds.filled, value=-1e8), FEW_NAN], flat),
}


@pytest.mark.parametrize(
    ("variant", "shape", "taps"),
    [("by_planes", VOLUME, (7, 8, 9)), ("in_passes", VOLUME, (7, 8, 9)), ("in_passes", LINE, (700,))],
)
@pytest.mark.parametrize("name", THROUGH_MEMORY)
def test_large_transforms_are_finished_by_their_census(gpu, name, variant, shape, taps):
    changes, weights = THROUGH_MEMORY[name]
    with watching(fallback=False):
        gpu.check(data(shape, *changes), weights(taps), method=BidName(f"fft.{variant}.float32"))


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        ("float64", {"mode": "full", "boundary": "wrap"}),
        ("complex64", {"boundary": "constant", "cval": 0}),
        ("float32", {"stride": (2, 3), "bias": 1.5, "activation": "relu"}),
    ],
)
@pytest.mark.parametrize(
    "changes", [[BEADS], [spikes, FEW_NAN, partial(kinds.filled, value=0)]], ids=["few", "all"]
)
def test_the_census_of_other_problems(gpu, dtype, keywords, changes):
    x = np.stack([data(PLANE, *changes), data(PLANE)[::-1], data(PLANE, *changes)[::-1, ::-1]])
    with watching(fallback=False):
        gpu.check(x.astype(dtype), flat((20, 35)), method=BidName("fft.in_passes"), axes=(1, 2), **keywords)


@pytest.mark.parametrize("variant", ["one_kernel", "in_passes"])
@pytest.mark.parametrize("signed", [False, True])
def test_the_exception_lets_a_fade_keep_the_rounding_of_its_peak(gpu, variant, signed):
    x, weights = data(LINE, partial(kinds.fading, decades=30)), kinds.reverb((500,))
    x, weights = (x, weights) if signed else (np.abs(x), np.abs(weights))
    with watching(fallback=False):
        result = real_data.with_fade_exception(gpu, x, weights, variant)
    error = result - oracle.reference(x, weights, op="convolve", mode="full")
    assert np.abs(error).max() <= 2e-6 * np.abs(weights).sum() * np.abs(x).max()
    assert signed or result.min() >= 0


@pytest.mark.parametrize("variant", ["one_kernel", "in_passes"])
@pytest.mark.parametrize("loud", [slice(9000, 9001), slice(9000, 12_000), slice(0, 20_000)], ids=str)
@pytest.mark.parametrize("size", [5e3, 1e5, 1e12, 1e30])
def test_the_exception_keeps_a_louder_group_in_its_windows(gpu, variant, loud, size):
    x, weights = data(LINE), kinds.reverb((500,))
    x[loud] = size
    with watching(fallback=False):
        result = real_data.with_fade_exception(gpu, x, weights, variant)
    error = np.abs(result - oracle.reference(x, weights, op="convolve", mode="full"))
    tops = np.ones(len(error))
    tops[loud.start : loud.stop + len(weights) - 1] = size
    assert (error <= 2e-6 * np.abs(weights).sum() * tops).all()


@pytest.mark.parametrize("size", [1e-20, 1e-42, 1e30])
def test_a_large_transform_scales_samples_of_any_size(gpu, size):
    x, weights = data(LINE) * np.float32(size), kinds.reverb((500,))
    with watching(fallback=False):
        result = real_data.with_fade_exception(gpu, x, weights, "in_passes")
    error = result - oracle.reference(x, weights, op="convolve", mode="full")
    assert np.abs(error).max() <= np.abs(weights).sum() * (2e-6 * size + 2e-45)


@pytest.mark.parametrize(
    ("size", "first_plane", "gain"), [(1, 1e300, 1), (1e-30, 1e300, 1), (1e-200, 0, 1e-15)], ids=str
)
def test_each_plane_has_its_own_scale(gpu, size, first_plane, gain):
    x, weights = size * np.abs(data((12, 50, 50), dtype="float64")), gain * flat((3, 9, 9))
    x[..., 25:], x[0] = 0, first_plane
    result = gpu.run(x, weights, method=BidName("fft.by_planes.float64"))
    Expected(x, weights).assert_keeps_every_tail(result)


@pytest.mark.parametrize("probed", [False, True])
@pytest.mark.parametrize("tile", ["64x64", "64x128"])
def test_noise_leaves_nothing_to_the_direct_kernel(gpu, tile, probed):
    with counting_marks(probed) as shares:
        gpu.check(data(PLANE), flat((15, 14)), method=BidName(f"fft.one_kernel.float32.{tile}"))
    assert shares == [0]


@pytest.mark.parametrize("variant", ["one_kernel", "by_planes", "in_passes"])
@pytest.mark.parametrize("changes", [[], [FEW_NAN, infinities]], ids=["noise", "not finite"])
def test_weights_of_zero_leave_nothing_to_the_direct_kernel(gpu, variant, changes):
    x, method = data(VOLUME, *changes), BidName(f"fft.{variant}.float32")
    with counting_marks() as shares:
        result = gpu.run(x, np.zeros((7, 8, 9)), method=method)
    assert shares == [0] and not result.any()


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_reaches_all_of_its_own_results(gpu, odd):
    x, weights = data((2, 9000)), flat((2, 3001)).astype("float32")
    weights[1, 2900] = odd
    gpu.check(x, weights, axes=1, method=BidName("fft.in_passes"), device_weights=True)


@pytest.mark.parametrize("variant", ["by_planes", "in_passes"])
def test_small_integers_leave_nothing_to_the_direct_kernel(gpu, rng, variant):
    x, weights = rng.integers(-99, 99, (12, 50, 50), np.int32), rng.integers(-9, 9, (3, 9, 9), np.int32)
    with counting_marks() as shares:
        gpu.check(x, weights, method=BidName(f"fft.{variant}"))
    assert shares == [0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shape", "taps"), [(PLANE, (9, 9)), (LINE, (60,))])
def test_ghosts_of_spikes_of_many_sizes_stay_under_one_percent(gpu, shape, taps, seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.lognormal(0, 3 + seed, shape).astype(np.float32), (0.1 + rng.random(taps)) ** 3
    gpu.check(x, weights, method=BidName("fft.one_kernel.float32"))


@pytest.mark.parametrize(
    ("tile", "length"), [("one_kernel.float32.16384", 32_000), ("in_passes.float32.32768", 64_000)]
)
@pytest.mark.parametrize("taps", ["echoes", "flat"])
def test_a_loud_plateau_leaves_a_quiet_background_within_one_percent(gpu, tile, length, taps):
    weights = flat((300,)) * (np.isin(np.arange(300), [39, 51, 202]) | (taps == "flat"))
    for background in 2 ** np.arange(-15, -12.5, 0.4):
        x = np.float32((np.arange(length) < 0.06 * length) + background)
        result = gpu.run(x, weights, mode="valid", method=BidName(f"fft.{tile}"))
        np.testing.assert_allclose(result, np.correlate(x.astype(float), weights), rtol=0.01)


@pytest.mark.parametrize("variant", ["one_kernel", "by_planes", "in_passes"])
@pytest.mark.parametrize(("size", "gain"), [(1, 1e30), (1, 1e-20), (1e-12, 1e25), (1e20, 1e-25)])
def test_weights_of_any_size_leave_nothing_to_the_direct_kernel(gpu, variant, size, gain):
    x, weights = data(VOLUME) * np.float32(size), (gain * flat((7, 8, 9))).astype("float32")
    with counting_marks() as shares:
        result = gpu.run(x, weights, method=BidName(f"fft.{variant}.float32"))
    Expected(x, weights).assert_keeps_every_tail(result)
    assert shares == [0]


@pytest.mark.parametrize("sizes", [(1, 1e30), (1e-8, 1, 1e8)], ids=str)
def test_each_round_takes_a_level_where_windows_overhang_x(gpu, sizes):
    x, weights = data((9000,)) * np.repeat(np.float32(sizes), 9000 // len(sizes)), flat((9000,))
    with counting_marks() as shares:
        result = gpu.run(x, weights, mode="full", method=BidName("fft.in_passes.float32"))
    Expected(x, weights.astype("float32"), "full").assert_keeps_every_tail(result)
    assert shares == [0]


@pytest.mark.parametrize("taps", [(1, 4), (4, 1)])
def test_a_stride_may_stop_short_along_an_axis_of_one_tap(gpu, taps):
    gpu.check(data((8, 8)), flat(taps), stride=3, method="fft")


@pytest.mark.parametrize("change", [kinds.mask, kinds.filled], ids=["blobs", "fill value"])
@pytest.mark.parametrize(("shape", "taps"), [((420, 500), (91, 91)), ((30, 44, 60), (19, 19, 19))])
def test_the_corners_of_a_round_kernel_leave_nothing_to_the_direct_kernel(gpu, change, shape, taps):
    x, weights = data(shape, change), kinds.disc(taps).astype("float32")
    with counting_marks() as shares:
        result = gpu.run(x, weights, method=BidName("fft.in_passes.float32"))
    Expected(x, weights).assert_keeps_every_tail(result)
    assert shares == [0]


@pytest.mark.parametrize(("shape", "taps"), [((400, 430), (181, 181)), ((90_000,), (40_001,))])
def test_a_hole_beside_a_peaked_kernel_leaves_nothing_to_the_direct_kernel(gpu, shape, taps):
    x, weights = data(shape), kinds.skirt(taps).astype("float32")
    x.flat[0] = np.nan
    with counting_marks() as shares:
        result = gpu.run(x, weights, mode="valid", method=BidName("fft.in_passes.float32"))
    Expected(x, weights, "valid").assert_keeps_every_tail(result)
    assert shares == [0]


@pytest.mark.parametrize("change", [kinds.mask, kinds.blobs])
@pytest.mark.parametrize(
    ("variant", "shape", "taps"),
    [
        ("one_kernel", (300, 420), (13, 15)),
        ("one_kernel", (300, 420), (27, 25)),
        ("in_passes", (420, 500), (45, 70)),
        ("by_planes", (14, 150, 200), (5, 35, 33)),
    ],
)
def test_the_rim_of_a_blob_keeps_its_digits_under_faint_weights(gpu, change, variant, shape, taps):
    x, weights = data(shape, change), kinds.skirt(taps, 6).astype("float32")
    with counting_marks() as shares:
        result = gpu.run(x, weights, method=BidName(f"fft.{variant}.float32"))
    Expected(x, weights).assert_keeps_every_tail(result)
    assert shares[0] > 0


@pytest.mark.parametrize("zeros", [0, 0.5, 0.97])
@pytest.mark.parametrize(
    ("shape", "taps"), [((150, 260), (43, 37)), ((30, 2500), (11, 1100)), ((20, 45, 70), (6, 19, 10))]
)
def test_every_row_of_a_patch_finds_its_own_holes_and_silences(gpu, rng, zeros, shape, taps):
    x, weights = data(shape, kinds.mask), (flat(taps) * (rng.random(taps) >= zeros)).astype("float32")
    x.flat[rng.integers(x.size, size=4)] = np.nan
    with watching(fallback=False):
        result = gpu.run(x, weights, mode="full", method=BidName("fft.in_passes.float32"))
    Expected(x, weights, "full").assert_keeps_every_tail(result)
