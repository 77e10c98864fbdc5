"""`out` is the input under another name."""

import mmap
import os
import shutil
import tempfile
from functools import lru_cache
from importlib import import_module

import numpy as np
import pytest
from cut_calls import assert_same
from faults import file_size_limit

import faltung
from faltung import _arrays
from faltung._routes import dispatch, slabs

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
h5py = pytest.importorskip("h5py")
lazy = import_module("faltung._routes.lazy")  # it needs Dask
zarr = pytest.importorskip("zarr")

SHAPE, CHUNKS = (16, 16), (8, 8)


@pytest.fixture(autouse=True)
def square(rng, tmp_path, monkeypatch):
    """The same values in each kind of file, and links to those."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1000)
    values = rng.standard_normal(SHAPE)
    values.tofile("raw")
    zarr.create_array("g.zarr", name="a", data=values, chunks=CHUNKS)
    with h5py.File("h5", "w") as file:
        file["a"] = values
        file["linked"] = file["a"]
        layout = h5py.VirtualLayout(SHAPE, "f8")
        layout[:] = h5py.VirtualSource(file["a"])
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", SHAPE, "f8", external=[(tmp_path / "raw", 0, values.nbytes)])
    for name in ("raw", "h5"):
        os.link(name, f"hard-{name}")
    for name in ("raw", "g.zarr"):
        os.symlink(name, f"soft-{name}")
    with dask.config.set(scheduler="synchronous"):
        yield values


def mapped(name="raw", mode="r+"):
    return np.memmap(name, "f8", mode, shape=SHAPE)


def mapped_without_numpy():
    with open("raw", "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0)).reshape(SHAPE)


def dataset(name="a", file="h5"):
    return h5py.File(file, "r+")[name]


def in_zarr(store="g.zarr"):
    return zarr.open_array(store, path="a", mode="r+")


def read_rows(rows):
    return in_zarr()[rows : rows + 8]


@lru_cache(0)
def read_rows_behind_a_wrapper(rows):
    return read_rows(rows)


def stacked(read, *arguments):
    return da.concatenate([da.from_delayed(read(*arguments, rows), (8, 16), "f8") for rows in (0, 8)])


def read_by_numpy(rows):
    return dask.delayed(np.fromfile)("raw", count=128, offset=128 * rows).reshape(8, 16)


ALIASES = {
    "map, hard link": (lambda: mapped("hard-raw"), mapped),
    "map, symbolic link": (lambda: mapped("soft-raw"), mapped),
    "map, plain view": (lambda: np.asarray(mapped()), mapped),
    "map, no name": (mapped_without_numpy, mapped),
    "HDF5, hard link": (lambda: dataset(file="hard-h5"), dataset),
    "HDF5, second name": (lambda: dataset("linked"), dataset),
    "HDF5, virtual": (lambda: dataset("virtual"), dataset),
    "HDF5, external": (lambda: dataset("external"), mapped),
    "Zarr, symbolic link": (lambda: in_zarr("soft-g.zarr"), in_zarr),
    "Zarr, other root": (lambda: zarr.open_array("g.zarr/a"), in_zarr),
    "Zarr, fsspec": (lambda: in_zarr(f"local://{os.getcwd()}/g.zarr"), in_zarr),
    "Zarr, wrapped": (lambda: in_zarr(zarr.storage.WrapperStore(in_zarr().store)), in_zarr),
    "Dask, path": (lambda: da.from_zarr("g.zarr/a"), in_zarr),
    "Dask, inline": (lambda: da.from_zarr(in_zarr(), inline_array=True), in_zarr),
    "Dask, HDF5": (lambda: da.from_array(dataset("linked"), 4, inline_array=True), dataset),
    "Dask, delayed": (lambda: stacked(dask.delayed(read_rows)), in_zarr),
    "Dask, decorated": (lambda: stacked(dask.delayed(read_rows_behind_a_wrapper)), in_zarr),
    "Dask, NumPy's reader": (lambda: stacked(read_by_numpy), mapped),
}


@pytest.mark.parametrize("name", ALIASES)
def test_out_may_be_x_under_any_name(square, weights, name):
    x, out = (opened() for opened in ALIASES[name])
    if isinstance(x, da.Array):  # so that results lie far from their samples
        x, square = x[::-1].T, square[::-1].T
    faltung.correlate(x, weights, boundary="wrap", out=out)
    assert_same(np.asarray(out), faltung.correlate(square, weights, boundary="wrap"))


def test_weights_may_lie_in_out(square):
    out = mapped()
    faltung.correlate(square, out[:3, :4], out=out)
    assert_same(np.asarray(out), faltung.correlate(square, square[:3, :4]))


def test_arrays_known_to_differ_need_no_temporary_file(square, weights, monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")
    outs = [
        mapped("other", "w+"),
        dataset().file.create_dataset("b", SHAPE, "f8"),
        zarr.create_array(os.path.abspath("g.zarr"), name="b", shape=SHAPE, dtype="f8", chunks=CHUNKS),
        np.empty(SHAPE),
    ]
    graph = da.from_zarr("g.zarr/a", inline_array=True).T.rechunk(9) + da.zeros(SHAPE).sum(0)
    for x in (mapped(), dataset(), in_zarr(), faltung.correlate(graph, [[1.0]]).T):
        for out in outs:
            out[...] = 0
            faltung.correlate(x, weights, out=out)
            assert_same(np.asarray(out), faltung.correlate(square, weights))


def test_a_full_temporary_folder_leaves_out_as_it_was(square, weights, monkeypatch):
    out = mapped()
    for limit in (0, square.nbytes // 2, square.nbytes):
        with pytest.raises(OSError, match="too large"), file_size_limit(limit):
            faltung.correlate(mapped(), weights, out=out)
    usage = shutil.disk_usage(".")._replace(free=2047)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(OSError, match=r"needs 2,048 bytes.*2,047 free"):
        faltung.correlate(mapped(), weights, out=out)
    np.testing.assert_array_equal(out, square)


def test_workers_write_only_what_they_would_find():
    assert lazy.workers_can_write(in_zarr(os.path.abspath("g.zarr")))
    assert not lazy.workers_can_write(in_zarr())
    for store in (zarr.storage.WrapperStore(zarr.storage.MemoryStore()), "memory://g.zarr"):
        assert not lazy.workers_can_write(zarr.create_array(store, shape=SHAPE, dtype="f8"))


@pytest.mark.parametrize("version", ["2.18.7", "3.1.5"])
def test_an_old_zarr_is_named(square, weights, version, monkeypatch):
    array = in_zarr()
    monkeypatch.setattr(zarr, "__version__", version)
    monkeypatch.delitem(_arrays.libraries, type(array), raising=False)  # a class is checked when first met
    _arrays.plain_classes.discard(type(array))
    dispatch._routes.clear()
    for x, out in ((array, None), (square, array), (da.from_array(square), array)):
        with pytest.raises(ImportError, match=rf"Zarr is version {version}; Faltung takes 3\.1\.6"):
            faltung.correlate(x, weights, out=out)
