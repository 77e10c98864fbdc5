"""HDF5, read back with h5py."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from faltung._files.sink import Sink
from faltung._routes import slabs

h5py = pytest.importorskip("h5py")
hdf5_filters = pytest.importorskip("faltung._files.formats.hdf5_filters")

SAME, DOUBLE = "--kernel box:1", "--kernel box:1 --scale 2"


def read(path, name):
    with h5py.File(path) as file:
        return file[name][...]


def add_scale(dataset, axis, name, values):
    dataset.file[name] = values
    dataset.file[name].make_scale(name)
    dataset.file[name].attrs["units"] = "m"
    dataset.dims[axis].attach_scale(dataset.file[name])


@pytest.fixture
def scan(apply, image):
    with h5py.File("in.h5", "w") as file:
        raw = file.create_dataset("scan/raw", data=image)
        raw.attrs["units"] = "K"
        add_scale(raw, 0, "y", np.arange(40) * 2)
        add_scale(raw, 1, "x", np.arange(50.0) ** 2)
        file["dark"] = -image
        file["dark"].dims[1].attach_scale(file["x"])
        file["note"] = "text"
        file["y"].attrs["_Netcdf4Dimid"], file["x"].attrs["_Netcdf4Dimid"] = 0, 1


@pytest.mark.parametrize("user_block", [0, 512])
def test_only_the_samples_change(apply, image, weights, monkeypatch, user_block):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 8000)
    layout = {"chunks": (8, 16), "compression": "gzip", "compression_opts": 7, "shuffle": True}
    layout |= {"fletcher32": True, "maxshape": (None, 50), "fillvalue": 5, "dtype": np.dtype(">f8")}
    attributes = {"z": np.float32(2), "text": "µm", "bytes": np.bytes_("full"), "many": ["a", "bc"]}
    attributes |= {"CLASS": np.bytes_("sixteen letters.")}
    attributes |= {"empty": h5py.Empty("f"), "record": np.array([(1, [2, 3])], "i2,2f4")}
    with h5py.File("in.h5", "w", userblock_size=user_block, track_order=True) as file:
        raw = file.create_dataset("g/raw", data=image, track_order=True, **layout)
        raw.attrs.update(attributes)
        raw.dims[0].label = "rows"
        file.update({"hard": raw, "soft": h5py.SoftLink("/g/raw"), "far": h5py.ExternalLink("none.h5", "/a")})
        file["table"] = np.array([(1, raw.ref)], [("n", "i4"), ("to", h5py.ref_dtype)])
        file["times"] = np.arange(9.0)
        file.attrs.update({"main": raw.ref, "corner": raw.regionref[:2, :3]})
        raw.attrs["times"] = file["times"].ref
    np.save("weights.npy", weights)
    apply("in.h5 out.h5 --kernel weights.npy")
    with h5py.File("out.h5") as file:
        raw = file["g/raw"]
        np.testing.assert_allclose(raw, ndimage.convolve(image, weights), atol=1e-12)
        assert {name: getattr(raw, name) for name in layout} == layout
        assert list(raw.attrs)[: len(attributes)] == list(attributes)
        for name, value in attributes.items():
            np.testing.assert_array_equal(raw.attrs[name], value)
        assert (raw.attrs["z"].dtype, raw.dims[0].label, file.userblock_size) == ("f4", "rows", user_block)
        for link in ("hard", "soft", file.attrs["main"], file["table"][0]["to"], file.attrs["corner"]):
            assert file[link] == raw
        np.testing.assert_array_equal(raw[file.attrs["corner"]], raw[:2, :3])
        np.testing.assert_array_equal(file[raw.attrs["times"]], np.arange(9))
        assert list(file["/"]) == ["g", "hard", "soft", "far", "table", "times"]
        assert file.get("far", getlink=True).filename == "none.h5"
    apply.refuses(f"in.h5 new.h5 {SAME} --stride 2", "refers to a region of g/raw")


@pytest.mark.parametrize("chunks", [None, (8, 10)])
def test_no_replaced_sample_stays_in_the_file(apply, image, chunks):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", data=image, chunks=chunks)
        file["after"] = np.arange(999)
    apply(f"in.h5 in.h5 {DOUBLE} --stride 8 --force")
    np.testing.assert_array_equal(read("in.h5", "a"), 2 * image[::8, ::8])
    np.testing.assert_array_equal(read("in.h5", "after"), np.arange(999))
    whole = Path("in.h5").read_bytes()
    assert not any(each.tobytes() in whole for each in image[:, 0])


def test_a_named_output_joins_its_file(apply, scan, image):
    apply(f"in.h5/scan in.h5/new/smooth {DOUBLE}")
    apply.refuses(f"in.h5/dark in.h5/new/smooth {SAME}", "in.h5/new/smooth exists; --force")
    apply(f"in.h5/scan/raw other.h5/a {DOUBLE}")
    apply(f"in.h5/dark other.h5/b {DOUBLE}")
    for path, name in (("in.h5", "new/smooth"), ("other.h5", "a")):
        with h5py.File(path) as file:
            np.testing.assert_array_equal(file[name], 2 * image)
            assert [axis[0].name for axis in file[name].dims] == ["/y", "/x"]
            assert (file[name].attrs["units"], file["x"].attrs["units"], file["x"][7]) == ("K", "m", 49)
    with h5py.File("other.h5") as file:
        assert list(file) == ["a", "b", "x", "y"]
    np.testing.assert_array_equal(read("in.h5", "scan/raw"), image)


@pytest.mark.parametrize(
    ("flags", "rows", "columns"),
    [
        ("--stride 2", np.arange(0, 80, 4), np.arange(0.0, 50, 2) ** 2),
        ("--pool 2", np.arange(1, 80, 4), (np.arange(50.0) ** 2).reshape(-1, 2).mean(1)),
        ("--pad 1,0", np.arange(-2, 80, 2), np.r_[-1, np.arange(50.0) ** 2]),
        ("--up 4,1 --stride 1,25", np.arange(160) / 2, np.array([0.0, 625])),
    ],
)
def test_dimension_scales_follow_the_grid(apply, scan, flags, rows, columns):
    apply(f"in.h5/scan/raw out.h5 {SAME} {flags}", warns=f"the scale of axis 1 is /x_{len(columns)}")
    with h5py.File("out.h5") as file:
        y, x = (axis[0] for axis in file["scan/raw"].dims)
        np.testing.assert_array_equal(y, rows, strict=True)
        np.testing.assert_array_equal(x, columns, strict=True)
        assert (y.name, x.attrs["units"], len(file["x"].attrs["REFERENCE_LIST"])) == ("/y", "m", 1)
        assert [each.attrs["_Netcdf4Dimid"] for each in (y, file["x"], x)] == [0, 1, 2]
        np.testing.assert_array_equal(file["dark"].dims[1][0], np.arange(50.0) ** 2)


@pytest.mark.parametrize(
    ("name", "says"),
    [("time", {}), ("valid_time", {"units": "days since 1970-01-01"}), ("step", {"axis": "T"})],
)
def test_an_axis_of_time_is_left_alone(apply, rng, name, says):
    movie = rng.standard_normal((6, 7, 8))
    with h5py.File("in.h5", "w") as file:
        add_scale(file.create_dataset("a", data=movie), 0, name, np.arange(6))
        file[name].attrs.update(says)
    apply("in.h5 out.h5 --kernel box:3")
    np.testing.assert_allclose(read("out.h5", "a"), ndimage.uniform_filter(movie, (1, 3, 3)), atol=1e-12)


def test_a_climate_file_has_one_image_and_netcdfs_default_fill_is_missing(apply, image):
    fill = np.float32(9.96921e36)
    with h5py.File("in.h5", "w") as file:
        tas = file.create_dataset("tas", data=image, dtype="f4", fillvalue=fill, maxshape=(None, 50))
        tas[6, 6] = fill
        file.create_dataset("y", data=np.arange(40), maxshape=(None,)).make_scale()
        tas.dims[0].attach_scale(file["y"])
        file.update({"y_bnds": np.ones((40, 2)), "lat": image})
        file["y"].attrs["bounds"], tas.attrs["coordinates"] = np.bytes_("y_bnds"), "height lat"
    apply("in.h5 out.h5 --kernel box:3 --nan keep")
    found = read("out.h5", "tas")
    assert np.argwhere(abs(found) > 9).tolist() == [[6, 6]] and found[6, 6] == fill
    apply(f"in.h5/tas new.h5/tas {SAME} --stride 2", warns="attribute coordinates")
    with h5py.File("new.h5") as file:
        assert file["y"].maxshape == (None,)


def test_large_attributes_are_kept_and_a_voxels_size_follows_the_grid(apply, image):
    with h5py.File("in.h5", "w", libver="latest") as file:
        file["a"] = image
        file["a"].attrs.update({"element_size_um": np.float32([2, 0.5, 0.25]), "times": np.arange(9000.0)})
    apply(f"in.h5 out.h5 {SAME} --stride 2,3")
    with h5py.File("out.h5") as file:
        found = file["a"].attrs
        np.testing.assert_array_equal(found["element_size_um"], np.float32([2, 1, 0.75]), strict=True)
        np.testing.assert_array_equal(found["times"], np.arange(9000))


def test_images_chosen_by_their_groups_share_one_copy_and_its_scales(apply, scan, image):
    with h5py.File("in.h5", "r+") as file:
        file.create_group("calibration").move("/dark", "dark")
        file["alias"] = h5py.SoftLink("/scan/raw")
    status, said = apply._run(f"in.h5/scan in.h5/calibration out {DOUBLE} --stride 2")
    assert status == 0 and "old grid" not in said
    with h5py.File("out/in.h5") as file:
        np.testing.assert_array_equal(file["calibration/dark"], -2 * image[::2, ::2])
        assert file["calibration/dark"].dims[1][0] == file["scan/raw"].dims[1][0]
    apply.refuses(f"in.h5/alias in.h5/scan/raw . {DOUBLE} --force", "would both be written")


@pytest.fixture
def packed(apply, rng):
    """Returns what a box of 3 makes of its values."""
    stored = rng.integers(-900, 900, (12, 14), np.int16)
    stored[5, 6] = -999
    with h5py.File("in.h5", "w") as file:
        a = file.create_dataset("a", data=stored)
        a.attrs.update({"scale_factor": np.float32(0.25), "add_offset": 100.0, "units": "K"})
        a.attrs["_FillValue"] = np.array([-999], np.int16)
        a.dims[0].label, a.dims[1].label = "y", "x"
    return ndimage.correlate(np.where(stored == -999, np.nan, stored * 0.25 + 100), np.ones((3, 3)) / 9)


def test_packed_values_are_filtered_and_fill_values_are_missing(apply, packed):
    apply("in.h5 out.h5 --kernel box:3")
    apply("in.h5 out.h5/floats --kernel box:3 --dtype float64")
    with h5py.File("out.h5") as file:
        a, floats = file["a"], file["floats"]
        np.testing.assert_array_equal(a, np.where(np.isnan(packed), -999, np.rint((packed - 100) * 4)))
        np.testing.assert_array_equal(a.attrs["_FillValue"], np.array([-999], np.int16), strict=True)
        assert (a.dtype, a.fillvalue, a.attrs["scale_factor"].dtype) == ("i2", -999, "f4")
        np.testing.assert_allclose(floats, packed, atol=1e-10)
        assert "scale_factor" not in floats.attrs and np.isnan(floats.attrs["_FillValue"])


def test_attributes_and_axis_names_pass_to_zarr_and_back(apply, packed):
    zarr = pytest.importorskip("zarr")
    apply("in.h5 out.zarr --kernel box:3")
    array = zarr.open_array("out.zarr")
    assert array.metadata.dimension_names == ("y", "x")
    array.attrs["nested"] = {"a": 1}
    apply(f"out.zarr back.h5 {SAME}", warns="dropped from back.h5: attribute nested\n")
    with h5py.File("back.h5") as file:
        back = file["data"]
        np.testing.assert_array_equal(back, np.where(np.isnan(packed), -999, np.rint((packed - 100) * 4)))
        assert (back.attrs["units"], back.attrs["scale_factor"], back.dims[1].label) == ("K", 0.25, "x")


def test_values_pass_to_fits_with_nan_for_the_missing(apply, packed):
    fits = pytest.importorskip("astropy.io.fits")
    apply("in.h5 out.fits --kernel box:3", warns="attribute units, axis names")
    np.testing.assert_allclose(fits.getdata("out.fits"), packed, atol=1e-10)


@pytest.mark.parametrize("name", ["link", "virtual", "external"])
def test_samples_that_lie_in_other_files_are_not_written_there(apply, scan, image, name):
    Path("bytes").write_bytes(image.tobytes())
    with h5py.File("top.h5", "w") as file:
        file["link"], file["group"] = (
            h5py.ExternalLink("in.h5", "scan/raw"),
            h5py.ExternalLink("in.h5", "scan"),
        )
        layout = h5py.VirtualLayout(image.shape, float)
        layout[...] = h5py.VirtualSource("in.h5", "scan/raw", image.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", image.shape, float, external="bytes")
    before = Path("in.h5").read_bytes(), image.tobytes()
    apply(f"top.h5/{name} top.h5 {DOUBLE} --force")
    np.testing.assert_array_equal(read("top.h5", name), 2 * image)
    apply.refuses(f"top.h5/group/raw top.h5 {DOUBLE} --force", "group is no group of that file")
    assert (Path("in.h5").read_bytes(), Path("bytes").read_bytes()) == before


def test_the_files_that_a_file_leads_to_are_missed(apply, scan, image):
    with h5py.File("top.h5", "w") as file:
        layout = h5py.VirtualLayout(image.shape, float)
        layout[...] = h5py.VirtualSource("in.h5", "scan/raw", image.shape)
        file.create_virtual_dataset("virtual", layout)
        file.update({"own": image, "link": h5py.ExternalLink("dark.h5", "dark")})
    os.link("in.h5", "dark.h5")
    apply(f"top.h5/own out {SAME}", warns="need these files beside it: dark.h5, in.h5")
    for name in ("in.h5", "dark.h5"):
        os.remove(name)
    apply.refuses(f"top.h5/virtual top.h5 {SAME} --force", "its samples lie in absent files: in.h5")
    apply.refuses(f"top.h5/link top.h5 {SAME} --force", "is a link to dark in dark.h5")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.h5 out.h5", "it holds 2 images; name one of its images: in.h5/dark, in.h5/scan/raw"),
        ("in.h5/none out.h5", "it has no dataset none; name one"),
        ("in.h5/note out.h5", "note is no array of numbers"),
        ("in.h5/dark in.h5/scan --force", "is a group or a dimension scale"),
        ("in.h5/dark in.h5/x --force", "is a group or a dimension scale"),
        ("in.h5/dark in.h5/note/a", "note is no group"),
        ("in.h5/dark in.h5", "in.h5 exists; --force"),
    ],
)
def test_a_wrong_name_is_refused(apply, scan, arguments, cause):
    apply.refuses(f"{arguments} {SAME}", cause)


def test_what_cannot_be_decoded_is_refused(apply, image):
    with h5py.File("in.h5", "w") as file:
        at = file.create_dataset("a", data=image, fletcher32=True).id.get_chunk_info(0).byte_offset
        file.create_dataset("plugin", (9, 9), "f4", compression=511, allow_unknown_filter=True)
        file.create_dataset("vast", (10**7,) * 2, "f4", chunks=(9, 9))
    with open("in.h5", "rb+") as file:
        file.seek(at)
        file.write(b"damage")
    apply.refuses(f"in.h5/a in.h5/b {SAME}", "cannot read in.h5/a as HDF5")
    apply.refuses(f"in.h5/plugin out.h5 {SAME}", "it needs filter 511")
    apply.refuses(f"in.h5/vast out.h5 {SAME}", "the limit is 2**40")


def test_a_lossy_filter_is_dropped(apply, image):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", data=image, scaleoffset=1)
    apply(f"in.h5 out.h5 {SAME} --scale 0.001", warns="scale-offset filter")
    np.testing.assert_allclose(read("out.h5", "a"), read("in.h5", "a") / 1000)


def test_a_plugins_filter_is_kept_only_if_it_loses_nothing_and_as_it_was_set(apply):
    """These plugins are absent, so only their settings are there: Bitshuffle's with LZ4, and ZFP's."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_filter(32008, h5py.h5z.FLAG_OPTIONAL, (0, 4, 2, 0, 2))
    properties.set_filter(32013, h5py.h5z.FLAG_OPTIONAL, (1, 2))
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("a", (9, 9), "u2", chunks=(3, 3), dcpl=properties)
        assert hdf5_filters.lossless(dataset) == [(32008, h5py.h5z.FLAG_OPTIONAL, (0, 2))]
        assert hdf5_filters.others(dataset) == ["filter 32013"]


def test_what_another_program_adds_meanwhile_is_not_lost(apply, scan, image, monkeypatch):
    def racing(sink, box, results, write=Sink.__setitem__):
        with h5py.File("out.h5", "w") as file:
            file["theirs"] = image
        write(sink, box, results)

    monkeypatch.setattr(Sink, "__setitem__", racing)
    status, said = apply._run(f"in.h5/dark out.h5/ours {SAME}")
    assert status == 1 and "another program changed it meanwhile" in said
    np.testing.assert_array_equal(read("out.h5", "theirs"), image)
    assert sorted(os.listdir()) == ["in.h5", "out.h5"]
