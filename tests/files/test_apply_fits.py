"""FITS, read back with astropy."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from faltung._files.sink import Sink
from faltung._routes import slabs

fits = pytest.importorskip("astropy.io.fits")
wcs = pytest.importorskip("astropy.wcs")

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")

SAME, DOUBLE = "--kernel box:1", "--kernel box:1 --scale 2"


def write(name, samples, kind=fits.PrimaryHDU, checksum=False, **cards):
    """The samples are stored as they are, whatever the cards say of them."""
    hdu = kind(samples)
    hdu.header.update(cards)
    hdus = [hdu] if isinstance(hdu, fits.PrimaryHDU) else [fits.PrimaryHDU(), hdu]
    fits.HDUList(hdus).writeto(name, checksum=checksum, overwrite=True)


def hdu_bytes(name):
    whole = Path(name).read_bytes()
    with fits.open(name) as hdus:
        places = [hdu.fileinfo() for hdu in hdus]
    return [whole[each["hdrLoc"] : each["datLoc"] + each["datSpan"]] for each in places]


@pytest.fixture
def exposure(apply, image):
    hdus = [
        fits.PrimaryHDU(header=fits.Header({"TELESCOP": "Hale", "NEXTEND": 4})),
        fits.ImageHDU(image, fits.Header({"BUNIT": "Jy", "HISTORY": "flat-fielded"}), "SCI", ver=1),
        fits.BinTableHDU.from_columns([fits.Column("runs", "PJ()", array=[[1], [2, 3]])], name="STARS"),
        fits.ImageHDU(-image, name="SCI", ver=2),
        fits.ImageHDU(np.ones(image.shape, np.uint16), name="DQ"),
    ]
    fits.HDUList(hdus).writeto("in.fits", checksum=True)


def test_an_image_is_filtered_in_slabs_and_keeps_its_header(apply, image, weights, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 8000)
    cards = {"OBJECT": "M31 " * 30 + "end", "HIERARCH ESO DET DIT": 1.5, "COMMENT": "one", "HISTORY": "two"}
    write("in.fits", image, checksum=True, DATAMIN=-99.0, DATAMAX=99.0, **cards)
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(weights, name="PSF")]).writeto("psf.fits")
    apply("in.fits out.fits --kernel psf.fits/psf")
    with fits.open("out.fits") as (hdu,):
        hdu.verify("exception")
        assert (hdu.verify_checksum(), hdu.verify_datasum()) == (1, 1)
        np.testing.assert_allclose(hdu.data, ndimage.convolve(image, weights), atol=1e-12)
        assert [hdu.header["DATAMIN"], hdu.header["DATAMAX"]] == pytest.approx(
            [hdu.data.min(), hdu.data.max()]
        )
        assert {key: str(hdu.header[key]) for key in cards} == {key: str(it) for key, it in cards.items()}


@pytest.mark.parametrize("member", ["sci,1", "1"])
def test_the_other_hdus_are_kept_byte_for_byte(apply, exposure, image, member):
    before = hdu_bytes("in.fits")
    os.chmod("in.fits", 0o600)
    apply(f"in.fits/{member} in.fits {DOUBLE} --force")
    after = hdu_bytes("in.fits")
    assert after[:1] + after[2:] == before[:1] + before[2:]
    np.testing.assert_array_equal(fits.getdata("in.fits", "SCI", 1), 2 * image)
    assert os.stat("in.fits").st_mode & 0o777 == 0o600


def test_a_named_output_joins_its_file(apply, exposure, image):
    before = hdu_bytes("in.fits")
    apply(f"in.fits/SCI,2 in.fits/smooth {DOUBLE}")
    assert hdu_bytes("in.fits")[1:-1] == before[1:]
    with fits.open("in.fits") as hdus:
        assert (hdus[0].header["NEXTEND"], hdus[0].verify_checksum()) == (5, 1)
    np.testing.assert_array_equal(fits.getdata("in.fits", "SMOOTH"), -2 * image)
    apply.refuses(f"in.fits/1 in.fits/SMOOTH {SAME}", "in.fits/SMOOTH exists; --force")
    apply(f"in.fits/1 in.fits/SCI,2 {DOUBLE} --force")
    np.testing.assert_array_equal(fits.getdata("in.fits", "SCI", 2), 2 * image)
    apply(f"in.fits/1 new.fits/ONLY {SAME}")
    with fits.open("new.fits") as (primary, only):
        assert (primary.header["TELESCOP"], only.name, only.header["BUNIT"]) == ("Hale", "ONLY", "Jy")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            "in.fits out.fits",
            "holds 3 images; name one of its images: in.fits/SCI,1, in.fits/SCI,2, in.fits/DQ",
        ),
        (
            "in.fits/SCI out.fits",
            "2 HDUs are named SCI; name one of its images: in.fits/SCI,1, in.fits/SCI,2",
        ),
        ("in.fits/ERR out.fits", "it has no HDU ERR; name one"),
        ("in.fits/STARS out.fits", "STARS holds no image"),
        ("in.fits/0 out.fits", "0 holds no image"),
        ("none.fits/SCI out.fits", "none.fits does not exist"),
        ("in.fits/1 in.fits/STARS --force", "is no image"),
        ("in.fits/1 in.fits/9", "or the number 5"),
        ("in.fits/1 out.fits --dtype complex64", "FITS cannot hold complex64"),
    ],
)
def test_a_wrong_name_or_type_is_refused(apply, exposure, arguments, cause):
    apply.refuses(f"{arguments} {SAME}", cause)


def test_warnings_name_what_is_dropped_or_left_behind(apply, exposure, image):
    apply(f"in.fits/1 out.fits {SAME} --stride 2", warns="on the old grid: SCI,2, DQ")
    with fits.open("in.fits") as hdus:
        hdus[1].header["CRPIX1"] = 1
        hdus[:3].writeto("one.fits", checksum=True)
    apply(f"one.fits new.fits/A {SAME}", warns="dropped from new.fits/A: the other HDUs\n")
    apply(f"one.fits out.npy {SAME}", warns="world coordinates, header keywords, the other HDUs")
    np.testing.assert_array_equal(np.load("out.npy"), image)
    apply(f"one.fits one.fits/A {SAME}")


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint32", "uint64"])
def test_integers_of_the_other_sign_keep_their_type(apply, dtype):
    limits = np.iinfo(dtype)
    samples = np.array([limits.min, 0, 1, 100, min(limits.max, 2**53)], dtype)
    write("in.fits", samples)
    apply("in.fits out.fits --kernel 1")
    apply("out.fits out.npy --kernel 1")
    apply("out.npy back.fits --kernel 1")
    for found in (fits.getdata("out.fits"), np.load("out.npy"), fits.getdata("back.fits")):
        np.testing.assert_array_equal(found, samples, strict=True)


@pytest.mark.parametrize("kind", [fits.PrimaryHDU, fits.CompImageHDU])
def test_scaled_values_are_filtered_and_blanks_are_missing(apply, rng, kind):
    stored = rng.integers(-900, 900, (12, 14), np.int16)
    stored[5, 6] = -999
    write("in.fits", stored, kind, BSCALE=0.25, BZERO=100.0, BLANK=-999, DATAMAX=0.0)
    values = np.where(stored == -999, np.nan, stored * 0.25 + 100)
    expected = ndimage.correlate(values, np.ones((3, 3)) / 9) + 1
    apply("in.fits out.fits --kernel box:3 --bias 1")
    raw, header = fits.getdata("out.fits", header=True, do_not_scale_image_data=True)
    assert (raw.dtype.name, header["BSCALE"], header["BZERO"], header["BLANK"]) == ("int16", 0.25, 100, -999)
    np.testing.assert_array_equal(raw, np.where(np.isnan(expected), -999, np.rint((expected - 100) * 4)))
    assert header["DATAMAX"] == raw.max() * 0.25 + 100
    apply(
        "in.fits out.fits --kernel box:3 --bias 1 --dtype float64 --force",
        warns="GZIP_2" * (kind is not fits.PrimaryHDU),
    )
    found, header = fits.getdata("out.fits", header=True)
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert "BLANK" not in header and header.get("BSCALE", 1) == 1


def test_blank_is_the_stored_sample_of_an_unsigned_image(apply):
    write("in.fits", np.array([0, 1, -32768, 3, 4], np.int16), BZERO=32768, BLANK=-32768)
    apply("in.fits out.fits --kernel 0.5,0.5,0.5 --mode valid --nan omit --normalize")
    np.testing.assert_array_equal(fits.getdata("out.fits", do_not_scale_image_data=True), [0, 2, 4])
    assert fits.getval("out.fits", "BLANK") == -32768


def test_floats_that_become_integers_get_a_blank_only_for_nan(apply):
    for last, has_blank in ((np.nan, True), (3, False)):
        write("in.fits", np.array([1.0, 2.0, last]))
        apply("in.fits out.fits --kernel 1 --dtype int16 --force")
        assert ("BLANK" in fits.getheader("out.fits")) == has_blank
        np.testing.assert_array_equal(fits.getdata("out.fits"), [1, 2, last])


SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 30.0, "CRVAL2": 40.0, "CRPIX1": 9.5, "CRPIX2": 7}
SIZES = {"CDELT1": -0.002, "CDELT2": 0.001}
CD = {"CD1_1": -0.002, "CD1_2": 0.0005, "CD2_1": 0.0007, "CD2_2": 0.001}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 3, "B_ORDER": 2, "AP_ORDER": 2}
SIP |= {"BP_ORDER": 2, "A_2_1": 1e-4, "A_0_2": 2e-3, "B_1_1": -1e-3, "AP_1_1": 3e-3, "BP_2_0": 1e-3}
ALTERNATE = {"CTYPE1A": "X", "CTYPE2A": "Y", "CRVAL1A": 5.0, "PC1_2A": 0.5}
DESCRIPTIONS = [
    SKY | SIZES | {"CROTA2": 25.0},
    SKY | SIZES | {"PC1_2": 0.3, "PC2_1": -0.2, "PC2_2": 0.9} | ALTERNATE,
    SKY | SIZES | {"PC001002": 0.3, "PC002001": -0.2},
    SKY | CD | SIP,
    {"CTYPE1": "LINEAR", "CTYPE2": "LINEAR", "CD1_1": 2.0, "LTV1": -10.0, "LTM1_1": 0.5},
]


@pytest.mark.parametrize(
    "flags",
    [
        "--kernel box:3 --stride 2,3",
        "--kernel box:3,5 --mode valid --pool 2 --pool-op mean",
        "--kernel box:3 --mode full",
        "--kernel box:3 --pad '4,0;2,1'",
        "--kernel '1,2,1;2,4,2;1,2,1' --up 2 --scale 0.25",
    ],
)
def test_world_coordinates_follow_the_grid(apply, flags):
    """The samples are their own positions, which a symmetric kernel leaves as they are."""
    positions = np.indices((20, 24), float)[::-1]
    for cards in DESCRIPTIONS:
        write("in.fits", positions, **cards)
        apply(f"in.fits out.fits {flags} --axes 1,2 --boundary constant --cval nan --force")
        found, new = fits.getdata("out.fits", header=True)
        is_inside = ~np.isnan(found[0])
        assert is_inside.sum() > 40
        old, before, after = fits.getheader("in.fits"), found[:, is_inside], np.nonzero(is_inside)[::-1]
        old["NAXIS"] = new["NAXIS"] = 2
        for key in " A" if "CTYPE1A" in cards else " ":
            was, now = (wcs.WCS(each, key=key) for each in (old, new))
            np.testing.assert_allclose(
                now.all_pix2world(*after, 0), was.all_pix2world(*before, 0), atol=1e-10
            )
        if "AP_ORDER" in cards:  # the inverse polynomials move the same points to the same places
            places = [
                each.wcs_pix2world(each.sip_foc2pix(np.transpose(at) + 1 - each.wcs.crpix, 1), 1)
                for each, at in ((now, after), (was, before))
            ]
            np.testing.assert_allclose(*places, atol=1e-10)
        if "LTV1" in cards:
            physical = [(after[n] + 1 - new[f"LTV{n + 1}"]) / new[f"LTM{n + 1}_{n + 1}"] for n in (0, 1)]
            np.testing.assert_allclose(physical, [(before[0] + 1 + 10) / 0.5, before[1] + 1])


def test_what_cannot_follow_a_new_grid_is_refused_or_dropped(apply, image):
    for card in ({"CPDIS1": "Lookup"}, {"AMDX1": 67.0}):
        write("in.fits", image, **SKY, **card)
        apply.refuses(f"in.fits out.fits {SAME} --stride 2", *card, "cannot follow a new grid")
        apply(f"in.fits same.fits {SAME} --force")
        assert all(fits.getval("same.fits", key) == value for key, value in (SKY | card).items())
    write("in.fits", image, DATASEC="[3:50,1:40]")
    apply(f"in.fits out.fits {SAME} --stride 2", warns="old grid: DATASEC")
    assert not {"DATASEC", "CRPIX1"} & set(fits.getheader("out.fits"))


def test_inherited_world_coordinates_follow_the_grid(apply, image):
    primary = fits.PrimaryHDU(header=fits.Header(SKY | SIZES))
    fits.HDUList([primary, fits.ImageHDU(image, fits.Header({"INHERIT": True}))]).writeto("in.fits")
    apply(f"in.fits out.fits {SAME} --stride 2")
    was, now = (wcs.WCS(fits.getheader("out.fits", number)) for number in (0, 1))
    np.testing.assert_allclose(now.all_pix2world(3, 4, 0), was.all_pix2world(6, 8, 0), atol=1e-10)


@pytest.mark.parametrize("cards", [{"CPDIS1": "Lookup"}, {"CTYPE1": "WAVE-TAB", "PS1_0": "WCSDVARR"}])
def test_the_tables_of_world_coordinates_are_no_images_and_are_missed(apply, image, cards):
    hdus = [fits.PrimaryHDU(image, fits.Header(cards)), fits.ImageHDU(np.ones((3, 3)), name="WCSDVARR")]
    fits.HDUList(hdus).writeto("in.fits")
    apply(f"in.fits out.fits {SAME}")
    apply(f"in.fits/0 out.fits/MORE {SAME}")
    apply(f"in.fits/0 new.fits/MORE {SAME}", warns="the HDUs with the tables of its world coordinates")


def test_a_cube_with_one_stokes_plane_has_its_channels_along_the_spectrum(apply, rng):
    cube, beams = rng.standard_normal((1, 6, 8, 9)), rng.standard_normal((1, 6, 3, 3))
    for name, samples in (("cube.fits", cube), ("beams.fits", beams), ("point.fits", cube[..., :1, :1])):
        write(name, samples, **SKY, CTYPE3="FREQ", CTYPE4="STOKES")
    apply("cube.fits out.fits --kernel beams.fits --scale 1,2,3,4,5,6")
    expected = [ndimage.convolve(cube[0, n], beams[0, n]) * (n + 1) for n in range(6)]
    np.testing.assert_allclose(fits.getdata("out.fits")[0], expected, atol=1e-12)
    apply("point.fits line.fits --kernel box:3", warns="for channels")
    expected = ndimage.uniform_filter(cube[0, :, 0, 0], 3)
    np.testing.assert_allclose(fits.getdata("line.fits").ravel(), expected, atol=1e-12)


def test_several_hdus_go_into_one_copy_and_each_only_once(apply, exposure, image):
    apply(f"in.fits/1 in.fits/SCI,2 in.fits/dq out {DOUBLE} --stride 2")
    for name, before in ((("SCI", 1), image), (("SCI", 2), -image), ("DQ", np.ones(image.shape))):
        np.testing.assert_array_equal(fits.getdata("out/in.fits", name), 2 * before[::2, ::2])
    apply.refuses(f"in.fits/DQ in.fits/4 . {DOUBLE} --force", "would both be written")


def test_a_change_to_a_file_being_filtered_in_place_is_not_undone(apply, exposure, image, monkeypatch):
    def racing(sink, box, results, write=Sink.__setitem__):
        os.replace(shutil.copy("theirs.fits", "new.fits"), "in.fits")
        write(sink, box, results)

    apply(f"in.fits/DQ theirs.fits {DOUBLE}")
    monkeypatch.setattr(Sink, "__setitem__", racing)
    status, said = apply._run(f"in.fits/1 in.fits {DOUBLE} --force")
    assert status == 1 and "another program changed it meanwhile" in said
    assert hdu_bytes("in.fits") == hdu_bytes("theirs.fits")


def test_a_cube_is_filtered_plane_by_plane_and_a_spectrum_along_its_length(apply, rng):
    cube = rng.standard_normal((1, 6, 8, 9))
    write("cube.fits", cube, **SKY, CTYPE3="FREQ-LSR", CRPIX3=1.0, CDELT3=5.0)
    apply("cube.fits out.fits --kernel box:3")
    np.testing.assert_allclose(
        fits.getdata("out.fits"), ndimage.uniform_filter(cube, (1, 1, 3, 3)), atol=1e-12
    )
    apply(f"cube.fits binned.fits {SAME} --axes 1 --pool 2 --pool-op mean")
    assert [fits.getval("binned.fits", key) for key in ("CRPIX3", "CDELT3", "CRPIX1")] == [0.75, 10, 9.5]
    write("line.fits", cube.ravel(), CTYPE1="WAVE")
    apply("line.fits out.fits --kernel box:3 --force")
    np.testing.assert_allclose(fits.getdata("out.fits"), ndimage.uniform_filter(cube.ravel(), 3), atol=1e-12)


@pytest.mark.parametrize(
    ("algorithm", "dtype", "bias", "becomes"),
    [
        ("RICE_1", "uint16", 40_000, "RICE_1"),
        ("HCOMPRESS_1", "int16", 1, "HCOMPRESS_1"),
        ("PLIO_1", "int16", 1, "PLIO_1"),
        ("PLIO_1", "int16", -500, "RICE_1"),
        ("RICE_1", "float64", 1, "GZIP_2"),
    ],
)
def test_tiles_are_compressed_again_without_loss(apply, rng, algorithm, dtype, bias, becomes):
    samples = rng.uniform(0, 999, (24, 32)).astype(dtype)
    hdu = fits.CompImageHDU(samples, name="SCI", compression_type=algorithm, tile_shape=(8, 16))
    hdu.writeto("in.fits", checksum=True)
    apply(f"in.fits out.fits {SAME} --bias {bias}", warns=becomes * (becomes != algorithm))
    np.testing.assert_array_equal(fits.getdata("out.fits", "SCI"), fits.getdata("in.fits") + bias)
    with fits.open("out.fits", disable_image_compression=True) as (_, table):
        assert [table.header[key] for key in ("ZCMPTYPE", "ZTILE2", "ZTILE1")] == [becomes, 8, 16]
        assert (table.verify_checksum(), table.verify_datasum()) == (1, 1)


def test_the_ending_packs_and_unpacks(apply, image):
    image[3, 4] = np.nan
    write("a.fits", image, OBJECT="M1")
    for source, target, kind in (
        ("a.fits", "b.fits.gz", fits.PrimaryHDU),
        ("b.fits.gz", "c.fits.fz", fits.CompImageHDU),
        ("c.fits.fz", "d.FIT", fits.PrimaryHDU),
    ):
        apply(f"{source} {target} {SAME}")
        with fits.open(target) as hdus:
            assert (type(hdus[-1]), hdus[-1].header["OBJECT"]) == (kind, "M1")
            np.testing.assert_array_equal(hdus[-1].data, image)
    assert gzip.decompress(Path("b.fits.gz").read_bytes()) == Path("a.fits").read_bytes()


def test_damage_is_refused(apply, exposure):
    whole, second = Path("in.fits").read_bytes(), len(b"".join(hdu_bytes("in.fits")[:2]))
    packed = gzip.compress(whole)
    for name, damaged, cause in (
        ("a.fits", whole[:7000] + b"?" + whole[7001:], "DATASUM"),
        ("a.fits", whole.replace(b"'Jy ", b"'mJy"), "CHECKSUM"),
        ("a.fits", whole[:second] + bytes(2880) + whole[second + 2880 :], "HDU 2 is truncated or damaged"),
        ("a.fits", whole[:-4000], "truncated"),
        ("a.fits", whole[: second + 500], "truncated"),
        ("a.fits", whole.replace(b"        40", b"9999999999"), "its header claims"),
        ("a.fits", whole.replace(b"        40", b"       -40"), "damaged"),
        ("a.fits", whole[:29] + b"F" + whole[30:], "it has SIMPLE = F"),
        ("a.fits", whole[:29] + b"1" + whole[30:], "it takes SIMPLE = T"),
        ("a.fits", b"", "it is empty"),
        ("a.fits", packed, "the ending .gz"),
        ("a.fits.gz", packed[:-8] + bytes(4) + packed[-4:], "CRC"),
    ):
        Path(name).write_bytes(damaged)
        apply.refuses(f"{name}/1 out.fits {SAME}", f"cannot read {name}/1 as FITS", cause)


def test_a_file_that_strays_from_the_standard_is_read(apply, image):
    write("in.fits", image, NOTE=1, CRPIX1=2)
    whole = Path("in.fits").read_bytes()[: 2880 + image.nbytes]
    Path("in.fits").write_bytes(whole.replace(b"NOTE    =     ", b"note    = a\xb0 b"))
    apply(f"in.fits in.fits/NEW {DOUBLE}")
    with pytest.warns(match="non-ASCII"), fits.open("in.fits") as hdus:
        np.testing.assert_array_equal(hdus["NEW"].data, 2 * image)
    Path("in.fits").write_bytes(whole.replace(b"CRPIX1  =  ", b"CRPIX1  = ?"))
    apply.refuses(f"in.fits out.fits {SAME} --stride 2", "CRPIX1")
