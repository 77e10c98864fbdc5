"""GeoTIFF: missing data, scale and offset, and the place on the map."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

tifffile = pytest.importorskip("tifffile")

SCALE, TIE_POINTS, TRANSFORMATION, KEYS, KEY_TEXT, RPC = 33550, 33922, 34264, 34735, 34737, 50844
METADATA, NODATA = 42112, 42113
GRIDS = ["--stride 2,3", "--mode valid", "--mode full --stride 2", "--mode valid --pool 2,3 --pool-op mean"]


def write(samples, tags, path="in.tif", **keywords):
    extra = [
        (code, "s", 0, value) if isinstance(value, str) else (code, "dH"[code == KEYS], len(value), value)
        for code, value in tags.items()
    ]
    tifffile.imwrite(path, samples, extratags=extra, metadata=None, **keywords)


def read(path="out.tif"):
    with tifffile.TiffFile(path) as file:
        return file.pages[0].asarray(), {tag.code: tag.value for tag in file.pages[0].tags}


def box(values):
    return ndimage.correlate(values, np.full((3, 3), 1 / 9), axes=(0, 1))


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("f4", "-9999"),
        ("f4", "nan"),
        ("f4", "-3.40282e+38"),
        ("i2", "-32768"),
        ("u1", "0"),
        ("i4", "-9999.0"),
    ],
)
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_missing_samples_count_as_nan_and_stay_missing(apply, rng, dtype, text, compression):
    heights = rng.integers(1, 200, (20, 30)).astype(float)
    heights[4, 5] = heights[10:15, 20:25] = np.nan
    write(np.nan_to_num(heights, nan=float(text)).astype(dtype), {NODATA: text}, compression=compression)
    known = box(np.isfinite(heights) * 1.0)
    filled = box(np.nan_to_num(heights)) / np.where(known > 0, known, np.nan)
    for rule, exact in {"propagate": box(heights), "omit": filled, "keep": filled + 0 * heights}.items():
        apply(f"in.tif out.tif --kernel box:3 --nan {rule} --force")
        samples, tags = read()
        values = np.where(samples == np.array(float(tags[NODATA]), dtype), np.nan, samples)
        np.testing.assert_allclose(values, exact, atol=0.501)
        assert samples.dtype == dtype


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_no_result_lands_on_the_marker(apply, dtype):
    write(np.array([[-1, 1, -1, 1]] * 2, dtype), {NODATA: "0"})
    apply("in.tif out.tif --kernel 1,1 --axes 1 --mode valid")
    assert (read()[0] != 0).all() and np.abs(read()[0]).max() <= 1


def test_other_types_and_formats_still_mark_what_is_missing(apply):
    write(np.array([[-9999, 7]] * 2, "i2"), {NODATA: "-9999"})
    apply("in.tif out.tif --kernel box:1 --dtype uint8")
    assert (read()[0][0].tolist(), read()[1][NODATA]) == ([255, 7], "255")
    apply("in.tif floats.npy --kernel box:1 --dtype float32")
    np.testing.assert_array_equal(np.load("floats.npy")[0], [np.nan, 7])
    apply("in.tif whole.npy --kernel box:1", warns="the note that -9999 means missing data")


def test_the_tiles_that_a_sparse_file_leaves_out_are_missing(apply):
    tiles = iter([np.ones((16, 16), "i2"), None])
    write(tiles, {NODATA: "-9999.0"}, shape=(16, 32), dtype="i2", tile=(16, 16), compression="zlib")
    apply("in.tif out.tif --kernel box:1")
    assert read()[0][0].tolist() == [1] * 16 + [-9999] * 16


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_mask_is_honoured_and_overviews_go(apply, rng, compression):
    colours, valid = rng.integers(0, 256, (20, 30, 3), np.uint8), rng.random((20, 30)) > 0.02
    with tifffile.TiffWriter("in.tif") as file:
        file.write(colours, compression=compression, metadata=None)
        file.write(valid, subfiletype=4, metadata=None)
        file.write(colours[::5, ::5], subfiletype=1, metadata=None)
        file.write(valid[::5, ::5], subfiletype=5, metadata=None)
    apply("in.tif out.tif --kernel box:3", warns="overviews")
    with tifffile.TiffFile("out.tif") as file:
        result, mask = (page.asarray() for page in file.pages)
        assert file.pages[1].is_mask and NODATA not in file.pages[0].tags
    exact = box(np.where(valid[..., None], colours, np.nan))
    np.testing.assert_allclose(np.where(mask[..., None], result, np.nan), exact, atol=0.501)


def test_each_band_is_filtered_in_its_own_units(apply, rng):
    items = [("scale", 0, 0.5), ("offset", 0, -100), ("scale", 1, 0.25)]
    xml = "".join(f'<Item name="{r.upper()}" sample="{s}" role="{r}">{v}</Item>' for r, s, v in items)
    xml += '<Item name="STATISTICS_MEAN" sample="0">3</Item><Item name="SENSOR">own</Item>'
    samples = rng.integers(0, 999, (20, 30, 2), np.int16)
    write(samples, {METADATA: f"<GDALMetadata>{xml}</GDALMetadata>"}, planarconfig="contig")
    exact = 2 * (samples * [0.5, 0.25] + [-100, 0])
    apply("in.tif out.tif --kernel box:1 --scale 2")
    result, tags = read()
    np.testing.assert_array_equal(result * [0.5, 0.25] + [-100, 0], exact)
    assert result.dtype == np.int16 and "STATISTICS" not in tags[METADATA] and "0.25" in tags[METADATA]
    apply("in.tif out.tif --kernel box:1 --scale 2 --dtype float32 --force")
    result, tags = read()
    np.testing.assert_array_equal(result, exact)
    assert "SENSOR" in tags[METADATA] and "role" not in tags[METADATA]


def test_what_gdal_keeps_beside_a_tiff_is_honoured(apply):
    write(np.array([[-9, 4, 6]] * 2, "i2"), {NODATA: "4"})
    band = "<NoDataValue>-9.0E+00</NoDataValue><Offset>1</Offset><Scale>0.5</Scale>"
    Path("in.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>'
    )
    write(np.array([[255] * 3, [255, 255, 0]], "u1"), {}, "in.tif.msk")
    apply("in.tif out.tif --kernel box:1", warns="the file in.tif.aux.xml")
    apply("out.tif out.npy --kernel box:1")
    np.testing.assert_array_equal(np.load("out.npy"), [[np.nan, 3, 4], [np.nan, 3, np.nan]])


def test_a_mask_inside_lerc_is_not_read_as_zeros(apply):
    imagecodecs = pytest.importorskip("imagecodecs")
    heights = np.full((16, 16), 7, "f4")
    write(heights, {}, compression="lerc")
    apply("in.tif out.tif --kernel box:1")
    strips = iter([imagecodecs.lerc_encode(heights, masks=np.eye(16) == 0)])
    write(strips, {}, shape=(16, 16), dtype="f4", compression="lerc")
    apply.refuses("in.tif masked.tif --kernel box:1", "masks missing data")


def on_the_map(tags, shape):
    """Eastings and northings of the pixels' centres."""
    rows, columns = np.indices(shape) + (0.5 if tags[KEYS][7] == 1 else 0)
    if TRANSFORMATION in tags:
        matrix = np.reshape(tags[TRANSFORMATION], (4, 4))[:2, [0, 1, 3]]
    elif SCALE in tags:
        (column, row, _, east, north, _), (width, height, _) = tags[TIE_POINTS], tags[SCALE]
        matrix = np.array([[width, 0, east - column * width], [0, -height, north + row * height]])
    else:
        points = np.reshape(tags[TIE_POINTS], (3, 6))
        matrix = np.linalg.solve(points[:, :3] + np.array([0, 0, 1]), points[:, 3:5]).T
    return np.dstack([columns, rows, np.ones(shape)]) @ matrix.T


@pytest.mark.parametrize("flags", GRIDS)
@pytest.mark.parametrize("raster_type", [1, 2])
@pytest.mark.parametrize(
    "place",
    [
        {SCALE: (30, 20, 0), TIE_POINTS: (2, 3, 0, 5e5, 4e6, 0)},
        {TRANSFORMATION: (30, 5, 0, 5e5, 4, -20, 0, 4e6, 0, 0, 0, 0, 0, 0, 0, 1)},
        {TIE_POINTS: (0, 0, 0, 5e5, 4e6, 0, 10, 0, 0, 500_300, 4e6, 0, 0, 10, 0, 500_020, 3_999_800, 0)},
    ],
)
def test_pixels_of_a_new_grid_know_where_they_are(apply, place, raster_type, flags):
    tags = {**place, KEYS: (1, 1, 0, 2, 1025, 0, 1, raster_type, 1026, KEY_TEXT, 5, 0), KEY_TEXT: "Here|"}
    write(on_the_map(tags, (20, 30)), tags, planarconfig="contig", byteorder=">")
    apply(f"in.tif out.tif --kernel box:3 {flags}")
    result, moved = read()
    assert (moved[KEYS], moved[KEY_TEXT]) == (tags[KEYS], "Here|")
    inside = np.s_[2:-2, 2:-2]
    np.testing.assert_allclose(result[inside], on_the_map(moved, result.shape[:2])[inside], rtol=0, atol=1e-6)


@pytest.mark.parametrize("flags", ["", "--mode full --stride 3,1", "--mode valid", "--mode causal"])
def test_pixels_of_a_finer_grid_know_where_they_are(apply, flags):
    tags = {SCALE: (30, 20, 0), TIE_POINTS: (2, 3, 0, 5e5, 4e6, 0), KEYS: (1, 1, 0, 1, 1025, 0, 1, 1)}
    write(on_the_map(tags, (20, 30)), tags, planarconfig="contig")
    np.save("bilinear.npy", np.outer([1, 2, 1], [1, 2, 3, 2, 1]) / 6)
    apply(f"in.tif out.tif --kernel bilinear.npy --up 2,3 {flags}")
    result, moved = read()
    inside = np.s_[4:-4, 4:-4]
    np.testing.assert_allclose(result[inside], on_the_map(moved, result.shape[:2])[inside], rtol=0, atol=1e-6)


def test_a_sensor_model_follows_the_grid(apply):
    write(np.ones((20, 30), "u1"), {RPC: (0, 0, 10, 16, 0, 0, 0, 10, 15, *[1] * 83)})
    apply("in.tif out.tif --kernel box:3 --mode valid --stride 2,3")
    assert read()[1][RPC][2:9] == (4.5, 5, 0, 0, 0, 5, 5)


def test_one_warning_names_all_that_is_dropped(apply):
    write(np.ones((8, 9), "u1"), {SCALE: (1, 1, 0), 315: "Artist", 65000: "private"})
    Path("in.tfw").write_text("1")
    apply("in.tif out.png --kernel box:1", warns="georeferencing, text tags, tag 65000, the file in.tfw\n")
    Path("out.tif.ovr").write_text("earlier")
    apply("in.tif out.tif --kernel box:1", warns="may not fit the new out.tif: out.tif.ovr")
    assert read()[1][315] == "Artist"
