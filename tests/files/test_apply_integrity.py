"""Pictures, TIFF and NIfTI: damage that a checksum shows, and what the writers do at their limits."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

from faltung._files import job, limits

nibabel = pytest.importorskip("nibabel")
tifffile = pytest.importorskip("tifffile")
tiff = pytest.importorskip("faltung._files.formats.tiff")
pytest.importorskip("imagecodecs")


@pytest.fixture
def samples(apply, rng):
    np.save("in.npy", rng.integers(0, 256, (60, 70), np.uint8))
    return np.load("in.npy")


def write_masked(samples):
    with tifffile.TiffWriter("masked.tif") as file:
        file.write(samples, metadata=None)
        file.write(samples > 9, subfiletype=4, metadata=None)


@pytest.mark.parametrize(
    ("name", "at"), [("a.png", -14), ("a.png", -999), ("a.nii.gz", -6), ("a.nii.gz", -999), ("a.tif", -2)]
)
def test_a_flipped_bit_is_refused(apply, samples, name, at):
    if name == "a.tif":
        tifffile.imwrite(name, samples, compression="zlib")
    else:
        apply(f"in.npy {name} --kernel box:1")
    data = bytearray(Path(name).read_bytes())
    data[at] ^= 1
    Path(name).write_bytes(data)
    apply.refuses(f"{name} out.npy --kernel box:1", f"cannot read {name}")


@pytest.mark.parametrize("compression", ["jpeg", "lzw", "packbits"])
def test_a_strip_that_is_cut_short_is_refused(apply, samples, compression):
    tifffile.imwrite("in.tif", samples, compression=compression)
    os.truncate("in.tif", os.path.getsize("in.tif") - 50)
    apply.refuses("in.tif out.tif --kernel box:1", "truncated")


def test_a_compressed_tiff_too_long_for_32_bit_offsets_is_a_bigtiff(apply, samples, monkeypatch):
    monkeypatch.setattr(tiff, "_MOST_CLASSIC_BYTES", samples.nbytes)
    stack = np.stack([samples, samples])
    for imagej in (False, True):
        tifffile.imwrite("in.tif", stack, compression="zlib", imagej=imagej, metadata={"axes": "ZYX"})
        apply("in.tif out.tif --kernel box:1 --force")
        with tifffile.TiffFile("out.tif") as file:
            assert (file.is_bigtiff, file.is_imagej) == (not imagej, imagej)
            np.testing.assert_array_equal(file.asarray(), stack)


@pytest.mark.parametrize("name", ["masked.tif", "narrow.tif"])
def test_a_tiff_that_is_not_mapped_reports_a_short_write(apply, samples, monkeypatch, name):
    resource = pytest.importorskip("resource")
    if name == "masked.tif":
        write_masked(samples)
    else:
        pytest.importorskip("imagecodecs", "2026.3.6", "earlier ones cannot pack samples")
        tifffile.imwrite(name, samples.astype("u2"), bitspersample=12)
    apply(f"{name} out.tif --kernel box:1")
    whole, usual = os.path.getsize("out.tif"), resource.getrlimit(resource.RLIMIT_FSIZE)

    def limited(*arguments, run=job.run):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
        try:
            run(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    monkeypatch.setattr(job, "run", limited)
    for size in (0, whole // 2, whole - 300, whole - 1):  # noqa: B007
        apply.refuses(f"{name} {name} --kernel box:1 --force", "File too large")


def test_a_side_too_long_for_jpeg_is_refused(apply):
    np.save("in.npy", np.zeros((5, 70_000), np.uint8))
    apply.refuses("in.npy out.jpg --kernel box:1", "sides of 65,500")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="asks Linux what is open")
@pytest.mark.parametrize("name", ["a.tif", "masked.tif", "a.nii", "a.png", "a.fits", "a.fz", "a.h5"])
def test_nothing_is_mapped_or_open_at_the_rename(apply, samples, monkeypatch, tmp_path, name):
    write_masked(samples)
    apply(f"masked.tif {name} --kernel box:1 --force", warns="missing data" * name.endswith(("nii", "png")))
    held, replace = [], os.replace

    def noted(*paths):
        files = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        files += Path("/proc/self/maps").read_text().split()
        held.append([each for each in files if each.startswith(str(tmp_path)) and each.endswith(name)])
        replace(*paths)

    monkeypatch.setattr(os, "replace", noted)
    monkeypatch.setattr(limits, "_MOST_SCRATCH_IN_MEMORY", 0)
    gc.disable()
    try:
        apply(f"{name} {name} --kernel box:3 --force")
    finally:
        gc.enable()
    assert held == [[]]
