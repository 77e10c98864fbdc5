"""What a Zarr array declares, and what its groups say of it, as Zarr and xarray read them."""

import threading
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from faltung._files.formats import zarr_groups

zarr = pytest.importorskip("zarr")
xarray = pytest.importorskip("xarray")

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}


@pytest.fixture(params=[2, 3])
def version(request):
    return request.param


@pytest.fixture
def field(rng):
    values = rng.integers(270, 290, (8, 10)).astype(float)
    values[3, 4] = np.nan
    return values


def save(values, version, group=None, **encoding):
    coordinates = {"y": np.arange(8), "x": np.arange(10)}
    dataset = xarray.Dataset({"t": (("y", "x"), values, {"units": "K"})}, coordinates)
    dataset.to_zarr("g.zarr", group=group, zarr_format=version, encoding={"t": encoding}, consolidated=True)


def opened(group=None):
    """The same, with the consolidated metadata and without."""
    first, second = (xarray.open_zarr("g.zarr", group, chunks=None, consolidated=c) for c in (True, False))
    xarray.testing.assert_identical(first, second)
    return first


def smoothed(values):
    present = ~np.isnan(values)
    return ndimage.uniform_filter(np.where(present, values, 0), 3) / ndimage.uniform_filter(present * 1.0, 3)


def test_every_group_round_an_array_describes_it_as_written(apply, version):
    root = zarr.open_group("g.zarr", zarr_format=version, attributes={"kept": 1})
    for name in ("a/b/raw", "a/c/other", "a/d/other"):
        root.create_array(name, data=np.full((12, 10), 70, "i4"))
    for path in ("a/b", ""):
        zarr.consolidate_metadata("g.zarr", path)
    apply("g.zarr/a/b/raw g.zarr/a/b/raw --kernel box:3 --dtype float32 --stride 2 --force")
    apply("g.zarr/a/b/raw g.zarr/a/b/new --kernel box:1")
    for path, inner in (("g.zarr", "a/b/"), ("g.zarr/a/b", "")):
        group = zarr.open_group(path, mode="r", use_consolidated=True)
        for name in ("raw", "new"):
            np.testing.assert_allclose(group[inner + name][...], np.full((6, 5), 70, "f4"), 1e-6, strict=True)
    assert zarr.open_group("g.zarr").attrs["kept"] == 1
    assert zarr.open_group("g.zarr/a").metadata.consolidated_metadata is None


def test_commands_that_write_into_one_group_take_turns(tmp_path):
    pytest.importorskip("fcntl")
    zarr.open_group(tmp_path).create_group("inner")
    order = []

    def second():
        with zarr_groups.locked(tmp_path / "inner" / "b"):
            order.append("second")

    with zarr_groups.locked(tmp_path / "a"):
        (thread := threading.Thread(target=second)).start()
        thread.join(0.05)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]


@pytest.mark.parametrize(
    ("encoding", "flags", "stored", "error"),
    [
        ({"_FillValue": -9999.0}, "", "float64", 1e-9),
        ({"_FillValue": None, "missing_value": -9999.0}, "--dtype float32", "float32", 1e-4),
        ({}, "--dtype int16", "int16", 0.5),
        ({"dtype": "int16", "_FillValue": 0}, "", "int16", 0.5),
        ({"dtype": "int16", "_FillValue": -1}, "--dtype float32", "float32", 1e-4),
        ({"dtype": "int16", "_FillValue": -1}, "--dtype complex64", "complex64", 1e-4),
        (PACKED, "", "int16", 0.0051),
        (PACKED, "--dtype float64", "float64", 1e-9),
    ],
)
def test_missing_and_packed_values_are_filtered_as_xarray_reads_them(
    apply, field, version, encoding, flags, stored, error
):
    if stored == "complex64" and version == 3:
        pytest.importorskip("xarray", "2026.1", "earlier ones may not read a complex fill value")
    save(field, version, **encoding)
    apply(f"g.zarr/t g.zarr/filled --kernel box:3 --nan omit {flags}")
    apply(f"g.zarr/t g.zarr/t --kernel box:1 --bias 1 --force {flags}")
    result = opened()
    assert (result.t.encoding["dtype"], result.t.attrs) == (stored, {"units": "K"})
    np.testing.assert_allclose(result.t, field + 1, rtol=0, atol=error)
    np.testing.assert_allclose(result.filled, smoothed(field), rtol=0, atol=error)


def test_the_coding_survives_another_version_and_another_format(apply, field, version):
    save(field, version, **PACKED)
    zarr.open_group("other.zarr", zarr_format=5 - version)
    apply("g.zarr/t other.zarr/t --kernel box:1")
    np.testing.assert_allclose(xarray.open_zarr("other.zarr", consolidated=False).t, field)
    apply("other.zarr/t alone.zarr --kernel box:1")
    apply("alone.zarr t.npy --kernel box:1", warns="dropped from t.npy: attribute units\n")
    np.testing.assert_allclose(np.load("t.npy"), field)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"_FillValue": -1, "missing_value": [5, 7]}, [np.nan, -2, 0, np.nan, np.nan]),
        ({"_FillValue": -1, "_Unsigned": "true"}, [np.nan, 254, 0, 5, 7]),
        ({"_FillValue": -1, "valid_range": [0, 6]}, [np.nan, np.nan, 0, 5, np.nan]),
        ({"_FillValue": -1, "valid_min": 100.0, "add_offset": 200}, [np.nan, 198, 200, 205, 207]),
        ({"missing_value": 1e20}, [-1, -2, 0, 5, 7]),
    ],
)
def test_the_other_ways_to_declare_values(apply, attributes, expected):
    zarr.create_array("in.zarr", data=np.array([-1, -2, 0, 5, 7], np.int8), attributes=attributes)
    warning = "attribute valid_" * any(name.startswith("valid") for name in attributes)
    apply("in.zarr out.zarr --kernel 1 --dtype float32", warns=warning)
    result = zarr.open_array("out.zarr")
    np.testing.assert_array_equal(result[...], expected)
    assert set(result.attrs) <= {"_FillValue", "missing_value"}


@pytest.mark.parametrize("attributes", [{"scale_factor": 0}, {"add_offset": [1, 2]}, {"_FillValue": "none"}])
def test_a_coding_that_means_nothing_is_refused(apply, attributes):
    zarr.create_array("in.zarr", data=np.ones(9), attributes=attributes)
    apply.refuses("in.zarr out.zarr --kernel 1", "cannot read in.zarr", *attributes)


def test_zero_does_not_become_a_marker(apply, version):
    values = np.eye(8, 10, dtype=np.int16)
    save(values, version)
    np.save("bare.npy", values)
    apply("g.zarr/t g.zarr/floats --kernel box:1 --dtype float32")
    apply("bare.npy g.zarr/bare --kernel box:1")
    apply("bare.npy g.zarr/t --kernel box:1 --force")
    result = opened()
    assert (result.t.dims, result.bare.dims) == (("y", "x"), ("dim_0", "dim_1"))
    for each in result.data_vars.values():
        np.testing.assert_array_equal(each, values)


@pytest.mark.parametrize("group", [None, "inner"])
def test_an_axis_of_a_new_length_gets_a_new_name(apply, field, version, group):
    save(field, version, group)
    folder = Path("g.zarr", group or "")
    for name in ("half", "t"):
        apply(f"{folder}/t {folder}/{name} --kernel box:1 --stride 1,2 --force", warns="named axis 1 x_5")
    result = opened(group)
    assert result.t.dims == result.half.dims == ("y", "x_5")
    np.testing.assert_array_equal(result.t, field[:, ::2])


def test_a_renamed_axis_of_time_is_still_not_space(apply, image):
    zarr.create_array("in.zarr", data=image, dimension_names=("time_40", "x"))
    apply("in.zarr out.zarr --kernel box:3")
    np.testing.assert_allclose(
        zarr.open_array("out.zarr")[...], ndimage.uniform_filter1d(image, 3), atol=1e-12
    )


def pyramid(version, values):
    def level(path, size):
        return {"path": path, "coordinateTransformations": [{"type": "scale", "scale": [1, size, size]}]}

    image = {"axes": [{"name": name} for name in "cyx"], "datasets": [level("0", 0.5), level("s/1", 2)]}
    attributes = {"multiscales": [image]}
    root = zarr.open_group("g.zarr", zarr_format=version)
    group = root.create_group("image", attributes=attributes if version == 2 else {"ome": attributes})
    keys = {"name": "v2", "separator": "/"} if version == 2 else None
    group.create_array("0", data=values, chunk_key_encoding=keys)
    group.create_array("s/1", data=values[:, ::4, ::4])
    zarr.consolidate_metadata("g.zarr")


def test_a_level_of_a_pyramid_moves_with_its_grid(apply, rng, version):
    values = rng.random((5, 8, 12))
    pyramid(version, values)
    flags = "--kernel box:1 --pool 2 --pool-op mean --force"
    apply(f"g.zarr/image/0 g.zarr/image/s/1 {flags}", warns="are as they were: 0\n")
    for consolidated in (True, False):
        group = zarr.open_group("g.zarr", mode="r", use_consolidated=consolidated)["image"]
        first, second = group.attrs.get("ome", group.attrs)["multiscales"][0]["datasets"]
        assert first["coordinateTransformations"] == [{"type": "scale", "scale": [1, 0.5, 0.5]}]
        assert second["coordinateTransformations"] == [
            {"type": "scale", "scale": [1, 1, 1]},
            {"type": "translation", "translation": [0, 0.25, 0.25]},
        ]
        np.testing.assert_allclose(group["s/1"][...], values.reshape(5, 4, 2, 6, 2).mean((2, 4)))
    assert version == 3 or group["s/1"].metadata.dimension_separator == "/"


def test_a_finer_level_of_a_pyramid_has_a_smaller_scale(apply, rng, version):
    pyramid(version, rng.random((5, 8, 12)))
    flags = "--kernel box:3 --up 3 --scale 9 --mode causal --force"
    apply(f"g.zarr/image/s/1 g.zarr/image/0 {flags}", warns="are as they were: s/1\n")
    group = zarr.open_group("g.zarr", mode="r")["image"]
    first, _ = group.attrs.get("ome", group.attrs)["multiscales"][0]["datasets"]
    scale, translation = first["coordinateTransformations"]
    np.testing.assert_allclose(scale["scale"], [1, 2 / 3, 2 / 3])
    np.testing.assert_allclose(translation["translation"], [0, -2 / 3, -2 / 3])
    np.testing.assert_allclose(group["0"][...], group["s/1"][...].repeat(3, 1).repeat(3, 2))


def test_a_level_needs_a_known_place_and_says_when_it_loses_it(apply, rng, version):
    pyramid(version, rng.random((5, 8, 12)))
    apply("g.zarr/image/0 out.zarr --kernel box:1", warns="OME-Zarr scale and position")
    apply.refuses("out.zarr g.zarr/image/0 --kernel box:1 --stride 2 --force", "no known scale")
    apply("out.zarr g.zarr/image/0 --kernel box:1 --force", warns="are as they were: s/1\n")
