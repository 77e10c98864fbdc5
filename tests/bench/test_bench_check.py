"""The benchmark's check must agree with the oracle, and every peer with the check."""

import numpy as np
import oracle
import places
import pytest

from faltung._bench import peers, run, table
from faltung._bench.case import Case, blur, dense
from faltung._bench.check import Reference
from faltung._bench.harness import Harness, harness_named
from faltung._bench.random_problems import random_case
from faltung._bench.result import WrongResult
from faltung._bench.row import Timed
from faltung._bench.rows.hard_data import holes, ten_nans
from faltung.kernels import gaussian

CASES = [
    Case((300,), dense(8), mode="valid"),
    Case((400,), dense(33, dtype="complex64"), "complex64", mode="full"),
    Case((900,), dense(5), pool=16),
    Case((1, 500), dense(4, 9), axes=(1,)),
    Case((500, 6), dense(7), axes=(0,), view="stepped"),
    Case((60, 70), dense(3, 5)),
    Case((40, 50), dense(4, 7), boundary="reflect", stride=2),
    Case((41, 50), dense(3, 3), pool=2, view="transposed"),
    Case((40, 50, 3), blur(3, 3), "uint8", (0, 1), boundary="mirror"),
    Case((3, 40, 50), dense(3, 2, 3), axes=(1, 2), boundary="wrap", view="cropped"),
    Case((20, 21, 22), gaussian(0.5, ndim=3), "uint16", boundary="reflect"),
    Case((20, 21, 22), dense(2, 3, 2, dtype="float64"), "float64", boundary="nearest"),
]
WITH_NAN = [
    Case((60, 70), blur(5, 5), nan="omit", data=holes),
    Case((60, 70), dense(9, 9), data=ten_nans),
]


def small(harness):
    harness.cache_bytes, harness.seconds = 1, 0
    return harness


def right_answer(case):
    """The oracle's result, and the check that it should pass."""
    harness = small(Harness())
    x = case.inputs(harness)[0]
    exact = oracle.reference(x, np.asarray(case.weights), **case.keywords)
    return (np.rint(exact) if case.is_integer else exact).astype(case.dtype), Reference(
        harness, case, x
    ).check


def test_a_long_window_across_channels_is_summed_within_the_promise():
    case = Case((160, 160, 7), np.full((150, 150, 7), 0.1), "float64", (0, 1), mode="valid")
    x = np.full(case.shape, 0.7)
    Reference(small(Harness()), case, x).check(np.full(case.result_shape, 0.7 * 0.1 * 150**2))


@pytest.mark.parametrize("case", CASES + WITH_NAN, ids=str)
@pytest.mark.parametrize("corner", [0, -1])
def test_one_wrong_corner_is_caught(case, corner):
    result, check = right_answer(case)
    check(result)
    spot = (corner,) * result.ndim
    result[spot] = result[spot] ^ 2 if case.is_integer else np.nan_to_num(result[spot]) + 0.1
    with pytest.raises(WrongResult):
        check(result)


def test_wrong_shapes_types_and_nans_are_caught():
    result, check = right_answer(WITH_NAN[1])
    for wrong in (result[1:], result.astype(float), np.nan_to_num(result), result * np.nan):
        with pytest.raises(WrongResult):
            check(wrong)


def test_the_check_agrees_with_the_oracle_on_random_problems():
    cases = [random_case(np.random.default_rng(seed), 4000, 2000) for seed in range(80)]
    cheap = [case for case in cases if case.kernel.size < 100]
    assert len(cheap) > 30
    for case in cheap:
        result, check = right_answer(case)
        check(result)


ON_CPU = {"opencv": "cv2", "scipy": "scipy", "numpy": "numpy", "pytorch": "torch", "jax": "jax"}
ON_GPU = {"cupyx": "cupyx", "pytorch": "torch", "jax": "jax", "npp": "cupy"}


@pytest.mark.parametrize(
    ("device", "library"),
    [("cpu", name) for name in ON_CPU] + [("cuda", name) for name in ON_GPU if places.HAS_GPU],
)
def test_peers_compute_the_same_thing(device, library):
    pytest.importorskip((ON_CPU | ON_GPU)[library])
    harness = small(harness_named(device))
    try:
        chosen = peers.chosen(harness, library)
    except ImportError as error:
        pytest.skip(str(error))
    results = list(run.results(harness, [Timed(str(case), case) for case in CASES], chosen))
    assert sum(len(result.peers) for result in results) >= 2
    assert list(table.faults(results)) == []


@pytest.mark.real_gpu
def test_a_gpu_harness_has_the_same_noise_and_fetches_views():
    gpu, count = harness_named("cuda"), 3 * 2**20
    on_host = Harness().noise("float32", count)[:count].reshape(3, 1024, 1024)
    on_gpu = gpu.copy(gpu.noise("float32", count)[:count].reshape(3, 1024, 1024))
    for view in (lambda x: x, lambda x: x[1:, 5:900:3, 7:30].T):
        np.testing.assert_array_equal(gpu.to_host(view(on_gpu)), view(on_host))
