"""Every stage against the oracle, at sizes and windows where textbook kernels tend to go wrong."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
from gpu.every_kernel import ladder_source
from gpu.nvrtc import compile_for

import faltung
from faltung import ladder
from faltung.ladder import _job, _runner, _stages

LINE, POOL, IMAGE, VOLUME = (
    ladder.stages(1)[:-2],
    ladder.stages(1, pool=True)[:-2],
    ladder.stages(2)[:-2],
    ladder.stages(3)[:-2],
)


def noise(rng, shape):
    return rng.standard_normal(shape, np.float32)


def check(gpu, stage, x, weights, *, threads=None, normalize=False, **pool):
    result = gpu.get(ladder.run(stage, gpu.put(x), weights, threads=threads, normalize=normalize, **pool))
    assert result.dtype == np.float32
    mode = "valid" if stage.startswith("1d") else "same"
    scale = 1 / weights.size if normalize else 1
    method = "auto" if stage.endswith("auto") else "direct"
    oracle.assert_matches(result, x, weights, mode=mode, scale=scale, method=method, **pool)


def test_each_ladder_ends_with_faltung():
    assert [len(stages) for stages in (LINE, POOL, IMAGE, VOLUME)] == [6, 2, 3, 2]
    assert ladder.stages(1, pool=True)[-2:] == ("pool-direct", "pool-auto")
    for ndim in (1, 2, 3):
        assert ladder.stages(ndim)[0] == f"{ndim}d-naive"
        assert ladder.stages(ndim)[-2:] == (f"{ndim}d-direct", f"{ndim}d-auto")


# Taps leave each remainder of a vector. Blocks are a lone thread, no whole warps, and the largest.
@pytest.mark.parametrize(("taps", "threads"), [(1, 1), (6, 33), (2047, 100), (2048, 1024)])
@pytest.mark.parametrize("stage", LINE)
def test_lines(gpu, rng, stage, taps, threads):
    weights = noise(rng, taps)
    for outputs in (
        (1, 2, 3, 4, 8 * threads + 13) if taps > 100 else (*range(1, 10), 8 * threads, 16 * threads + 1)
    ):
        check(gpu, stage, noise(rng, outputs + taps - 1), weights, threads=threads)


@pytest.mark.parametrize(
    ("taps", "pool", "threads"),
    [
        (5, 256, 256),  # the command's
        (4, 1, 32),
        (1, 2, 1),
        (6, 7, 50),  # teams of an odd size, and threads left over
        (41, 33, 16),  # a halo beyond the next tile; a window one longer than the fused tile
        (3, 1000, 96),  # a window of many tiles, the last ragged
    ],
)
@pytest.mark.parametrize("stage", POOL)
def test_pools(gpu, rng, stage, taps, pool, threads):
    weights = abs(noise(rng, taps))
    for length in (pool, pool + 1, 3 * pool - 1, 5 * max(pool, threads) + 3):
        check(gpu, stage, noise(rng, length), weights, pool=pool, threads=threads)
    # Every sum is negative, so a maximum that starts from zero shows.
    check(gpu, stage, -1 - abs(noise(rng, 4 * pool)), weights, pool=pool, threads=threads)


@pytest.mark.parametrize("stage", POOL)
def test_pooling_hides_neither_nan_nor_minus_infinity(gpu, stage):
    x = np.array([1, np.nan, np.nan, 1, -np.inf, -np.inf])
    np.testing.assert_array_equal(ladder.run(stage, x, [1], pool=2, threads=1), [np.nan, np.nan, -np.inf])


@pytest.mark.parametrize("taps", [(3, 3), (1, 8), (32, 5)])
@pytest.mark.parametrize("stage", IMAGE)
def test_images(gpu, rng, stage, taps):
    for shape in [(1, 1), (2, 67), (32, 32), (30, 60), (67, 35)]:
        check(gpu, stage, noise(rng, shape), noise(rng, taps))


@pytest.mark.parametrize(("stage", "taps"), [("2d-output-tile", (64, 64)), ("2d-naive", (3, 65))])
def test_images_with_a_halo_wider_than_the_tile(gpu, rng, stage, taps):
    check(gpu, stage, noise(rng, (35, 37)), noise(rng, taps))


@pytest.mark.parametrize(("taps", "normalize"), [((5, 5, 5), True), ((2, 8, 1), False), ((3, 4, 7), True)])
@pytest.mark.parametrize("stage", VOLUME)
def test_volumes(gpu, rng, stage, taps, normalize):
    for shape in [(1, 1, 1), (8, 8, 8), (9, 6, 35)]:
        check(gpu, stage, noise(rng, shape), noise(rng, taps), normalize=normalize)


@pytest.mark.parametrize("stage", IMAGE + VOLUME)
def test_arrays_beyond_one_grid(gpu, rng, monkeypatch, stage):
    monkeypatch.setattr(_stages, "_MOST_BLOCKS", 2)
    if stage in IMAGE:
        check(gpu, stage, noise(rng, (131, 70)), noise(rng, (3, 3)))
    else:
        check(gpu, stage, noise(rng, (19, 17, 11)), noise(rng, (5, 5, 5)), normalize=True)


@pytest.mark.parametrize("method", ["direct", "auto"])
def test_faltungs_own_stages(gpu, rng, method):
    check(gpu, f"1d-{method}", noise(rng, 301), noise(rng, 6))
    check(gpu, f"pool-{method}", noise(rng, 301), noise(rng, 6), pool=7)
    check(gpu, f"2d-{method}", noise(rng, (9, 35)), noise(rng, (3, 3)))
    check(gpu, f"3d-{method}", noise(rng, (5, 6, 7)), noise(rng, (2, 3, 3)), normalize=True)


@pytest.mark.parametrize("stage", LINE)
def test_a_nan_reaches_only_its_own_windows(gpu, rng, stage):
    x = noise(rng, 600)
    x[[0, 270, 599]] = np.nan
    check(gpu, stage, x, noise(rng, 6), threads=33)


@pytest.mark.parametrize("stage", LINE)
def test_nothing_is_written_past_the_end(gpu, stage):
    """The twin's guard pages miss the rest of a last, ragged vector."""
    job = _job.checked("1d", (14,), (6,), threads=33)
    runner = _runner.StageRunner(
        _runner.open_gpu(None), job, gpu.put(np.ones(14, np.float32)), np.ones(6, np.float32)
    )
    out = gpu.put(np.zeros(16, np.float32))
    with runner.ready(_stages.STAGES[stage], out) as queue:
        queue()
    assert gpu.get(out).tolist() == [6] * 9 + [0] * 7


def test_any_real_array_will_do(gpu, rng):
    x, weights = noise(rng, 401), noise(rng, 6)
    for view in (x[1:], x[::-2], x.astype(np.float64), (9 * x).astype(np.int16)):
        check(gpu, "1d-vectors", view, weights, threads=33)
    check(gpu, "2d-naive", noise(rng, (20, 30)).T, noise(rng, (3, 3)).T)
    from_lists = ladder.run("1d-naive", [1, 2, 3], [2], threads=1)
    assert type(from_lists) is np.ndarray and from_lists.tolist() == [2, 4, 6]
    on_gpu = ladder.run("1d-naive", gpu.put(x), gpu.put(weights), threads=33)
    assert type(on_gpu) is type(gpu.put(x))


def test_threads_do_not_share_weights(gpu):
    def own_result(weight):
        return (ladder.run("1d-constant", np.ones(999), np.full(6, weight), threads=33) == 6 * weight).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(own_result, range(200)))


@pytest.mark.parametrize(
    ("stage", "shape", "taps", "keywords", "message"),
    [
        ("1d-fast", 9, 3, {}, "stage is '1d-fast'; it takes one of 1d-naive"),
        ("1d-constant", 3000, 2049, {}, "1d-constant holds at most 2048"),
        ("2d-output-tile", (9, 9), (3, 65), {}, "holds at most 64"),
        ("2d-input-tile", (9, 9), (33, 3), {}, "33x3 taps; the stage 2d-input-tile holds at most 32"),
        ("3d-input-tile", (9, 9, 9), (9, 9, 9), {}, "holds at most 8"),
        ("1d-naive", 2, 3, {}, "at most x's 2"),
        ("1d-naive", 0, 3, {}, r"x has shape \(0,\)"),
        ("2d-naive", (9, 9), 3, {}, r"weights has shape \(3,\)"),
        ("1d-naive", 2**31, 3, {}, "at most 2,000,000,000"),
        ("1d-naive", 9, 3, {"threads": 0}, "threads is 0"),
        ("1d-naive", 9, 3, {"threads": 1025}, "threads is 1025"),
        ("2d-naive", (9, 9), (3, 3), {"threads": 64}, "threads is 64"),
        ("1d-naive", 9, 3, {"pool": 2}, "pool is 2"),
        ("pool-fused", 9, 3, {}, "pool is None"),
        ("pool-fused", 9, 3, {"pool": 10}, "pool is 10"),
        ("1d-naive", 9, 3, {"normalize": True}, "only the 3d ladder"),
    ],
)
def test_refusals(stage, shape, taps, keywords, message):
    with pytest.raises(ValueError, match=message):
        ladder.run(stage, np.broadcast_to(1.0, shape), np.ones(taps), **keywords)


def test_other_refusals():
    with pytest.raises(TypeError, match="x is complex128"):
        ladder.run("1d-naive", [1j, 2], [1])
    with pytest.raises(ValueError, match="ndim is 4"):
        ladder.stages(4)
    with pytest.raises(ValueError, match="with pool it takes 1"):
        ladder.stages(2, pool=True)


def test_the_library_loads_the_ladder_only_when_asked(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(faltung.__file__).parents[1]))
    script = """if True:
        import sys, faltung
        faltung.correlate([1.0, 2.0], [1.0])
        assert "faltung.ladder" not in sys.modules
        assert faltung.ladder.stages(2)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.parametrize("stage", LINE + POOL + IMAGE + VOLUME)
def test_compiles_and_stays_in_registers(stage, architecture):
    _, log = compile_for(architecture, ladder_source(stage))
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill)", log)
    assert set(local_bytes) == {"0"}, log
