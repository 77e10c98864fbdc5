"""A call is resolved once, and planned once for each structure."""

import numpy as np
import oracle
import pytest
from native.samples import noise

import faltung
from faltung._call import resolve
from faltung._core import axis_by_axis, planner
from faltung._core.axis import Axis, packed_steps
from faltung._core.planner import BidName
from faltung._core.problem import Problem
from faltung._cpu import direct, fft, stage
from faltung._execute import choice
from faltung._fuse.grouping import Grouping
from faltung._routes import slabs


def forbid(monkeypatch, module, *names):
    for name in names:
        monkeypatch.setattr(module, name, lambda *arguments, name=name: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize(
    ("taps", "keywords"),
    [
        ((3, 5), {}),
        ((3, 5), {"device_weights": True}),
        ((3, 5), {"nan": "omit"}),
        ((15, 14), {"method": "fft"}),
        ((3, 5), {"method": BidName("pool_after"), "pool": (35, 20)}),
        (((3,), (5,)), {"method": BidName("axis_by_axis")}),
    ],
    ids=str,
)
def test_new_values_of_the_same_shape_skip_the_planner(place, rng, monkeypatch, taps, keywords):
    x = noise(rng, (70, 260))

    def check():
        is_dense = isinstance(taps[0], int)
        weights = rng.random(taps) if is_dense else faltung.Separable(*map(rng.random, taps))
        place.check(x, weights, scale=rng.random(), cval=rng.random(), **keywords)

    check()
    lookups = planner.solve.cache_info()
    forbid(monkeypatch, choice, "problems")
    check()
    assert planner.solve.cache_info() == lookups


def test_values_of_other_traits_get_a_plan_of_their_own(place, rng):
    x, line = noise(rng, (70, 260)), noise(rng, 15).astype(float)
    for weights in (noise(rng, (15, 15)).astype(float), np.outer(line, line)):
        place.check(x, weights)
        place.check(x, weights * 1e-50, scale=1e50)
    assert "method: separable" in str(faltung.plan(place.put(x), np.outer(line, line)))


def test_a_short_kernel_on_a_new_shape_asks_no_other_method(rng, monkeypatch, forget):
    forbid(monkeypatch, fft, "bids")
    monkeypatch.setitem(faltung._cpu.METHODS, Problem, [direct.bids, fft.bids])
    monkeypatch.setattr(planner, "_COMPOSITES", [fft.bids])
    x = noise(rng, (301, 333))
    for weights in noise(rng, (3, 3)), faltung.kernels.gaussian(1, ndim=2):
        oracle.assert_matches(faltung.correlate(x, weights), x, np.asarray(weights))


def test_box_sums_on_a_new_shape_ask_no_other_method(rng, monkeypatch, forget):
    forbid(monkeypatch, stage.tiles, "bids")
    forbid(monkeypatch, axis_by_axis, "_split")
    x, weights = noise(rng, (301, 333)), faltung.Separable(np.full(99, 0.01), np.full(101, 0.01))
    oracle.assert_matches(faltung.correlate(x, weights), x, np.asarray(weights))


def test_a_small_formula_is_priced_as_one_stage_only(rng, monkeypatch, forget):
    forbid(monkeypatch, Grouping, "_staged")

    def difference(x):
        return faltung.ndimage.gaussian_filter(x, 1) - faltung.ndimage.gaussian_filter(x, 2)

    x = noise(rng, (301, 337))
    np.testing.assert_allclose(faltung.fuse(difference)(x), difference(x), atol=1e-6)


@pytest.mark.parametrize("shape", [(300_000,), (4_000_000,), (1500, 1500)], ids=str)
def test_no_fft_is_much_cheaper_than_an_unrivalled_bid(shape):
    for taps in range(8, 400, 8):
        axes = [Axis(n, n, round(taps ** (1 / len(shape)))) for n in shape]
        axes = [
            a._replace(x_step=step, out_step=step) for a, step in zip(axes, packed_steps(shape), strict=True)
        ]
        bids = planner.bids(faltung._cpu.device(), Problem(tuple(axes), *["float32"] * 4))
        assert all(bid.seconds < 1.15 * bids[0].seconds for bid in bids if bid.is_unrivalled)


def test_a_plan_names_the_method_that_runs(rng):
    x, weights = noise(rng, 100_000), noise(rng, 999)
    assert "method: fft (overlap-save" in str(faltung.plan(x, weights))
    weights[5] = np.inf
    assert "method: direct" in str(faltung.plan(x, weights))
    assert "method: fft (direct sums" in str(faltung.plan(x, weights, method="fft"))


@pytest.fixture
def resolutions(monkeypatch):
    """A list that grows whenever keywords are turned into windows."""
    made, windows = [], resolve._windows
    monkeypatch.setattr(resolve, "_windows", lambda *arguments: made.append(1) or windows(*arguments))
    return made


def test_slabs_are_not_resolved_again(rng, tmp_path, monkeypatch, resolutions):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 4000)
    x, weights = np.memmap(tmp_path / "x", np.float32, "w+", shape=(61, 67)), noise(rng, (3, 4))
    x[...] = noise(rng, x.shape)
    result = faltung.correlate(x, weights, boundary="wrap", stride=2)
    assert len(resolutions) == 1
    oracle.assert_matches(result, np.asarray(x), weights, boundary="wrap", stride=2)


def test_a_stream_is_not_resolved_for_each_block(rng, resolutions):
    stream = faltung.Stream(noise(rng, 23), stride=7)
    for length in (5, 40, 33):
        stream(noise(rng, length))
    stream.flush()
    assert len(resolutions) == 1


def test_a_backward_pass_is_not_resolved_again(rng, resolutions):
    torch = pytest.importorskip("torch")
    x, weights = (torch.tensor(noise(rng, shape), requires_grad=True) for shape in ((19, 23), (3, 4)))
    faltung.correlate(x, weights, boundary="reflect", pool=2, activation="relu").sum().backward()
    assert len(resolutions) == 1
    assert x.grad.any() and weights.grad.any()


def test_a_name_that_no_bid_has_is_refused(place):
    with pytest.raises(ValueError, match="the name of a bid"):
        place.run(np.ones(9), np.ones(3), method=BidName("dir"))
