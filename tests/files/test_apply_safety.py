"""Flags, bad files, and what is left on disk when things go wrong."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import faltung

LIBRARIES = {
    ".wav": "soundfile",
    ".flac": "soundfile",
    ".png": "imageio",
    ".jpg": "imageio",
    ".tif": "tifffile",
}
LIBRARIES |= {".nii": "nibabel", ".nii.gz": "nibabel", ".npy": "numpy"}
LIBRARIES |= {".fits": "astropy", ".fits.gz": "astropy", ".fz": "astropy", ".h5": "h5py"}


@pytest.fixture
def image(apply, rng):
    np.save("in.npy", rng.standard_normal((20, 30)))
    return np.load("in.npy")


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        (
            "--mode valid,full --boundary wrap,constant --cval 2.5",
            {"mode": ("valid", "full"), "boundary": ("wrap", "constant"), "cval": 2.5},
        ),
        (
            "--up 2,3 --stride 3,1 --mode causal --activation silu",
            {"up": (2, 3), "stride": (3, 1), "mode": "causal", "activation": "silu"},
        ),
        ("--pad '2,0;1,3' --method direct --workers 1", {"pad": ((2, 0), (1, 3))}),
        ("--pad 2,0 --op correlate --axes 1,0", {"pad": (2, 0), "op": "correlate", "axes": (1, 0)}),
        (
            "--stride 2,1 --dilation 2 --pool 2 --pool-op mean",
            {"stride": (2, 1), "dilation": 2, "pool": 2, "pool_op": "mean"},
        ),
        (
            "--scale -0.5 --bias 1 --activation relu --nan omit",
            {"scale": -0.5, "bias": 1, "activation": "relu", "nan": "omit"},
        ),
    ],
)
def test_flags_are_the_native_options(apply, image, flags, keywords):
    apply(f"in.npy out.npy --kernel '1,2,3;4,5,7' {flags}")
    keywords = {"boundary": "reflect", **keywords}
    expected = getattr(faltung, keywords.pop("op", "convolve"))(image, [[1, 2, 3], [4, 5, 7]], **keywords)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-12)


def test_named_derivatives_and_gabor_filters(apply, image):
    apply("in.npy slope.npy --kernel gaussian:1,2:0,1")
    np.testing.assert_allclose(np.load("slope.npy"), gaussian_filter(image, (1, 2), (0, 1)), atol=1e-12)
    apply("in.npy energy.npy --kernel gabor:0.3,1 --activation abs")
    parts = pytest.importorskip("skimage.filters").gabor(image, 0.3, 1)
    np.testing.assert_allclose(np.load("energy.npy"), np.hypot(*parts), atol=1e-12)


def test_wide_integers_are_exact_and_nan_counts_as_clipped(apply):
    np.save("wide.npy", np.array([2**53 + 1, 1, 0, 0, 0]))
    apply("wide.npy out.npy --kernel 1,1 --mode valid")
    assert np.load("out.npy").tolist() == [2**53 + 2, 1, 0, 0]
    np.save("wild.npy", np.array([np.nan, 1e30, -np.inf, 2.5, 3.5]))
    apply("wild.npy tame.npy --kernel 1 --dtype int64", warns="clipped 3 of 5")
    assert np.load("tame.npy").tolist() == [0, 2**63 - 1, -(2**63), 2, 4]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.npy out.npy --kernel sobel", "none.npy does not exist"),
        ("none.bmp out.npy --kernel sobel", "none.bmp does not exist"),
        ("in.npy none/out.npy --kernel sobel", "there is no folder none"),
        ("in.npy out.npy --kernel gauss:3", "which is no file; it also takes numbers, sobel"),
        ("in.npy out.npy --kernel gaussian", "gaussian:SIGMA"),
        ("in.npy out.npy --kernel gaussian:1:0.5", "gaussian:SIGMA[:ORDER]"),
        ("in.npy out.npy --kernel gabor:0.2", "--activation abs"),
        ("in.npy out.npy --kernel gabor:0.2 --axes 0", "it filters two axes"),
        ("in.npy out.npy --kernel gabor:1e-5", "the lowest frequency"),
        ("in.npy out.npy --kernel box:3 --up 0", "up is 0"),
        ("in.npy out.npy --kernel gaussian:-1", "at least 0"),
        ("in.npy out.npy --kernel gaussian:1e12", "the limit is 131072"),
        ("in.npy out.npy --kernel disk:100000", "the limit is 2**26"),
        ("in.npy out.npy --kernel '1,2;3'", "row 2: this has 1 numbers"),
        ("in.npy out.npy --kernel sobel --normalize", "is zero"),
        ("in.npy out.npy --kernel sobel --pool two", "--pool is 'two'"),
        ("in.npy out.npy --kernel sobel --pool 99", "leaves no results"),
        ("in.npy out.npy --kernel sobel --axes 5", "--axes is 5"),
        ("in.npy out.npy --kernel sobel --boundary edge", "boundary is 'edge'"),
        ("in.npy out.npy --kernel sobel --dtype int24", "int24"),
        ("in.npy out.npy --kernel sobel --pad 99999999", "the limit is 2**40"),
        ("in.npy out.npy --kernel sobel --nan omit", "sums to 0"),
    ],
)
def test_bad_arguments_get_one_line(apply, image, arguments, cause):
    apply.refuses(arguments, cause)


@pytest.mark.parametrize("suffix", LIBRARIES)
def test_a_truncated_empty_or_foreign_file_gets_one_line(apply, rng, suffix):
    library, path = pytest.importorskip(LIBRARIES[suffix]), Path("in" + suffix)
    if library.__name__ == "soundfile":
        library.write(path, rng.uniform(-1, 1, (20_000, 2)), 8000)
    else:
        np.save("seed.npy", rng.integers(0, 256, (9, 60, 70) if suffix == ".tif" else (60, 70), np.uint8))
        apply(f"seed.npy {path} --kernel box:1")
    whole = path.read_bytes()
    apply.refuses(f"{path} {path} --kernel box:1", "exists; --force replaces it")
    for damaged in (whole[: len(whole) // 2], whole[:30], b"", b"<html>Not found</html>" * 99):
        path.write_bytes(damaged)
        apply.refuses(f"{path} out{suffix} --kernel box:1", f"cannot read {path}")


def test_a_stack_that_lost_its_last_pages_is_not_read_as_a_shorter_one(apply):
    pytest.importorskip("tifffile").imwrite("in.tif", np.zeros((9, 50, 60), np.uint16), metadata=None)
    os.truncate("in.tif", 30_000)
    apply.refuses("in.tif out.tif --kernel box:1", "truncated")


def test_headers_that_claim_absurd_sizes_are_refused(apply, image):
    nibabel, tifffile, zarr = map(pytest.importorskip, ("nibabel", "tifffile", "zarr"))
    with open("vast.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**9,) * 3}
        )
    apply.refuses(
        "vast.npy out.npy --kernel box:1", "its header claims 8,000,000,000,000,000,000,000,000,000 bytes"
    )

    header = nibabel.Nifti1Header()
    for side, cause in ((30_000, "the limit for that is 4 GiB"), (900, "truncated")):
        header.set_data_shape((side,) * 3)
        Path("vast.nii").write_bytes(header.binaryblock + bytes(99))
        apply.refuses("vast.nii out.nii --kernel box:1", cause)

    tifffile.imwrite("vast.tif", image, metadata=None)
    with tifffile.TiffFile("vast.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(10**9)
    apply.refuses("vast.tif out.tif --kernel box:1", "vast.tif", "limit")

    zarr.create_array("vast.zarr", shape=(10**9,) * 3, chunks=(9, 9, 9), dtype="f4")
    apply.refuses("vast.zarr out.zarr --kernel box:1", "the limit is 2**40 values")
    zarr.create_array("wide.zarr", shape=(10**5,) * 2, chunks=(10**5,) * 2, dtype="f4")
    apply.refuses("wide.zarr out.zarr --kernel box:1", "a chunk has shape")


def test_a_damaged_chunk_ends_the_work_and_leaves_the_earlier_output(apply, image):
    pytest.importorskip("zarr").create_array("in.zarr", data=image, chunks=(10, 10))
    apply("in.zarr out.zarr --kernel box:1")
    os.truncate("in.zarr/c/1/2", 99)
    apply.refuses("in.zarr out.zarr --kernel box:1 --force", "cannot read in.zarr")


def test_force_replaces_a_file_or_an_array_and_no_other_folder(apply, image):
    zarr = pytest.importorskip("zarr")
    apply("in.npy in.npy --kernel box:1 --scale 2 --force")
    apply("in.npy out.zarr --kernel box:1")
    apply("out.zarr out.zarr --kernel box:1 --scale 2 --force")
    np.testing.assert_array_equal(zarr.open_array("out.zarr")[...], 4 * image)
    assert sorted(os.listdir()) == ["in.npy", "out.zarr"]
    zarr.open_group("group.zarr").create_array("a", data=image)
    apply.refuses("in.npy group.zarr --kernel box:1 --force", "not a Zarr array")


@pytest.mark.parametrize(
    ("library", "module", "ending"),
    [("tifffile", "tiff", "tif"), ("astropy", "fits", "fits"), ("h5py", "hdf5", "h5")],
)
def test_a_missing_library_names_the_install_command(apply, image, monkeypatch, library, module, ending):
    for name in {library, *(each for each in sys.modules if each.startswith(f"{library}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"faltung._files.formats.{module}", raising=False)
    apply.refuses(f"in.npy out.{ending} --kernel sobel", f"pip install {library}", 'pip install ".[all]"')


def test_a_terminal_gets_a_progress_bar(apply, image, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    apply("in.npy out.npy --kernel box:1", warns="100%")


# The command, stopped for good once it has written some of its slabs.
STALLS_MIDWAY = """
import json, sys, time
from faltung._cli import main
from faltung._files.sink import Sink
from faltung._routes import slabs

def stall(sink, box, results, write=Sink.__setitem__):
    write(sink, box, results)
    if box[0].start:
        print(json.dumps(sorted(sys.modules)), flush=True)
        time.sleep(60)

slabs.SLAB_BYTES, Sink.__setitem__ = 2000, stall
main()
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_killing_it_midway_leaves_the_input_and_the_earlier_output(apply, image, how):
    Path("out.npy").write_bytes(b"earlier")
    command = [
        sys.executable,
        "-c",
        STALLS_MIDWAY,
        "apply",
        "in.npy",
        "out.npy",
        "--kernel",
        "box:1",
        "--force",
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(faltung.__file__).parents[1])}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        imported = json.loads(process.stdout.readline())
        assert list(Path().glob(".faltung-*.partial/out.npy"))
        process.send_signal(how)
    assert process.returncode != 0
    assert Path("out.npy").read_bytes() == b"earlier"
    np.testing.assert_array_equal(np.load("in.npy"), image)
    assert how == signal.SIGKILL or sorted(os.listdir()) == ["in.npy", "out.npy"]
    assert not {*LIBRARIES.values(), "zarr", "dask"} & {*imported} - {"numpy"}
