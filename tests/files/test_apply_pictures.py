import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

imageio = pytest.importorskip("imageio.v3")
Image = pytest.importorskip("PIL.Image")
data = pytest.importorskip("skimage.data")

ORIENTATION = 274
SCIPY = {
    "gaussian:3": lambda x: ndimage.gaussian_filter(x, 3, axes=(0, 1)),
    "box:5": lambda x: ndimage.uniform_filter(x, 5, axes=(0, 1)),
    "sobel": lambda x: np.dstack([ndimage.sobel(x[..., colour]) for colour in range(3)]),
    "laplace": lambda x: ndimage.laplace(x, axes=(0, 1)),
}


def assert_rounded(actual, exact):
    assert actual.shape == exact.shape
    limits = np.iinfo(actual.dtype)
    assert np.abs(actual - np.clip(exact, limits.min, limits.max)).max() <= 0.5 + 2e-6 * limits.max


def box(pixels):
    return ndimage.uniform_filter(pixels * 1.0, 5, axes=(0, 1))


def box_by_alpha(pixels):
    colours, alpha = pixels[..., :-1], pixels[..., -1:] / 255
    cover = box(alpha)
    return np.divide(box(colours * alpha), cover, out=box(colours), where=cover > 1e-9)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
@pytest.mark.parametrize("kernel", SCIPY)
def test_a_photograph_matches_scipy(apply, kernel, device):
    photograph = data.astronaut()
    imageio.imwrite("in.png", photograph)
    exact = SCIPY[kernel](photograph * 1.0)
    clipped = np.count_nonzero((exact < -0.5) | (exact > 255.5))
    warning = f"clipped {clipped:,} of 786,432" if clipped else ""
    apply(f"in.png out.png --kernel {kernel} --device {device}", warns=warning)
    assert_rounded(imageio.imread("out.png"), exact)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def test_a_pooled_jpeg_matches_scipy(apply, device):
    imageio.imwrite("in.jpg", data.chelsea())
    apply(f"in.jpg out.npy --kernel laplace --pool 2 --dtype float32 --device {device}")
    exact = SCIPY["laplace"](imageio.imread("in.jpg") * 1.0)[:, :450]
    np.testing.assert_array_equal(np.load("out.npy"), exact.reshape(150, 2, 225, 2, 3).max((1, 3)))


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("output", ["out.png", "out.tif"])
def test_alpha_is_left_as_it_is(apply, rng, channels, output):
    pixels = rng.integers(0, 256, (20, 30, channels), np.uint8)
    imageio.imwrite("in.png", pixels)
    apply(f"in.png {output} --kernel box:5")
    apply(f"{output} again.png --kernel box:5")
    result = imageio.imread(output)
    assert_rounded(result[..., :-1], box_by_alpha(pixels))
    np.testing.assert_array_equal(imageio.imread("again.png")[..., -1], pixels[..., -1])


def test_alpha_follows_the_pixels(apply, rng):
    pixels = rng.integers(0, 256, (20, 30, 4), np.uint8)
    imageio.imwrite("in.png", pixels)
    apply("in.png out.png --kernel box:5 --mode valid --stride 2")
    result = imageio.imread("out.png")
    assert_rounded(result[..., :3], box_by_alpha(pixels)[2:-2:2, 2:-2:2])
    np.testing.assert_array_equal(result[..., 3], pixels[2:-2:2, 2:-2:2, 3])


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_sixteen_bits_stay_sixteen(apply, rng, shape):
    imagecodecs = pytest.importorskip("imagecodecs")
    pixels = rng.integers(0, 2**16, shape, np.uint16)
    Path("in.png").write_bytes(imagecodecs.png_encode(pixels))
    apply("in.png out.png --kernel box:5")
    result = imagecodecs.png_decode(Path("out.png").read_bytes())
    assert result.dtype == np.uint16
    assert_rounded(result, box(pixels))


@pytest.mark.parametrize(
    ("mode", "keywords", "seen"), [("P", {}, "RGB"), ("P", {"transparency": 0}, "RGBA"), ("1", {}, "L")]
)
def test_palettes_and_bitmaps_are_filtered_as_they_look(apply, mode, keywords, seen):
    Image.fromarray(data.astronaut()[:40, :50]).convert(mode).save("in.png", **keywords)
    apply("in.png out.png --kernel box:5")
    with Image.open("in.png") as source, Image.open("out.png") as result:
        assert result.mode == seen
        shown = np.atleast_3d(source.convert(seen))
        exact = box_by_alpha(shown) if seen == "RGBA" else box(shown)
        assert_rounded(np.atleast_3d(result)[..., :3], exact)


@pytest.mark.parametrize("output", ["out.jpg", "out.png", "out.tif"])
def test_orientation_profile_and_size_on_paper_are_kept(apply, output):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    Image.fromarray(data.chelsea()).save("in.jpg", exif=exif, icc_profile=b"profile", dpi=(300, 300))
    apply(f"in.jpg {output} --kernel box:5 --stride 2")
    with Image.open(output) as result:
        assert (result.getexif()[ORIENTATION], result.info["icc_profile"]) == (6, b"profile")
        assert result.info["dpi"] == pytest.approx((150, 150), abs=0.1)


def test_cmyk_has_no_alpha(apply):
    Image.fromarray(data.chelsea()).convert("CMYK").save("in.jpg")
    apply("in.jpg out.jpg --kernel box:5")
    with Image.open("in.jpg") as source, Image.open("out.jpg") as result:
        assert result.mode == "CMYK"
        assert np.abs(np.asarray(result) - box(np.asarray(source))).mean() < 1


def test_a_picture_as_the_kernel(apply, rng):
    pixels, spread = rng.integers(0, 256, (20, 30, 3), np.uint8), rng.integers(1, 256, (3, 3, 3), np.uint8)
    for name, values in {
        "in": pixels,
        "colour": spread,
        "grey": spread[..., 0],
        "plain": pixels[..., 0],
    }.items():
        imageio.imwrite(f"{name}.png", values)
    for name, colours in {"colour": (0, 1, 2), "grey": (0, 0, 0)}.items():
        apply(f"in.png out.png --kernel {name}.png --normalize --force")
        weights = spread / spread.sum((0, 1))
        exact = [ndimage.convolve(pixels[..., c] * 1.0, weights[..., k]) for c, k in enumerate(colours)]
        assert_rounded(imageio.imread("out.png"), np.dstack(exact))
    apply.refuses("plain.png bad.png --kernel colour.png", "has 3 channels and the input 1")


def test_what_a_format_cannot_hold_is_refused(apply):
    imageio.imwrite("alpha.png", np.zeros((9, 9, 4), np.uint8))
    np.save("floats.npy", np.zeros((9, 9)))
    np.save("volume.npy", np.zeros((9, 9, 9), np.uint8))
    apply.refuses("alpha.png out.jpg --kernel box:5", "JPEG cannot hold an alpha channel")
    apply.refuses("floats.npy out.png --kernel box:5", "PNG cannot hold float64", "--dtype")
    apply.refuses("volume.npy out.png --kernel box:5", "PNG cannot hold shape (9, 9, 9)")
    apply.refuses("alpha.png out.png --kernel box:5 --axes 0,1,2", "axis 2 holds channels")


def test_a_header_that_claims_a_vast_picture_is_refused(apply):
    imageio.imwrite("in.png", np.zeros((9, 9), np.uint8))
    png = Path("in.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**6, 10**6) + png[24:29]
    Path("in.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    apply.refuses("in.png out.png --kernel box:5", "in.png", "exceeds limit")
