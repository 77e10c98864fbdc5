from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from faltung._routes import slabs


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 20_000)


@pytest.fixture
def tifffile():
    return pytest.importorskip("tifffile")


@pytest.fixture
def nibabel():
    return pytest.importorskip("nibabel")


@pytest.fixture
def zarr():
    return pytest.importorskip("zarr")


def counts(rng, *shape):
    return rng.integers(0, 4096, shape, np.uint16)


def assert_smoothed(actual, source, axes, keep=...):
    assert actual.dtype.name == source.dtype.name
    exact = ndimage.uniform_filter(source * 1.0, 3, axes=axes)[keep]
    np.testing.assert_allclose(actual, exact, rtol=0, atol=0.51)


@pytest.mark.parametrize("keywords", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"metadata": None}])
def test_a_tiff_stack_is_a_volume(apply, tifffile, rng, keywords):
    stack = counts(rng, 9, 20, 30)
    tifffile.imwrite("in.tif", stack, **keywords)
    apply("in.tif out.tif --kernel box:3")
    assert_smoothed(tifffile.imread("out.tif"), stack, (0, 1, 2))
    with tifffile.TiffFile("in.tif") as source, tifffile.TiffFile("out.tif") as result:
        assert result.pages[0].compression == source.pages[0].compression


def test_a_stack_keeps_its_description_and_not_its_layout(apply, tifffile, rng):
    stack = counts(rng, 9, 20, 30)
    tifffile.imwrite("in.tif", stack, description="Cells", truncate=True)
    apply("in.tif out.tif --kernel box:3")
    apply("out.tif again.tif --kernel box:1")
    with tifffile.TiffFile("again.tif") as result:
        assert_smoothed(result.asarray(), stack, (0, 1, 2))
        assert result.pages[0].description == "Cells"


def test_a_stack_written_page_by_page_is_one_volume(apply, tifffile, rng):
    stack = counts(rng, 9, 20, 30)
    for plane in stack:
        tifffile.imwrite("in.tif", plane, append=True)
    apply("in.tif out.tif --kernel box:3")
    assert_smoothed(tifffile.imread("out.tif"), stack, (0, 1, 2))


def test_a_hyperstack_keeps_its_channels_frames_and_geometry(apply, tifffile, rng):
    stack, metadata = (
        counts(rng, 2, 6, 3, 10, 12),
        {"axes": "TZCYX", "spacing": 0.5, "unit": "um", "finterval": 2.0},
    )
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(8, 4), metadata=metadata)
    apply("in.tif out.tif --kernel box:3 --stride 2")
    with tifffile.TiffFile("out.tif") as result:
        assert_smoothed(result.asarray(), stack, (1, 3, 4), np.s_[:, ::2, :, ::2, ::2])
        assert (result.series[0].axes, result.pages[0].resolution) == ("TZCYX", (4, 2))
        assert result.imagej_metadata.items() >= {"spacing": 1.0, "unit": "um", "finterval": 2.0}.items()
    apply("in.tif fine.tif --kernel box:4 --up 4 --stride 1,3,1")
    with tifffile.TiffFile("fine.tif") as result:
        assert result.pages[0].resolution == pytest.approx((32, 16 / 3))
        assert (result.series[0].shape, result.imagej_metadata["spacing"]) == ((2, 24, 3, 14, 48), 0.125)


def test_an_ome_tiff_keeps_its_voxel_size(apply, tifffile, rng):
    stack = counts(rng, 2, 6, 10, 12)
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 2.0}
    metadata = {"axes": "CZYX", "Channel": {"Name": ["DAPI", "GFP"]}, **sizes}
    tifffile.imwrite("in.ome.tif", stack, metadata=metadata)
    apply("in.ome.tif out.ome.tif --kernel box:3")
    with tifffile.TiffFile("out.ome.tif") as result:
        assert_smoothed(result.asarray(), stack, (1, 2, 3))
        pixels = tifffile.xml2dict(result.ome_metadata)["OME"]["Image"]["Pixels"]
    assert pixels.items() >= sizes.items()
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "GFP"]


def test_colour_planes_stay_apart(apply, tifffile, rng):
    planes = counts(rng, 3, 20, 30)
    tifffile.imwrite("in.tif", planes, photometric="rgb", planarconfig="separate")
    apply("in.tif out.tif --kernel box:3")
    assert_smoothed(tifffile.imread("out.tif"), planes, (1, 2))


def test_a_point_spread_function_takes_the_rank_of_the_filtered_axes(apply, tifffile, rng):
    stack, spread = rng.random((9, 20, 30), np.float32), rng.random((3, 3, 3), np.float32)
    for name, values in {"in": stack, "deep": spread, "flat": spread[0]}.items():
        tifffile.imwrite(f"{name}.tif", values, photometric="minisblack")
    apply("in.tif out.npy --kernel deep.tif")
    np.testing.assert_allclose(np.load("out.npy"), ndimage.convolve(stack, spread), rtol=1e-5)
    apply.refuses("in.tif planes.npy --kernel flat.tif", "shape (3, 3)", "along 3 of its axes", "--axes")
    apply("in.tif planes.npy --kernel flat.tif --axes 1,2")
    np.testing.assert_allclose(np.load("planes.npy"), ndimage.convolve(stack, spread[:1]), rtol=1e-5)


AFFINE = np.array([[0, -2.0, 0, 90], [1.5, 0, 0, -120], [0, 0, 3, -70], [0, 0, 0, 1]])


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_is_filtered_in_space_and_stays_in_place(apply, nibabel, rng, suffix):
    series = counts(rng, 12, 10, 8, 3).astype(np.int16)
    image = nibabel.Nifti1Image(series, AFFINE)
    image.set_qform(AFFINE, "scanner")
    image.header.set_zooms((1.5, 2, 3, 0.7))
    image.to_filename("in" + suffix)
    apply(f"in{suffix} out{suffix} --kernel box:3")
    result = nibabel.load("out" + suffix)
    assert_smoothed(np.asarray(result.dataobj), series, (0, 1, 2))
    assert result.header == nibabel.load("in" + suffix).header


@pytest.mark.parametrize(
    ("flags", "step"),
    [
        ("box:3 --stride 2", 2),
        ("box:3 --mode valid --pool 2 --pool-op mean", 2),
        ("trilinear.npy --mode valid --up 2", 0.5),
    ],
)
def test_voxels_of_a_new_grid_know_where_they_are(apply, nibabel, flags, step):
    def position(affine, shape):
        return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) @ [1, 10, 100]

    image = nibabel.Nifti1Image(position(AFFINE, (12, 10, 8)), AFFINE)
    image.set_qform(AFFINE, "scanner")
    image.to_filename("in.nii")
    np.save("trilinear.npy", np.einsum("i,j,k", *[[0.5, 1, 0.5]] * 3))
    apply(f"in.nii out.nii --kernel {flags}")
    result = nibabel.load("out.nii")
    for affine in (result.get_sform(), result.get_qform()):
        np.testing.assert_allclose(
            result.get_fdata()[1:, 1:, 1:], position(affine, result.shape)[1:, 1:, 1:], atol=1e-2
        )
    assert result.header.get_zooms() == (1.5 * step, 2 * step, 3 * step)


def test_scaled_nifti_keeps_its_bits_and_its_units(apply, nibabel, rng):
    nibabel.Nifti1Image(rng.normal(1000, 0.1, (12, 10, 8)), AFFINE, dtype=np.int16).to_filename("in.nii")
    apply("in.nii out.nii --kernel box:3")
    source, result = nibabel.load("in.nii"), nibabel.load("out.nii")
    assert result.get_data_dtype() == np.int16
    np.testing.assert_allclose(
        result.get_fdata(), ndimage.uniform_filter(source.get_fdata(), 3), rtol=0, atol=1e-3
    )


def test_zarr_keeps_its_layout_and_its_channels(apply, zarr, rng):
    values = counts(rng, 6, 9, 20, 30)
    layout = {"chunks": (1, 4, 5, 15), "shards": (2, 8, 10, 15), "dimension_names": ("c", "z", "y", "x")}
    source = zarr.create_array("in.zarr", data=values, attributes={"unit": "um"}, **layout)
    apply("in.zarr out.zarr --kernel box:3")
    result = zarr.open_array("out.zarr")
    assert_smoothed(result[...], values, (1, 2, 3))
    assert result.metadata == source.metadata


def test_an_array_in_an_ome_zarr_group(apply, zarr, rng):
    values, attributes = counts(rng, 9, 20, 30), {"multiscales": [{"axes": [{"name": n} for n in "cyx"]}]}
    group = zarr.open_group("in.zarr", zarr_format=2, attributes=attributes)
    group.create_array("raw", data=values, chunks=(4, 8, 8))
    apply.refuses("in.zarr out.zarr --kernel box:3", "is a group", str(Path("in.zarr/raw")))
    apply("in.zarr/raw in.zarr/smooth --kernel box:3")
    assert_smoothed(group["smooth"][...], values, (1, 2))


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_written_into_a_group_takes_its_version(apply, zarr, rng, version):
    values = counts(rng, 9, 20, 30)
    np.save("in.npy", values)
    names = (
        {"dimension_names": list("cyx")}
        if version == 2
        else {"attributes": {"_ARRAY_DIMENSIONS": list("cyx")}}
    )
    zarr.create_array("in.zarr", data=values, chunks=(4, 8, 8), zarr_format=5 - version, **names)
    group = zarr.open_group("group.zarr", zarr_format=version)
    apply("in.npy group.zarr/bare --kernel box:3")
    apply("in.zarr group.zarr/named --kernel box:3")
    assert_smoothed(group["bare"][...], values, (0, 1, 2))
    assert_smoothed(group["named"][...], values, (1, 2))
    assert (group["named"].chunks, group["named"].attrs["_ARRAY_DIMENSIONS"]) == ((4, 8, 8), list("cyx"))


def test_a_group_may_hold_a_text_kernel_and_is_never_replaced(apply, zarr, image):
    np.save("in.npy", image)
    zarr.open_group("group.zarr")
    Path("group.zarr/twice.txt").write_text("2")
    apply("in.npy out.npy --kernel group.zarr/twice.txt --axes 0")
    np.testing.assert_array_equal(np.load("out.npy"), 2 * image)
    apply.refuses("in.npy group.zarr --kernel box:1 --force", "not a Zarr array")


def test_a_type_that_cannot_hold_the_result_is_named(apply, image):
    np.save("in.npy", image)
    np.save("complex.npy", 1j * image[:3, :3])
    apply.refuses("in.npy out.npy --kernel box:3 --dtype int24", "--dtype", "int24")
    apply.refuses("in.npy out.npy --kernel complex.npy --dtype int16", "complex, and int16 cannot hold it")
    apply("in.npy out.npy --kernel complex.npy --activation abs")


def test_one_format_becomes_another(apply, zarr, nibabel, tifffile, rng):
    values = counts(rng, 9, 20, 30)
    np.save("0.npy", values)
    names = ["0.npy", "1.zarr", "2.tif", "3.nii", "4.tif", "5.npy"]
    for source, target in pairwise(names):
        apply(f"{source} {target} --kernel box:1")
    np.testing.assert_array_equal(np.load("5.npy"), values, strict=True)


@pytest.mark.parametrize("shape", [(20, 30, 3), (3, 20, 30)])
def test_a_short_axis_of_a_bare_array_is_taken_for_channels(apply, rng, shape):
    values, axis = counts(rng, *shape), shape.index(3)
    np.save("in.npy", values)
    apply("in.npy out.npy --kernel box:3", warns=f"took axis {axis}")
    assert_smoothed(np.load("out.npy"), values, [each for each in range(3) if each != axis])
    apply("in.npy all.npy --kernel box:3 --axes 0,1,2")
    assert_smoothed(np.load("all.npy"), values, (0, 1, 2))


@pytest.mark.parametrize(
    ("dtype", "intercept"), [("int16", 0), ("uint8", -25), ("int32", 0), ("uint16", -25)]
)
def test_a_scaled_niftis_zero_stays_zero(apply, nibabel, rng, dtype, intercept):
    samples = np.full((20, 9, 8), -4 * intercept, dtype)
    samples[:5] += rng.integers(-90, 90, (5, 9, 8)).astype(dtype)
    image = nibabel.Nifti1Image(samples, AFFINE)
    image.header.set_slope_inter(0.25 if intercept else 0.37, intercept)
    image.to_filename("in.nii")
    values = nibabel.load("in.nii").get_fdata()
    apply("in.nii same.nii --kernel box:1")
    np.testing.assert_array_equal(nibabel.load("same.nii").get_fdata(), values)
    for scale in (1, 1e-3, -1e4):
        apply(f"in.nii out.nii --kernel box:3 --scale {scale} --force")
        result, exact = nibabel.load("out.nii", mmap=False), ndimage.uniform_filter(values, 3) * scale
        assert result.get_data_dtype() == dtype and not result.get_fdata()[6:].any()
        np.testing.assert_allclose(
            result.get_fdata(), exact, atol=1.01 * abs(exact).max() / np.iinfo(dtype).max
        )


def test_a_niftis_times_follow_the_grid_and_its_place_is_missed_elsewhere(apply, nibabel, rng):
    image = nibabel.Nifti1Image(counts(rng, 5, 6, 7, 8), AFFINE)
    image.header.set_zooms((1.5, 2, 3, 0.5))
    image.header.set_dim_info(slice=2)
    image.header["slice_code"] = 1
    image.to_filename("in.nii")
    apply("in.nii out.nii --kernel box:3 --axes 2,3 --mode valid --stride 2", warns="out.nii: slice timing")
    header = nibabel.load("out.nii").header
    assert (header["toffset"], header.get_zooms()[3], header["slice_code"]) == (0.5, 1, 0)
    apply("in.nii out.npy --kernel box:1", warns="place in the scanner, voxel size")


def test_an_ome_tiff_that_lists_images_in_other_files(apply, tifffile, rng):
    def write(planes):
        sizes = f'SizeX="9" SizeY="8" SizeZ="{planes}" SizeC="1" SizeT="1" PhysicalSizeX="0.5"'
        start = f'<Image><Pixels DimensionOrder="XYZCT" Type="uint16" {sizes}>'
        places = ("<TiffData/>", '<TiffData><UUID FileName="other.ome.tif">urn:uuid:2</UUID></TiffData>')
        images = "".join(f"{start}{place}</Pixels></Image>" for place in places)
        tifffile.imwrite(
            "in.tif", plane, description=f'<?xml version="1.0"?><OME>{images}</OME>', metadata=None
        )

    plane = counts(rng, 8, 9)
    write(planes=1)
    apply("in.tif out.tif --kernel box:3", warns="out.tif: other OME images")
    with tifffile.TiffFile("out.tif") as result:
        assert_smoothed(result.asarray(), plane, (0, 1))
        assert 'PhysicalSizeX="0.5"' in result.ome_metadata
    write(planes=2)
    apply.refuses("in.tif more.tif --kernel box:3", "planes are missing")


def test_imagejs_calibration_and_origin(apply, tifffile, rng):
    samples = counts(rng, 8, 9) + np.uint16(31_000)
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0, "xorigin": 6, "Labels": ["first"]}
    tifffile.imwrite("in.tif", samples, imagej=True, metadata=metadata)
    for flags, offset in {"": 32768, "--dtype float32": 0}.items():
        apply(f"in.tif out.tif --kernel box:1 --scale -1 --stride 2 --force {flags}", warns="ImageJ Labels")
        with tifffile.TiffFile("out.tif") as result:
            np.testing.assert_array_equal(result.asarray(), 32768.0 - samples[::2, ::2] + offset)
            assert (result.imagej_metadata.get("c0", 0), result.imagej_metadata["xorigin"]) == (-offset, 3)


@pytest.mark.parametrize("suffix", [".tif", ".nii", ".png"])
def test_no_format_holds_bfloat16(apply, image, suffix):
    np.save("in.npy", image)
    apply.refuses(f"in.npy out{suffix} --kernel box:1 --dtype bfloat16", "it takes float16 or float32")
