import logging
import os
import signal
import time

import numpy as np
import pytest
from cut_calls import assert_same

import faltung
from faltung._routes import aliasing

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard the scheduler serves its health checks, by default on a fixed port.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path_factory.mktemp("workers"),
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster


def test_out_in_this_process_receives_what_the_workers_compute(cluster, image, weights):
    out = np.zeros_like(image)
    with distributed.Client(cluster):
        faltung.correlate(da.from_array(image, 25), weights, out=out)
    assert_same(out, faltung.correlate(image, weights))


def test_chunks_held_by_workers_may_be_read_again_from_out(cluster, image, tmp_path):
    out = pytest.importorskip("zarr").create_array(tmp_path, data=image, chunks=(20, 25))
    with distributed.Client(cluster):
        x = da.from_zarr(out).persist()
        assert aliasing.graph_may_read(x.dask, out)  # as it would, once a worker is lost
        faltung.correlate(x[::-1], [[2.0]], out=out)
    assert_same(out[...], 2 * image[::-1])


@pytest.mark.parametrize(("source", "target"), [("in.zarr", "out.zarr"), ("in.npy", "out.npy")])
def test_the_command_joins_a_cluster(cluster, apply, rng, source, target):
    zarr = pytest.importorskip("zarr")
    np.save("in.npy", rng.integers(0, 256, (40, 50), np.uint8))
    zarr.create_array("in.zarr", data=np.load("in.npy"), chunks=(8, 10))
    exact = faltung.correlate(np.load("in.npy"), faltung.kernels.laplace(), boundary="reflect")
    warning = f"clipped {np.count_nonzero((exact < 0) | (exact > 255)):,} of 2,000"
    started = cluster.scheduler.n_tasks
    with dask.config.set({"array.chunk-size": "500B"}):
        apply(f"{source} {target} --kernel laplace --scheduler {cluster.scheduler_address}", warns=warning)
    assert cluster.scheduler.n_tasks > started + 1
    result = zarr.open_array(target)[...] if target.endswith("zarr") else np.load(target)
    np.testing.assert_array_equal(result, exact.clip(0, 255))


def test_the_samples_of_an_open_file_are_sent_to_the_workers(cluster, apply, image):
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", data=image, chunks=(8, 10)).attrs["add_offset"] = 1.0
    apply(f"in.h5 out.h5 --kernel box:1 --scale 2 --scheduler {cluster.scheduler_address}")
    with h5py.File("out.h5") as file:
        np.testing.assert_allclose(file["a"], 2 * image + 1, atol=1e-12)


def test_losing_a_worker_midway_gives_the_right_array(cluster, rng, tmp_path):
    image, weights, gate = rng.standard_normal((60, 50)), rng.standard_normal((3, 4)), tmp_path / "gate"

    def held_up(block, block_id):
        deadline = time.monotonic() + 60
        while block_id[0] >= 3 and not gate.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return block

    x = da.from_array(image, 10).map_blocks(held_up, meta=np.empty((0, 0)))
    lazy = faltung.correlate(x, weights, boundary="reflect")
    with distributed.Client(cluster) as client:
        first_rows = client.persist(lazy.blocks[:2], optimize_graph=False)
        distributed.wait(first_rows, timeout=60)
        result = client.compute(lazy, optimize_graph=False)
        # The worker that dies holds finished chunks of the result, and the rest wait at the gate.
        victim, lost = max(client.has_what().items(), key=lambda item: len(item[1]))
        assert lost and not result.done()
        (nanny,) = (nanny for nanny in cluster.workers.values() if nanny.worker_address == victim)
        os.kill(nanny.pid, signal.SIGKILL)
        gate.touch()
        assert_same(result.result(timeout=90), faltung.correlate(image, weights, boundary="reflect"))
        assert victim not in client.nthreads()
