import tracemalloc

import numpy as np
import pytest
from cut_calls import as_filter, assert_same, calls, run
from hypothesis import given, settings
from hypothesis import strategies as st

import faltung
from faltung._routes import slabs, stored
from faltung._routes.dispatch import dispatch


@pytest.fixture(params=["memmap", "hdf5", "zarr"])
def store(request, tmp_path):
    """A function that puts an array in a file, and returns a function that opens it."""

    def put(name, values, chunks=(8, 10)):
        path = tmp_path / name
        if request.param == "memmap":
            values.tofile(path)
            return lambda mode="r+": np.memmap(path, values.dtype, mode, shape=values.shape)
        if request.param == "hdf5":
            h5py = pytest.importorskip("h5py")
            with h5py.File(path, "w") as file:
                file.create_dataset("x", data=values, chunks=chunks)
            return lambda mode="r+": h5py.File(path, mode)["x"]
        zarr = pytest.importorskip("zarr")
        zarr.create_array(path, data=values, chunks=chunks, compressors=None)
        return lambda mode="r+": zarr.open_array(path, mode=mode)

    return put


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 5000)


class Chunked:
    """An array that counts how often each of its chunks is touched."""

    def __init__(self, values, chunks):
        self.values, self.chunks, self.shape, self.dtype = values, chunks, values.shape, values.dtype
        self.touched = np.zeros(-(-np.array(self.shape) // chunks), int)

    def _touch(self, box):
        self.touched[
            tuple(slice(s.start // n, -(-s.stop // n)) for s, n in zip(box, self.chunks, strict=True))
        ] += 1

    def __getitem__(self, box):
        self._touch(box)
        return self.values[box].copy()

    def __setitem__(self, box, values):
        self._touch(box)
        self.values[box] = values


@settings(max_examples=150)
@given(calls(), st.data())
def test_any_slabs_give_the_result_in_memory(call, data):
    x, weights, keywords = call
    expected = run(x, weights, **keywords)
    slabs.SLAB_BYTES = data.draw(st.integers(100, 3000))
    source, out = (
        Chunked(values, tuple(data.draw(st.integers(1, 9)) for _ in values.shape))
        for values in (x, np.full_like(expected, np.nan))
    )
    slabs.fill(as_filter(x, weights, **keywords), data.draw(st.sampled_from([x, source])), out, dispatch)
    assert_same(out.values, expected)
    assert (out.touched == 1).all()


def test_chunks_are_decoded_once_along_the_rolling_axis(rng, weights):
    x = Chunked(rng.standard_normal((200, 20)), (8, 10))
    slabs.fill(as_filter(x, weights), x, np.empty(x.shape), dispatch)
    assert (x.touched == 1).all()


@pytest.mark.parametrize("boundary", ["mirror", "wrap"])
def test_stored_arrays_as_x_and_as_out(store, image, weights, boundary):
    expected = faltung.correlate(image, weights, boundary=boundary)
    x = store("x", image.astype(">f8"))("r")
    result = faltung.correlate(x, weights, boundary=boundary)
    assert type(result) is np.ndarray
    assert_same(result, expected)
    for name, source in {"stored": x, "array": image, "list": image.tolist()}.items():
        out = store(name, np.zeros_like(expected), chunks=(16, 7))()
        assert faltung.correlate(source, weights, boundary=boundary, out=out) is out
        assert_same(out[...], expected)


def test_out_may_be_x_opened_again(store, image, weights):
    opened = store("x", image)
    faltung.correlate(opened(), weights, out=opened())
    assert_same(opened()[...], faltung.correlate(image, weights))


def test_omitted_nan_and_plans(store, image):
    image[::7, ::5] = np.nan
    x, box = store("x", image)(), faltung.kernels.box(3, ndim=2)
    keywords = {"nan": "omit", "cval": np.nan}
    assert_same(faltung.plan(x, box, **keywords)(x), faltung.correlate(image, box, **keywords))
    with pytest.raises(ValueError, match="this plan takes"):
        faltung.plan(image[1:], box)(x)


def test_a_bad_call_leaves_out_as_it_was(store, image, weights):
    opened = store("out", image)
    with pytest.raises(ValueError, match="out is read-only"):
        faltung.correlate(image, weights, out=opened("r"))
    with pytest.raises(ValueError, match="out has shape"):
        faltung.correlate(image, weights, mode="full", out=opened())
    with pytest.raises(ValueError, match="sums to 0"):  # only the last row's kernel does
        faltung.correlate(
            image, np.arange(len(image))[::-1, None] * [1, 0] + [1, -1], axes=1, nan="omit", out=opened()
        )
    np.testing.assert_array_equal(opened()[...], image)


def test_memory_does_not_grow_with_the_array(store, rng, weights, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 20)
    values = rng.standard_normal((4000, 500)).astype(">f8")
    x, out = (store(name, values, chunks=(100, 500))() for name in ("x", "out"))
    faltung.correlate(values[:100], weights)
    tracemalloc.start()
    faltung.correlate(x, weights, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 3


def test_zarr_still_stores_no_empty_chunk(image, weights):
    out = pytest.importorskip("zarr").create_array({}, shape=image.shape, chunks=(8, 10), dtype="f8")
    image[14:] = 0
    faltung.correlate(image, weights, out=out)
    assert out.nchunks_initialized == 10
    assert_same(out[...], faltung.correlate(image, weights))


def test_zarr_in_memory_keeps_no_view_of_the_reused_results(image, weights, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 100)  # a chunk at a time
    zarr = pytest.importorskip("zarr")
    out = zarr.create_array({}, shape=image.shape, chunks=(8, 10), dtype="f8", compressors=None)
    faltung.correlate(image, weights, out=out)
    assert_same(out[...], faltung.correlate(image, weights))


@pytest.mark.parametrize("shards", [None, (16, 20)])
def test_large_zarr_chunks_go_one_by_one(tmp_path, image, weights, shards, monkeypatch):
    monkeypatch.setattr(stored, "_LARGE_CHUNK_BYTES", 0)
    monkeypatch.setattr(slabs, "SLAB_BYTES", 15_000)
    zarr = pytest.importorskip("zarr")
    image[14:] = 0
    x = zarr.create_array(tmp_path / "x", data=image, chunks=(4, 5), shards=shards)
    out = zarr.create_array(tmp_path / "out", data=np.ones_like(image), chunks=(8, 10), shards=shards)
    faltung.correlate(x, weights, boundary="reflect", out=out)
    assert_same(out[...], faltung.correlate(image, weights, boundary="reflect"))
    assert not (tmp_path / "out/c/2/0").exists()


def test_changes_to_a_private_map_survive(tmp_path, image, weights):
    image.tofile(tmp_path / "x")
    x = np.memmap(tmp_path / "x", image.dtype, "c", shape=image.shape)
    x[...] = 2 * image
    assert_same(faltung.correlate(x, weights), faltung.correlate(2 * image, weights))
    np.testing.assert_array_equal(x, 2 * image)


def test_x_on_either_device_into_a_file(place, store, image, weights):
    out = store("out", np.zeros_like(image))()
    faltung.correlate(place.put(image), weights, boundary="wrap", out=out)
    assert_same(out[...], faltung.correlate(image, weights, boundary="wrap"))


def test_a_file_through_the_gpu(gpu, store, image, weights):
    out = store("out", np.zeros_like(image))()
    faltung.correlate(store("x", image)(), weights, boundary="wrap", device="cuda", out=out)
    assert_same(out[...], faltung.correlate(image, weights, boundary="wrap"))
