"""Makes the writing of each format fail at every point in turn. Nothing may change, and nothing be left."""

import errno
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import faltung
from faltung._files import job
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import npy

resource = pytest.importorskip("resource")

SIZES_TRIED = 5
LIBRARIES = {
    "a.npy": "numpy",
    "a.wav": "soundfile",
    "a.flac": "soundfile",
    "a.png": "PIL",
    "a.jpg": "PIL",
    "a.tif": "tifffile",
    "zlib.tif": "tifffile",
    "a.nii": "nibabel",
    "a.nii.gz": "nibabel",
    "a.fits": "astropy",
    "a.fits.gz": "astropy",
    "a.fz": "astropy",
    "a.h5": "h5py",
    "a.zarr": "zarr",
    "2.zarr/inner/a": "zarr",
    "3.zarr/inner/a": "zarr",
}


@pytest.fixture(params=LIBRARIES)
def name(request, apply, rng, recwarn):
    name, values = request.param, rng.integers(0, 256, (12, 14), np.uint8)
    library = pytest.importorskip(LIBRARIES[name])
    if name.endswith((".wav", ".flac")):
        library.write(name, values.reshape(-1, 2) / 256, 8000)
    elif name == "zlib.tif":
        library.imwrite(name, values, compression="zlib")
    elif name.endswith("inner/a"):
        root = library.open_group(name[:6], zarr_format=int(name[0]))
        root.create_group("inner").create_array("a", data=values, chunks=(6, 14))
        for group in (f"{name[:6]}/inner", name[:6]):
            library.consolidate_metadata(group)
    else:
        np.save("seed.npy", np.tile(values, (3, 3)) if name == "a.zarr" else values)
        apply(f"seed.npy {name} --kernel box:1")
    return name


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def rehearse(apply, command):
    """Runs the command and undoes it. Returns the sizes of the files that it wrote."""
    before = files()
    apply(command)
    written = {path: len(content) for path, content in files().items() if content != before.get(path)}
    for path, content in before.items():
        path.write_bytes(content)
    return written.values()


@contextmanager
def files_limited_to(size):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


def test_a_disk_that_fills_up_at_any_byte(apply, name, monkeypatch):
    command = f"{name} {name} --kernel box:3 --scale 0.5 --force"
    largest = max(rehearse(apply, command))

    def limited(*arguments, run=job.run):
        with files_limited_to(size):  # not for the message, which pytest captures in a file
            run(*arguments)

    monkeypatch.setattr(job, "run", limited)
    for size in {*range(0, largest, largest // SIZES_TRIED or 1), largest - 1}:  # noqa: B007
        apply.refuses(command, name)


@pytest.mark.parametrize("calls", [["mkdir", "fsync", "posix_fallocate"], ["rename", "replace"]])
def test_a_system_call_that_fails(apply, name, monkeypatch, calls):
    def failing(call):
        def fail(*arguments, **keywords):
            # Neither making a folder that is there, nor moving the draft out of the way, has to succeed.
            is_needed = not (
                str(arguments[-1]).endswith("~") or (call is mkdir and os.path.isdir(arguments[0]))
            )
            # Threads race to make a folder, so all their tries count as one call, and fail together.
            key = str(arguments[0]) if call is mkdir else object()
            with counting:
                is_fatal = is_needed and made.setdefault(key, len(made)) == fatal
            if is_fatal:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return call(*arguments, **keywords)

        return fail

    mkdir, made, fatal, counting = os.mkdir, {}, None, threading.Lock()
    for call in calls:
        if hasattr(os, call):
            monkeypatch.setattr(os, call, failing(getattr(os, call)))
    command = f"{name} {name} --kernel box:3 --scale 0.5 --force"
    rehearse(apply, command)
    count = len(made)
    assert count
    for fatal in range(count):  # noqa: B007
        made.clear()
        apply.refuses(command, name, "Input/output error")


def test_a_map_that_cannot_be_flushed(apply, image, monkeypatch):
    def fail(array):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    np.save("a.npy", image)
    monkeypatch.setattr(np.memmap, "flush", fail)
    apply.refuses("a.npy a.npy --kernel box:3 --force", "cannot write a.npy: Input/output error")


@pytest.mark.skipif(sys.platform != "linux", reason="needs posix_fallocate")
def test_a_map_has_its_disk_before_it_is_written(tmp_path):

    wanted = Wanted(Contents(np.ones(1), "Q"), tmp_path, (100_000,), None, (1,), (0,))
    with npy.write(tmp_path / "a.npy", wanted):
        assert (tmp_path / "a.npy").stat().st_blocks * 512 >= 800_000


def test_an_array_that_cannot_be_moved_back_is_not_deleted(apply, image, monkeypatch):
    zarr = pytest.importorskip("zarr")
    zarr.create_array("a.zarr", data=image)

    def rename(source, target, rename=os.rename):
        if Path(target).name == "a.zarr":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename)
    status, said = apply._run("a.zarr a.zarr --kernel box:3 --force")
    assert status == 1
    np.testing.assert_array_equal(zarr.open_array(said.split("is now ")[1].strip())[...], image)


def test_chunks_that_are_abandoned_add_nothing_to_the_message(apply, image):
    pytest.importorskip("zarr").create_array("a.zarr", data=np.tile(image, (9, 9)), chunks=(20, 20))
    command = [sys.executable, "-m", "faltung", "apply", "a.zarr", "b.zarr", "--kernel", "box:1"]
    environment = os.environ | {"PYTHONPATH": str(Path(faltung.__file__).parents[1])}
    with files_limited_to(2000):
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (1, "faltung: cannot write b.zarr: File too large\n")
    assert os.listdir() == ["a.zarr"]
