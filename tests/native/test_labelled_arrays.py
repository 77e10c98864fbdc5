"""xarray's DataArray with `axes` by name: the values of the call by position, and labels that follow."""

import os
import pickle
import subprocess
import sys

import numpy as np
import oracle
import pytest
from native.samples import TAPS, noise
from numpy.testing import assert_allclose, assert_array_equal

import faltung

xr = pytest.importorskip("xarray")
pd = pytest.importorskip("pandas")

YX = "y", "x"
START, HOUR = np.datetime64("2020-02-28", "s"), np.timedelta64(3600, "s")


@pytest.fixture
def field(rng):
    y, x = 50 - 0.5 * np.arange(12), np.arange(0, 150, 10, dtype="uint8")
    coords = {
        "band": ["red", "green"],
        "y": ("y", y, {"units": "degrees_north"}),
        "x": x,
        "scanned": ("y", START + HOUR * np.arange(12)),
        "slope": (("x", "y"), 2.0 * x[:, None] + y, {"units": "m"}),
        "level": 850,
    }
    return xr.DataArray(noise(rng, (2, 12, 15)), coords, ("band", *YX), "heat", {"units": "K"})


@pytest.fixture
def weights(rng):
    return noise(rng, TAPS[2])


def line(labels, **others):
    return xr.DataArray(np.ones(len(labels), "float32"), {"t": labels, **others}, "t")


def places_of(length, taps, op, mode="same", pad=None, stride=1, dilation=1, up=1, pool=1):
    """Where each result lies among the samples: under the tap that mode "same" puts on its own sample."""
    extent = (taps - 1) * dilation + 1
    own = extent - 1 if mode == "causal" else extent // 2 if op == "correlate" else (extent - 1) // 2
    by_mode = {"valid": (0, 0), "full": (extent - 1,) * 2}
    left, right = pad or by_mode.get(mode, (own, extent - own + up - 2))
    padded = np.arange(-left, (length - 1) * up + 1 + right) / up
    places = np.lib.stride_tricks.sliding_window_view(padded, extent)[::stride, own]
    return places[: len(places) // pool * pool].reshape(-1, pool).mean(1)


@pytest.mark.parametrize("op", ["correlate", "convolve"])
@pytest.mark.parametrize(
    "window",
    [
        *({"mode": mode} for mode in ("same", "valid", "full", "causal")),
        {"pad": (5, 0)},
        {"mode": "valid", "stride": 2, "dilation": 3},
        {"up": 3},
        {"mode": "full", "up": 3, "stride": 2},
        {"pool": 2},
        {"mode": "causal", "stride": 2, "pool": 3},
    ],
    ids=str,
)
def test_coordinates_lie_on_the_new_grid(field, weights, op, window):
    result = getattr(faltung, op)(field, weights, axes=YX, **window)
    oracle.assert_matches(result.values, field.values, weights, axes=(1, 2), op=op, **window)
    rows, columns = places_of(12, 3, op, **window), places_of(15, 4, op, **window)
    assert_allclose(result.y, 50 - 0.5 * rows, 1e-15)
    assert_allclose(result.x, 10 * columns, 1e-15, 1e-13)
    assert_allclose(result.slope, 20 * columns[:, None] + 50 - 0.5 * rows, 1e-14)
    assert_allclose((result.scanned.values - START) / HOUR, rows, 0, 1e-9)
    assert (result.name, result.dims, result.attrs) == ("heat", field.dims, {"units": "K"})
    assert (result.y.attrs, result.slope.attrs) == (field.y.attrs, field.slope.attrs)
    assert (result.band.values.tolist(), result.level.item()) == (["red", "green"], 850)
    assert set(result.xindexes) == set(field.xindexes)


def test_the_same_grid_keeps_every_label_and_leaves_x_alone(field, weights):
    before = field.copy(deep=True)
    result = faltung.correlate(field, weights.T, axes=["x", "y"])
    xr.testing.assert_identical(
        result, field.copy(data=faltung.correlate(field.values, weights.T, axes=(2, 1)))
    )
    result.attrs["units"] = result.y.attrs["units"] = "other"
    xr.testing.assert_identical(field, before)


def test_numbers_or_no_axes_give_numpy_arrays(field, weights):
    pytest.importorskip("dask")
    for x, axes in (field, (1, 2)), (field[0], None), (field.chunk(), (1, 2)):
        assert type(faltung.correlate(x, weights, axes=axes)) is np.ndarray
        assert type(faltung.plan(x, weights, axes=axes)(x)) is np.ndarray


def test_uneven_labels_are_interpolated_and_pooled_as_xarray_does():
    x = line([0, 1, 4, 10, 12, 20], depth=("t", np.float32([1, 2, np.nan, 4, 5, 6])))
    full = faltung.convolve(x, np.ones(3), axes="t", mode="full")
    assert full.t.values.tolist() == [-1, 0, 1, 4, 10, 12, 20, 28] and full.t.dtype.kind == "i"
    assert_array_equal(full.depth.values, np.float32([0, 1, 2, np.nan, 4, 5, 6, 7]), strict=True)
    finer = faltung.convolve(x, np.ones(3), axes="t", up=2)
    assert finer.t.values.tolist() == [0, 0.5, 1, 2.5, 4, 7, 10, 11, 12, 16, 20, 24]
    assert_allclose(faltung.convolve(x, np.ones(3), axes="t", pool=3).t, x.coarsen(t=3).mean().t)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_times_between_whole_seconds(zone):
    times = pd.date_range("2020-03-29", periods=3, freq="s", unit="s", tz=zone)
    result = faltung.convolve(line(times, since=("t", times - times[0])), np.ones(3), axes="t", up=4)
    expected = pd.date_range("2020-03-29", periods=12, freq="250ms", tz=zone)
    assert list(result.indexes["t"]) == list(expected)
    assert_array_equal(result.since, expected - expected[0])


@pytest.mark.parametrize("start", [np.datetime64("1700-01-01", "ns"), np.timedelta64(0, "ns")])
def test_long_spans_of_nanoseconds_do_not_overflow(start):
    days = start + 24 * HOUR * np.arange(3651)
    pooled = faltung.convolve(line(days), [1], axes="t", pool=1217)
    assert_array_equal(pooled.t, days[608::1217], strict=True)
    daily = faltung.convolve(line(days[::365]), [1], axes="t", up=365, mode="full")
    assert_array_equal(daily.t, days, strict=True)


def test_a_pool_of_five_centuries():
    times = np.datetime64("1700-01-01", "s") + 24 * HOUR * 3650 * np.arange(51)
    assert faltung.convolve(line(times.astype("M8[ns]")), [1], axes="t", pool=51).t == times[25]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_pool_leaves_missing_labels_out_as_coarsen_does(is_lazy):
    depth = np.array([np.nan, 2, 4, 1, 3, np.nan, np.nan, np.nan, np.nan])
    x = line(range(9), depth=("t", depth), seen=("t", START + HOUR * depth))
    if is_lazy:
        pytest.importorskip("dask")
        x = x.chunk(t=4)
    result = faltung.convolve(x, [1], axes="t", pool=3)
    assert_array_equal(result.depth, [3, 2, np.nan])
    assert_array_equal((result.seen.values - START) / HOUR, [3, 2, np.nan])
    assert faltung.convolve(x, [1], axes="t", pool=10).seen.values.shape == (0,)


@pytest.mark.parametrize("window", [{}, {"mode": "valid"}, {"mode": "full"}, {"pool": 3}], ids=str)
def test_other_kinds_of_index(field, weights, window):
    pytest.importorskip("scipy")
    plain = field.assign_coords(aspect=-field.slope)
    indexed = plain.set_xindex("scanned").set_xindex(["slope", "aspect"], xr.indexes.NDPointIndex)
    result, expected = (faltung.correlate(x, weights, axes=YX, **window) for x in (indexed, plain))
    for name in plain.coords:
        assert result[name].variable.identical(expected[name].variable)
    assert "scanned" in result.xindexes and ("slope" in result.xindexes or window)


def test_a_lazy_range_is_not_written_out():
    pytest.importorskip("xarray", "2026.9", "earlier ones may round the step of a sliced range")
    data = pytest.importorskip("dask.array").ones(2**40, chunks=2**38)
    index = xr.indexes.RangeIndex.arange(0.0, 2.0**40, dim="t")
    x = xr.DataArray(data, xr.Coordinates.from_xindex(index), "t")
    assert faltung.correlate(x, np.ones(3), axes="t", mode="valid", stride=2).t[5] == 11


def test_another_calendar():
    pytest.importorskip("cftime")
    days = xr.date_range("2020-02-27", periods=5, calendar="360_day")
    result = faltung.convolve(line(days[1:4]), np.ones(3), axes="t", mode="full")
    assert result.indexes["t"].equals(days)
    assert [each.hour for each in faltung.convolve(line(days), np.ones(3), axes="t", pool=2).t.values] == [
        12,
        12,
    ]


def test_labels_without_a_spacing_are_picked_or_dropped():
    kinds = {"flag": ("t", np.arange(6) < 2), "kind": ("t", pd.Categorical(list("uvuvuv")))}
    x = line(list("abcdef"), number=("t", np.arange(6)), **kinds)
    stacked = xr.DataArray(np.ones((2, 3), "float32"), {"a": [1, 2], "b": [3, 4, 5]}).stack(t=("a", "b"))
    for each in x, stacked:
        for window, picked in ({"mode": "valid", "stride": 2}, [1, 3]), ({"pool": 3}, [1, 4]):
            result = faltung.correlate(each, np.ones(3), axes="t", **window)
            assert all(
                result[name].values.tolist() == each[name].values[picked].tolist() for name in each.coords
            )
        for window in {"mode": "full"}, {"up": 2}, {"pool": 2}:
            assert set(faltung.correlate(each, np.ones(3), axes="t", **window).coords) == {"number"} & set(
                each.coords
            )
    assert faltung.correlate(stacked, [1], axes="t", out=stacked).indexes["t"].names == ["a", "b"]
    assert not faltung.correlate(line([7.0]), np.ones(3), axes="t", mode="full").coords
    assert faltung.correlate(x, np.ones(3), axes="t", pool=8).number.shape == (0,)


def test_weights_and_operands_align_by_name(field, rng):
    bank, scale = noise(rng, (3, 2, *TAPS[2])), np.float32([2, 3])
    named = xr.DataArray(
        bank, {"angle": [0, 60, 120], "band": field.band, "x": range(4)}, ("angle", *field.dims)
    )
    result = faltung.correlate(
        field,
        named.transpose("x", "band", "angle", "y"),
        axes=YX,
        scale=field.band.copy(data=scale),
        bias=named[0, 0, 0, 0],
    )
    oracle.assert_matches(
        result.values, field.values, bank, axes=(1, 2), scale=scale[:, None, None], bias=bank.flat[0]
    )
    assert result.dims == ("angle", *field.dims) and result.angle.values.tolist() == [0, 60, 120]
    xr.testing.assert_identical(result.x, field.x)

    one, down, across = named[0, 0], named[0, 0, :, 0], named[0, 0, 0]
    for given, plain in (
        (one.T, one.values),
        (xr.DataArray(one.values), one.values),
        (faltung.Separable(across, down), np.outer(down, across)),
        (faltung.Separable(across.values, down), np.outer(down, across)),
    ):
        oracle.assert_matches(
            faltung.correlate(field, given, axes=YX).values, field.values, plain, axes=(1, 2)
        )


def test_a_plain_bank_adds_a_dimension_or_widens_one(field, rng):
    bank = noise(rng, (3, 1, *TAPS[2]))
    assert faltung.correlate(field, bank.tolist(), axes=YX).dims == ("kernel", *field.dims)
    assert faltung.correlate(field, [[[range(3)]]] * 2, axes=YX).dims == ("kernel", *field.dims)
    assert faltung.correlate(field.rename(band="kernel"), bank, axes=YX).dims[0] == "kernel_1"
    widened = faltung.correlate(field[:1], bank[:, 0], axes=YX)
    assert widened.sizes["band"] == 3 and "band" not in widened.coords
    named = xr.DataArray(bank[:, 0], {"band": list("uvw")}, field.dims)
    for x in field[:1], field[0]:
        assert faltung.correlate(x, named, axes=YX).band.values.tolist() == list("uvw")


def test_dask_data_and_coordinates_stay_lazy(field, weights):
    dask = pytest.importorskip("dask")
    window = {"axes": YX, "mode": "full", "pool": 2}
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = field.rename(None).chunk(y=6)
        result = faltung.plan(lazy, weights, **window)(lazy)
    assert result.chunks and result.slope.chunks and result.name is None
    xr.testing.assert_allclose(result.compute(), faltung.correlate(field, weights, **window), atol=1e-5)


def test_data_stays_on_its_device(place, field, weights):
    x = field.copy(data=place.put(field.values))
    result = faltung.correlate(x, weights, axes=YX, mode="full")
    assert type(result.data) is type(x.data) and result.x[0] == -10
    oracle.assert_matches(place.get(result.data), field.values, weights, axes=(1, 2), mode="full")


def test_out_receives_values_and_coordinates(field, weights):
    pytest.importorskip("dask")
    expected = faltung.correlate(field, weights, axes=YX, mode="valid")
    out = xr.DataArray(np.zeros_like(expected), {"y": range(10), "stale": 1}, field.dims, "heat", field.attrs)
    for each in out, out.copy().chunk(), np.zeros_like(expected):
        x = field.chunk() if getattr(each, "chunks", None) else field
        assert faltung.correlate(x, weights, axes=YX, mode="valid", out=each) is each
        assert_array_equal(each, expected)
    xr.testing.assert_identical(out, expected)
    expected = faltung.correlate(field, weights, axes=YX)
    xr.testing.assert_identical(faltung.correlate(field, weights, axes=YX, out=field), expected)


def test_a_plan_labels_each_array_by_its_own_coordinates(field, weights):
    window = {"axes": YX, "mode": ("causal", "full"), "stride": 2}
    plan, later = faltung.plan(field, weights, op="convolve", **window), field.assign_coords(y=field.y + 7)
    for each in plan, pickle.loads(pickle.dumps(plan)):
        assert type(each(field.values)) is np.ndarray
        for x in field, later, field:
            xr.testing.assert_identical(each(x), faltung.convolve(x, weights, **window))
    assert_array_equal(plan(later).y, later.y[::2])
    with pytest.raises(ValueError, match=r"x has dimensions \('band', 'x', 'y'\); this plan takes"):
        plan(field.rename(x="y", y="x"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"axes": "lat"},
            r"axes is 'lat'; it takes distinct names from x's dimensions, \('band', 'y', 'x'\)",
        ),
        ({"axes": ("y", "y")}, "axes is .*distinct"),
        ({"axes": ("y", 2)}, "axes is .*names"),
        ({"weights": xr.DataArray(np.ones((3, 3)), dims=("y", "lon"))}, "weights has dimensions"),
        (
            {"weights": xr.DataArray(np.ones((2, 1, 1)), {"band": ["green", "red"]}, ("band", *YX))},
            "other labels",
        ),
        ({"bias": xr.DataArray([1], {"band": ["red"]}, "band")}, "bias has other labels along 'band' than x"),
        ({"weights": [[1, 2], [3]]}, "weights is not an array"),
        ({"scale": xr.DataArray(np.ones(12), dims="y")}, r"scale has dimensions \('y',\)"),
        ({"out": xr.DataArray(np.ones((2, 12, 15)))}, "out has dimensions"),
    ],
)
def test_a_wrong_name_is_reported(field, weights, changes, message):
    with pytest.raises(ValueError, match=message):
        faltung.correlate(field, **{"weights": weights, "axes": YX} | changes)


def test_names_need_a_data_array(field, weights):
    for x in field.values, field.variable:
        with pytest.raises(TypeError, match=r"names where x is an xarray\.DataArray"):
            faltung.correlate(x, weights, axes=YX)


def test_xarray_is_imported_only_by_its_users():
    program = "import sys, faltung; faltung.plan([1.0], [1])([2.0]); print('xarray' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "False\n"
