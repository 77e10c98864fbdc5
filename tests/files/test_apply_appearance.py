"""An identity kernel changes nothing that a viewer shows, and clear pixels lend no colour."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

imagecodecs = pytest.importorskip("imagecodecs")
tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")
ImageCms = pytest.importorskip("PIL.ImageCms")

EXIF_DIRECTORY, MAKER_NOTE, PIXELS_WIDE, PIXELS_HIGH, MODEL = 34665, 37500, 40962, 40963, 272


def write_png(samples, bits, colour_type, pack=zlib.compress, **chunks):
    rows = np.unpackbits(samples.astype(">u2")[..., None].view("u1"), -1)[..., -bits:].reshape(
        len(samples), -1
    )
    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], bits, colour_type, 0, 0, 0)
    pixels = pack(np.pad(np.packbits(rows, -1), ((0, 0), (1, 0))).tobytes())
    with open("in.png", "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for name, body in {"IHDR": header, **chunks, "IDAT": pixels, "IEND": b""}.items():
            named = name.encode() + body
            file.write(struct.pack(">I", len(body)) + named + struct.pack(">I", zlib.crc32(named)))


def libpng(path="out.png"):
    return imagecodecs.png_decode(Path(path).read_bytes())


def shown(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"), int)


def write_packed(samples, bits, photometric):
    if bits not in (1, 8):
        pytest.importorskip("imagecodecs", "2026.3.6", "earlier ones cannot pack samples")
    tifffile.imwrite("in.tif", samples, photometric=photometric, bitspersample=bits)


@pytest.mark.parametrize("output", ["out.png", "out.tif"])
@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_greys_look_the_same(apply, rng, bits, photometric, output):
    samples = rng.integers(0, 2**bits, (9, 11)).astype(bool if bits == 1 else "u1")
    write_packed(samples, bits, photometric)
    apply(f"in.tif {output} --kernel box:1")
    np.testing.assert_array_equal(shown(output), shown("in.tif"))


def test_white_as_zero_is_filtered_as_brightness(apply):
    tifffile.imwrite("in.tif", np.full((4, 5), 55, "u1"), photometric="miniswhite")
    for flags in ("out.tif", "wide.tif --dtype float32", "out.png"):
        apply(f"in.tif {flags} --kernel box:1 --scale 0.5")
        assert (shown(flags.split()[0]) == 100).all()


@pytest.mark.parametrize("bits", [10, 12])
def test_odd_depths_keep_their_white(apply, rng, bits):
    white = 2**bits - 1
    samples = rng.integers(0, white, (9, 11, 4), "u2", endpoint=True)
    write_packed(samples, bits, "rgb")
    apply("in.tif out.png --kernel box:1")
    np.testing.assert_array_equal(libpng(), np.rint(samples / white * 65535))
    apply("in.tif out.tif --kernel box:1 --scale 2", warns="clipped")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].bitspersample == bits
        np.testing.assert_array_equal(file.asarray(), np.minimum(samples * [2, 2, 2, 1], white))
    apply("in.tif out.npy --kernel box:1", warns="bit depth")


@pytest.mark.parametrize("output", ["out.png", "out.tif"])
@pytest.mark.parametrize("compression", ["raw", "tiff_adobe_deflate", "jpeg"])
def test_ycbcr_becomes_rgb(apply, compression, output):
    colours = np.dstack([*np.indices((16, 24)) * 8, np.full((16, 24), 90)]).astype("u1")
    Image.fromarray(colours).convert("YCbCr").save("in.tif", compression=compression)
    apply(f"in.tif {output} --kernel box:1")
    assert np.abs(shown(output) - colours).max() <= (9 if compression == "jpeg" else 3)


@pytest.mark.parametrize(
    ("channels", "keywords", "cause"),
    [
        ((), {"colormap": np.zeros((3, 256), "u2")}, "indices into a palette"),
        ((3,), {"photometric": "cielab"}, "CIELAB"),
        ((3,), {"photometric": "icclab"}, "cannot hold ICCLAB colour"),
        ((4,), {"photometric": "separated"}, "cannot hold CMYK"),
        ((4,), {"photometric": "rgb", "extrasamples": [0]}, "the last is no alpha"),
        ((5,), {"photometric": "rgb", "extrasamples": [2, 0]}, "channels after its alpha"),
    ],
)
def test_what_would_look_different_is_refused(apply, channels, keywords, cause):
    tifffile.imwrite("in.tif", np.zeros((8, 9, *channels), "u1"), **keywords)
    apply.refuses("in.tif out.png --kernel box:1", cause)


@pytest.mark.parametrize(("bits", "colour_type"), [(1, 0), (2, 0), (4, 0), (8, 0), (16, 0), (8, 2), (16, 2)])
def test_a_transparent_colour_becomes_alpha(apply, rng, bits, colour_type):
    samples = rng.integers(0, 2, (9, 11, colour_type + 1)) * (2**bits // 2)
    write_png(samples, bits, colour_type, tRNS=np.full(colour_type + 1, 2**bits // 2, ">u2").tobytes())
    apply("in.png out.png --kernel box:1")
    np.testing.assert_array_equal(libpng(), libpng("in.png"))
    assert libpng().shape[2] == colour_type + 2


@pytest.mark.parametrize("bits", [8, 16])
def test_a_png_keeps_its_gamma_text_and_resolution(apply, rng, bits):
    chunks = {"gAMA": struct.pack(">I", 100_000), "pHYs": struct.pack(">IIB", 4000, 2000, 1)}
    write_png(rng.integers(0, 256, (8, 9, 3)), bits, 2, tEXt=b"Title\0Mine", prVW=b"preview", **chunks)
    apply("in.png out.png --kernel box:1 --stride 2", warns="out.png: chunk prVW\n")
    with Image.open("out.png") as result:
        assert (result.info["gamma"], result.info["Title"]) == (1, "Mine")
        assert result.info["dpi"] == pytest.approx((50.8, 25.4))


@pytest.mark.parametrize("output", ["out.jpg", "out.tif"])
@pytest.mark.parametrize("colour_type", [0, 2])
def test_a_gamma_becomes_a_profile(apply, output, colour_type):
    write_png(np.full((8, 8, colour_type + 1), 55), 8, colour_type, gAMA=struct.pack(">I", 100_000))
    apply(f"in.png {output} --kernel box:1")
    with Image.open(output) as result:
        profiles = io.BytesIO(result.info["icc_profile"]), ImageCms.createProfile("sRGB")
        seen = np.asarray(ImageCms.profileToProfile(result, *profiles, outputMode="RGB"))
    np.testing.assert_allclose(seen, 128, atol=1)  # which is 55 / 255 of white's light


@pytest.mark.parametrize("output", ["out.jpg", "out.png", "out.tif"])
def test_no_preview_of_the_original_survives(apply, output):
    preview, tags = b"\xff\xd8sharp original\xff\xd9", Image.Exif()
    tags.endian = "<"
    tags.update({MODEL: "Camera", EXIF_DIRECTORY: {MAKER_NOTE: preview, PIXELS_WIDE: 30, PIXELS_HIGH: 20}})
    block = bytearray(tags.tobytes()[6:])
    struct.pack_into("<I", block, 10 + 12 * len(tags), len(block))  # the directory of the thumbnail follows
    block += struct.pack("<HHHIIHHIII", 2, 513, 4, 1, len(block) + 30, 514, 4, 1, len(preview), 0) + preview
    Image.new("RGB", (30, 20)).save("in.jpg", exif=b"Exif\0\0" + block, xmp=preview)
    apply(f"in.jpg {output} --kernel box:3 --stride 2", warns="thumbnail, maker note")
    assert preview not in Path(output).read_bytes()
    if output != "out.tif":
        with Image.open(output) as result:
            assert result.getexif()[MODEL] == "Camera"
            assert result.getexif().get_ifd(EXIF_DIRECTORY) == {PIXELS_WIDE: 15, PIXELS_HIGH: 10}


def test_further_pictures_and_malformed_exif_are_named(apply):
    picture = Image.new("RGB", (30, 20))
    picture.save("in.jpg", "MPO", save_all=True, append_images=[picture])
    apply("in.jpg out.jpg --kernel box:3", warns="further pictures")
    picture.save("in.png", exif=b"Exif\0\0nonsense")
    apply("in.png out.png --kernel box:3", warns="malformed EXIF")


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (lambda rows: zlib.compress(rows)[:-4] + bytes(4), "cannot read in.png"),
        (lambda rows: zlib.compress(rows)[:-4], "truncated"),
        (lambda rows: zlib.compress(rows[:-10]), "truncated"),
    ],
)
def test_damaged_pixels_under_a_good_crc_are_refused(apply, rng, pack, cause):
    write_png(rng.integers(0, 256, (8, 9)), 8, 0, pack)
    apply.refuses("in.png out.png --kernel box:1", cause)


@pytest.mark.parametrize(
    "flags",
    [
        "--kernel gaussian:1",
        "--kernel box:5 --method fft --mode full",
        "--kernel box:1 --pool 2 --pool-op mean",
        "--kernel box:1 --pool 2",
        "--kernel disk:2 --stride 2 --pool 3 --pool-op mean",
        "--kernel '1,2,1;2,4,2;1,2,1' --up 2 --scale 0.25",
        "--kernel box:3 --up 3 --scale 9 --pool 2",
    ],
)
@pytest.mark.parametrize("hidden", [0, 255])
def test_clear_pixels_lend_no_colour(apply, rng, flags, hidden):
    alpha = rng.choice([0, 0, 1, 255], (20, 30, 1))
    write_png(np.dstack([np.where(alpha, [200, 100, 50], hidden), alpha]), 8, 6)
    apply(f"in.png out.png {flags}")
    visible = libpng()[libpng()[..., 3] > 0, :3]
    assert len(visible) and (visible == [200, 100, 50]).all()


def test_alpha_is_up_sampled_without_gaps(apply, rng):
    pixels = rng.integers(1, 256, (20, 30, 4))
    write_png(pixels, 8, 6)
    apply("in.png out.png --kernel box:3 --up 3 --scale 9 --mode causal")
    np.testing.assert_array_equal(libpng(), pixels.repeat(3, 0).repeat(3, 1))


def test_colours_count_by_their_alpha_before_the_epilogue(apply, rng):
    pixels, weights = rng.integers(1, 256, (20, 30, 4)), rng.random((3, 3, 3))
    write_png(pixels, 8, 6)
    np.save("weights.npy", weights)
    flags = "--boundary constant --cval 9 --scale 1,2,3 --bias -900 --activation abs --dtype float64"
    apply(f"in.png out.npy --kernel weights.npy {flags}")
    for colour, each in enumerate(np.moveaxis(weights, 2, 0)):
        alpha = pixels[..., 3] / 255
        sums = ndimage.convolve(pixels[..., colour] * alpha, each, mode="constant", cval=9)
        exact = sums / ndimage.convolve(alpha, each, mode="constant", cval=1) * each.sum()
        np.testing.assert_allclose(
            np.load("out.npy")[..., colour], abs(exact * (colour + 1) - 900), atol=1e-9
        )


def test_signed_weights_take_the_colours_as_they_are(apply, rng):
    pixels = rng.integers(0, 256, (20, 30, 2))
    write_png(pixels, 8, 4)
    apply("in.png out.npy --kernel laplace --dtype float32")
    np.testing.assert_array_equal(
        np.load("out.npy"), np.dstack([ndimage.laplace(pixels[..., 0]), pixels[..., 1]])
    )


def test_light_that_associated_alpha_adds_is_kept(apply, rng):
    pixels = rng.integers(0, 9, (20, 30, 4), "u1")
    tifffile.imwrite("in.tif", pixels, extrasamples=["assocalpha"])
    apply("in.tif out.tif --kernel box:1")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), pixels)


def test_a_resolution_too_fine_for_jpeg_is_named(apply):
    tifffile.imwrite("in.tif", np.zeros((8, 9), "u1"), resolution=(1e5, 1e5))
    apply("in.tif out.jpg --kernel box:1", warns="out.jpg: resolution")


def test_associated_alpha_stays_so_in_tiff_and_is_divided_out_for_png(apply, rng):
    alpha = rng.integers(0, 6, (20, 30, 1))
    pixels = (alpha * [40, 20, 10, 51]).astype("u1")
    tifffile.imwrite("in.tif", pixels, extrasamples=["assocalpha"])
    apply("in.tif out.tif --kernel gaussian:1 --stride 2")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,)
        np.testing.assert_array_equal(file.asarray(), pixels[::2, ::2])
    apply("in.tif out.png --kernel gaussian:1")
    np.testing.assert_array_equal(libpng(), np.dstack([np.full((20, 30, 3), [200, 100, 50]), 51 * alpha]))
