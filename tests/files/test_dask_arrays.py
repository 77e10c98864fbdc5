import numpy as np
import pytest
from cut_calls import assert_same, calls, lengths_that_sum_to, run
from hypothesis import given, settings
from hypothesis import strategies as st

import faltung
from faltung._routes import slabs

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@settings(max_examples=200)
@given(calls(), st.data())
def test_any_chunks_give_the_result_in_memory(call, data):
    x, weights, keywords = call
    chunks = tuple(data.draw(lengths_that_sum_to(length) | st.integers(2, 9)) for length in x.shape)
    lazy = run(da.from_array(x, chunks), weights, **keywords)
    assert_same(lazy.compute(), run(x, weights, **keywords))
    assert lazy.blocks[(-1,) * lazy.ndim].compute().shape == tuple(sizes[-1] for sizes in lazy.chunks)


@pytest.mark.parametrize("boundary", ["constant", "reflect", "mirror", "nearest", "wrap"])
@pytest.mark.parametrize("length", [9, 30, 100])
def test_halos_wider_than_a_chunk_or_the_array(rng, boundary, length):
    x, weights = rng.standard_normal(length), rng.standard_normal(4)
    keywords = {"boundary": boundary, "mode": "full", "dilation": 7}
    assert_same(run(da.from_array(x, 2), weights, **keywords).compute(), run(x, weights, **keywords))


@pytest.mark.parametrize("boundary", ["reflect", "wrap"])
def test_nothing_is_computed_early_and_a_chunk_reads_only_its_neighbours(image, weights, boundary):
    read = []

    def noted(block, block_id):
        read.append(block_id)
        return block

    x = da.from_array(image, 10).map_blocks(noted, meta=np.empty((0, 0)))
    lazy = faltung.correlate(x, weights, boundary=boundary)
    assert isinstance(lazy, da.Array)
    assert (lazy.chunks, read) == (x.chunks, [])
    lazy.blocks[0, 2].compute()
    rows = [0, 1, 3] if boundary == "wrap" else [0, 1]
    assert sorted(read) == [(row, column) for row in rows for column in (1, 2, 3)]


def test_a_graph_keeps_the_weights_it_was_given(image, weights):
    x, expected = da.from_array(image, 16), faltung.correlate(image, weights)
    first, again = faltung.correlate(x, weights), faltung.correlate(x, weights)
    weights *= 2
    doubled = faltung.correlate(x, weights)
    assert first.name == again.name != doubled.name
    assert_same((doubled - first).compute(), expected)


def test_omitted_nan_plans_and_empty_results(image):
    image[::7, ::5] = np.nan
    x, box = da.from_array(image, 13), faltung.kernels.box(3, ndim=2)
    keywords = {"nan": "omit", "cval": np.nan}
    plan = faltung.plan(x, box, **keywords)
    assert_same(plan(x).compute(), faltung.correlate(image, box, **keywords))
    with pytest.raises(ValueError, match="this plan takes"):
        faltung.plan(image, box)(x[1:])
    assert faltung.correlate(x[:0], box).compute().shape == (0, 50)


def test_bad_arguments_raise_before_there_is_a_graph(image, weights):
    x = da.from_array(image, 16)
    with pytest.raises(ValueError, match="boundary is 'edge'"):
        faltung.correlate(x, weights, boundary="edge")
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        faltung.correlate(x[x[:, 0] > 0], weights)


@pytest.mark.parametrize("kind", ["numpy", "dask", "zarr", "zarr in memory"])
def test_out_receives_the_result(image, weights, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 10_000)
    if kind.startswith("zarr"):
        zarr, store = pytest.importorskip("zarr"), tmp_path if kind == "zarr" else {}
        out = zarr.create_array(store, shape=image.shape, chunks=(12, 18), dtype="f8")
    else:
        out = (np if kind == "numpy" else da).zeros(image.shape)
    with dask.config.set(scheduler="threads"):
        assert faltung.correlate(da.from_array(image, 16), weights, out=out) is out
    assert_same(np.asarray(out), faltung.correlate(image, weights))


def test_out_may_be_the_array_that_x_reads(image, weights, tmp_path):
    stored = pytest.importorskip("zarr").create_array(tmp_path, data=image, chunks=(8, 10))
    faltung.correlate(da.from_zarr(tmp_path), weights, out=stored)
    assert_same(stored[...], faltung.correlate(image, weights))


@pytest.mark.real_gpu  # Dask would join the twin's arrays into NumPy's
def test_chunks_on_the_gpu_stay_there(image, weights, gpu):
    device_weights = faltung.correlate(da.from_array(gpu.put(image), 16), weights, boundary="wrap").compute()
    assert type(device_weights) is type(gpu.put(image))
    assert_same(gpu.get(device_weights), faltung.correlate(image, weights, boundary="wrap"))


def test_host_chunks_through_the_gpu(image, weights, gpu):
    expected = faltung.correlate(image, weights, boundary="wrap")
    through = faltung.correlate(da.from_array(image, 16), weights, boundary="wrap", device="cuda")
    assert_same(through.compute(), expected)


@pytest.mark.filterwarnings("error")
def test_a_real_result_of_complex_data_gives_no_warning():
    result = faltung.correlate(da.full(6, 3 + 4j, chunks=3), [1, 1], mode="valid", activation="abs")
    assert result.compute().tolist() == [10] * 5


@pytest.mark.parametrize("boundary", ["constant", "reflect", "mirror", "nearest", "wrap"])
@pytest.mark.parametrize("chunk", [7, 100])
def test_strides_longer_than_the_kernel(rng, boundary, chunk):
    x, weights = rng.standard_normal(100), rng.standard_normal(5)
    for window in ({"stride": 30}, {"stride": 30, "pad": (9, 40)}, {"stride": 30, "pool": 3}):
        lazy = faltung.correlate(da.from_array(x, chunk), weights, boundary=boundary, **window)
        assert_same(lazy.compute(), faltung.correlate(x, weights, boundary=boundary, **window))
