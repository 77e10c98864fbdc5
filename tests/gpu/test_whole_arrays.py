"""Transforms that hold a whole array, whose windows wrap round, on data that takes the guard off its path."""

import zlib
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from gpu.real_data import data, infinities, spikes
from gpu.watch import counting_marks, watching
from native.clauses import Expected

from faltung._bench import kinds
from faltung._call.options import Options
from faltung._core.planner import BidName
from faltung._front import entry
from faltung._gpu.fft import census, digits


class Whole(NamedTuple):
    tile: str
    shape: tuple
    taps: tuple
    mode: str
    dtype: str = "float32"

    @property
    def method(self):
        return BidName(f"fft.in_passes.{np.finfo(self.dtype).dtype}.{self.tile}")


LINE = Whole("20480.hermitian", (17_400,), (3001,), "full")
PLANE = Whole("96x384.hermitian", (75, 370), (37, 21), "same")
WIDE_PLANE = Whole("160x128.hermitian", (100, 96), (60, 30), "full", "float64")
COMPLEX_LINE = Whole("20480", (19_400,), (2100,), "same", "complex64")
DATA = {
    "noise": [],
    "beads": [partial(kinds.sparse, share=2e-4)],
    "stars": [partial(kinds.sparse, share=5e-3)],
    "blobs": [kinds.mask],
    "speech": [kinds.speech],
    "holes": [kinds.holed],
    "fill value": [kinds.filled],
    "all at once": [kinds.blobs, spikes, partial(kinds.holed, share=5e-5)],
    "infinities": [infinities],
}
WEIGHTS = kinds.reverb, kinds.disc, kinds.skirt


def arrays(whole, name):
    x = data(whole.shape, *DATA[name], dtype=np.finfo(whole.dtype).dtype)
    weights = WEIGHTS[zlib.crc32(f"{whole}{name}".encode()) % len(WEIGHTS)](whole.taps)
    if whole.dtype == "complex64":
        x, weights = np.stack([x, x[::-1]], -1).view(whole.dtype)[..., 0], weights * (1 - 2j)
    return x, weights.astype(whole.dtype)


def with_fade_exception(gpu, x, weights, whole):
    options = Options("correlate", mode=whole.mode, method=whole.method, fade_exception=True)
    return gpu.get(entry.run(gpu.put(x), None, options, gpu.put(weights)))


@pytest.mark.parametrize("whole", [LINE, PLANE, WIDE_PLANE, COMPLEX_LINE], ids=lambda whole: whole.tile)
@pytest.mark.parametrize("name", DATA)
def test_every_tail_is_kept(gpu, whole, name):
    x, weights = arrays(whole, name)
    with watching(fallback=False):
        result = gpu.run(x, weights, mode=whole.mode, method=whole.method, device_weights=True)
    Expected(x, weights, whole.mode).assert_keeps_every_tail(result)


@pytest.mark.parametrize(
    "changes",
    [[kinds.burst], [partial(kinds.fading, decades=44), kinds.filled], [kinds.speech, spikes], [kinds.bell]],
    ids=["burst", "fade and fill", "speech and spikes", "bell"],
)
def test_a_fade_is_excused_by_its_group(gpu, changes):
    x, weights = data(LINE.shape, *changes), kinds.disc(LINE.taps).astype("float32")
    with watching(fallback=False):
        result = with_fade_exception(gpu, x, weights, LINE)
    Expected(x, weights, "full").assert_fade_exception(result, is_full=True)


@pytest.mark.parametrize("has_outlier", [False, True])
def test_the_flank_of_a_narrow_bell_is_no_outlier(gpu, monkeypatch, has_outlier):
    monkeypatch.setattr(census, "_MOST_PRODUCTS", 0)  # so any sample that is excluded leaves marks
    x, weights = kinds.skirt(PLANE.shape, 24).astype("float32"), kinds.disc(PLANE.taps).astype("float32")
    x[37, 135] += 1e6 * has_outlier
    with counting_marks() as shares:
        result = with_fade_exception(gpu, x, weights, PLANE)
    Expected(x, weights, PLANE.mode).assert_fade_exception(result, is_full=False)
    assert (shares[0] > 0) == has_outlier


@pytest.mark.parametrize(("whole", "sizes"), [(PLANE, [1e6]), (PLANE, [1e5, 1e7]), (LINE, [1e8, 1e16, 1e30])])
def test_a_round_stands_in_for_the_products_of_outliers(gpu, rng, monkeypatch, whole, sizes):
    monkeypatch.setattr(census, "_TAPS_BEYOND_PRODUCTS", 0)
    x, weights = data(whole.shape), kinds.disc(whole.taps).astype("float32")
    x.flat[rng.integers(x.size, size=len(sizes))] = sizes
    with watching(fallback=False):
        result = with_fade_exception(gpu, x, weights, whole)
    Expected(x, weights, whole.mode).assert_fade_exception(result, is_full=whole.mode == "full")


def comb(x, rng):
    x[..., 1::2] = 0


def patch(x, rng):
    inside = tuple(slice(n // 3, n // 2) for n in x.shape)
    x[...], x[inside] = 0, x[inside].copy()


@pytest.mark.parametrize("whole", [LINE, PLANE], ids=lambda whole: whole.tile)
@pytest.mark.parametrize("kind", [kinds.mask, comb, patch, partial(kinds.sparse, share=0.02)])
class TestWeightsWithGapsOfTheirOwn:
    def test_nan_and_zeros_follow_their_support(self, gpu, whole, kind):
        x, weights = data(whole.shape, kind), data(whole.taps, kind)
        x.flat[x.size // 3] = np.nan
        with watching(fallback=False):
            result = gpu.run(x, weights, mode=whole.mode, method=whole.method, device_weights=True)
        Expected(x, weights, whole.mode).assert_keeps_every_tail(result)

    def test_the_exception_needs_no_direct_kernel(self, gpu, whole, kind):
        x, weights = data(whole.shape, kind), data(whole.taps, kind)
        with counting_marks() as shares:
            result = with_fade_exception(gpu, x, weights, whole)
        Expected(x, weights, whole.mode).assert_fade_exception(result, is_full=whole.mode == "full")
        assert shares == [0]


@pytest.mark.parametrize("whole", [LINE, PLANE], ids=lambda whole: whole.tile)
@pytest.mark.parametrize("loudest", [1, 1e9])
def test_two_spike_trains_are_scattered_and_not_searched(gpu, whole, loudest):
    x, weights = (data(shape, partial(kinds.sparse, share=4e-3)) for shape in (whole.shape, whole.taps))
    x.flat[np.flatnonzero(x)[::9]] *= loudest
    expected = Expected(x, weights, whole.mode)
    with watching(fallback=False):
        result = with_fade_exception(gpu, x, weights, whole)
        expected.assert_fade_exception(result, is_full=whole.mode == "full")
        result = gpu.run(x, weights, mode=whole.mode, method=whole.method, device_weights=True)
        expected.assert_keeps_every_tail(result)


@pytest.mark.parametrize("whole", [LINE, PLANE], ids=lambda whole: whole.tile)
@pytest.mark.parametrize("changes", [[], [spikes]], ids=["holes", "holes and spikes"])
def test_a_few_taps_are_visited_where_the_samples_are_many(gpu, whole, changes):
    x, weights = data(whole.shape, *changes, kinds.holed), data(whole.taps, partial(kinds.sparse, share=5e-3))
    weights.flat[np.flatnonzero(weights)[0]] = 1e-9
    x.flat[: x.size // 2 : 3] = 0
    with counting_marks() as shares:
        result = gpu.run(x, weights, mode=whole.mode, method=whole.method, device_weights=True)
    Expected(x, weights, whole.mode).assert_keeps_every_tail(result)
    assert shares == [0]


def test_results_near_underflow_need_no_direct_kernel(gpu):
    x, weights = data(LINE.shape, kinds.blobs) * np.float32(1e-19), 1e-16 * data(LINE.taps)
    with counting_marks() as shares:
        result = with_fade_exception(gpu, x, weights, LINE)
    Expected(x, weights, "full").assert_fade_exception(result, is_full=True)
    assert shares == [0]


@pytest.mark.parametrize("gain", [1, 1e9])
def test_sums_of_a_fill_value_overflow_in_their_own_windows_alone(gpu, gain):
    x, weights = data(LINE.shape), np.float32(gain) * (2 + data(LINE.taps))
    x[6000:9000] = 9.97e36 / gain
    with counting_marks() as shares:
        result = with_fade_exception(gpu, x, weights, LINE)
    sums, sizes = (np.correlate(np.float64(each), np.float64(weights), "full") for each in (x, np.abs(x)))
    overflows = sums > np.finfo("float32").max
    assert shares == [0] and (result[overflows] == np.inf).all()
    allowed = 2e-6 * weights.sum() * np.where(sizes > 1e30, x.max(), 1).astype(float)
    assert (np.abs(result - sums) <= allowed)[~overflows].all()


def test_a_later_round_does_not_search_the_loud_samples_again(gpu):
    x, weights = (data(shape, kinds.mask, kinds.fading) for shape in (LINE.shape, LINE.taps))
    x[np.flatnonzero(x)[-9]] = 1e-6
    with counting_marks() as shares:
        result = with_fade_exception(gpu, x, weights, LINE)
    Expected(x, weights, "full").assert_fade_exception(result, is_full=True)
    assert shares == [0]


@pytest.mark.parametrize("signed", ["neither", "x", "weights"])
@pytest.mark.parametrize("on_device", [False, True])
def test_one_negative_value_is_enough_to_let_results_be_negative(gpu, signed, on_device):
    x, weights = data(LINE.shape, kinds.bell), kinds.skirt(LINE.taps, 8).astype("float32")
    x[77] -= signed == "x"
    weights[77] -= signed == "weights"
    options = Options("correlate", mode="full", method=LINE.method, fade_exception=True)
    with watching(fallback=False):
        result = gpu.get(entry.run(gpu.put(x), None, options, gpu.put(weights) if on_device else weights))
    Expected(x, weights, "full").assert_fade_exception(result, is_full=True)
    assert (result.min() < 0) == (signed != "neither")


def test_a_group_takes_one_round_however_many_decades_it_spans(gpu):
    x, weights = (
        data(LINE.shape, partial(kinds.fading, decades=14)),
        kinds.reverb(LINE.taps).astype("float32"),
    )
    x[:2000] *= 1e20
    x[-300:] *= 1e-12
    with counting_marks() as shares:
        result = with_fade_exception(gpu, x, weights, LINE)
    Expected(x, weights, "full").assert_fade_exception(result, is_full=True)
    assert shares == [0]


@pytest.mark.parametrize("name", ["noise", "beads", "blobs", "all at once"])
def test_a_circular_transform_finds_samples_across_the_edge(gpu, name):
    x = data((24, 32, 96), *DATA[name])
    x[0, -1, 0] = x[-1, 0, -1] = np.nan if name == "all at once" else 1e9
    with watching(fallback=False):
        gpu.check(x, kinds.disc((5, 7, 7)), boundary="wrap", method=BidName("fft.in_passes.float32.24x32x96"))


@pytest.mark.parametrize("name", DATA)
def test_a_batch_of_pairs_transforms_its_weights_in_the_same_kernel(gpu, rng, name):
    x, weights = data((7, 17, 16), *DATA[name]), rng.uniform(0.5, 1, (7, 16, 15)).astype("float32")
    weights[::2] *= kinds.disc((16, 15)) > 0
    with watching(fallback=name == "infinities") as kernels:
        gpu.check(
            x,
            weights,
            axes=(1, 2),
            mode="full",
            device_weights=True,
            method=BidName("fft.one_kernel.float32.32x32"),
        )
    assert "fft_spectrum" not in {kernel.name for kernel in kernels}


@pytest.mark.parametrize(
    "lengths", [(1, 1, 9 << 20), (1, 2304, 2304), (144, 160, 128), (31 << 3, 7 << 6, 96)], ids=str
)
def test_digits_and_their_box_make_up_each_side(lengths):
    found, box_bits, passes = digits.split(lengths, 12, 8)
    assert [digit for each in passes for digit in each] == list(range(len(found)))
    assert sum(box_bits) == 12
    for side, length in enumerate(lengths):
        radices = [digit.radix for digit in found if digit.side == side]
        assert np.prod(radices) * 2 ** box_bits[side] == length
        assert all(radix <= 32 for radix in radices) and all(radix.bit_count() == 1 for radix in radices[1:])


@pytest.mark.parametrize("kind", [kinds.disc, kinds.low_pass])
def test_the_rim_that_holes_spare_keeps_its_own_norm_without_the_direct_kernel(gpu, kind):
    whole = WIDE_PLANE
    x, weights = data(whole.shape, kinds.holed, dtype=whole.dtype), kind(whole.taps).astype(whole.dtype)
    with counting_marks() as shares:
        result = with_fade_exception(gpu, x, weights, whole)
    Expected(x, weights, whole.mode).assert_fade_exception(result, is_full=whole.mode == "full")
    assert shares == [0]
