"""Every layout of every kind of problem, cut into many tiles, with each buffer flush against a guard page."""

import ctypes
import itertools

import llvmlite.binding as llvm
import numpy as np
import oracle
import pytest
from cpu.fences import fenced, fenced_copy

import faltung
from faltung._cpu import direct, driver, jit, tiling

_scratch = {}


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
def _fenced_malloc(size):
    memory = fenced(size, at_the_end=True)
    _scratch[memory.ctypes.data] = memory
    return memory.ctypes.data


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _fenced_free(address):
    del _scratch[address]


def emit_fenced_driver(code):
    c_call = code.c_call
    code.c_call = lambda name, *arguments: c_call(f"fenced_{name}", *arguments)
    driver.emit_driver(code)


@pytest.fixture
def layouts(monkeypatch, forget):
    """Gives a loop that forces each layout in turn, with the tiles as large as they are, then tiny."""
    jit.host()
    for name, function in ("malloc", _fenced_malloc), ("free", _fenced_free):
        llvm.add_symbol(f"fenced_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    routine = jit.routine(emit_fenced_driver)
    drive = type(direct._driver()[1])(routine)
    monkeypatch.setattr(direct, "_driver", lambda: (routine, drive))
    monkeypatch.setattr(faltung._core.planner, "_COMPOSITES", ())

    def loop():
        counts = [1]

        def only(choice, problem, processor):
            found = list(tiling.tilings(problem, processor))
            counts.append(len(found))
            return [found[choice % len(found)]]

        for tile_bytes, choice in itertools.product((tiling._TILE_BYTES, 1 << 10), range(10)):
            if choice < max(counts):
                with monkeypatch.context() as patch:
                    patch.setattr(tiling, "_TILE_BYTES", tile_bytes)
                    patch.setattr(tiling, "_LINE_TILE_BYTES", min(tile_bytes, tiling._LINE_TILE_BYTES))
                    patch.setattr(tiling, "_PRODUCTS_WORTH_A_PANEL", 1 << 24 if tile_bytes > 1 << 10 else 0)
                    patch.setattr(direct, "tilings", lambda *arguments, n=choice: only(n, *arguments))
                    forget()
                    yield

    return loop


def check(layouts, x, weights, view=..., **keywords):
    keywords["method"] = "separable" if isinstance(weights, faltung.Separable) else "direct"
    template = faltung.correlate(x[view], weights, **keywords)
    judged = set()
    for _, at_the_end in ((_, end) for _ in layouts() for end in (False, True)):
        out = fenced(template.nbytes, at_the_end).view(template.dtype).reshape(template.shape)
        faltung.correlate(fenced_copy(x, at_the_end)[view], weights, out=out, **keywords)
        if out.tobytes() not in judged:
            oracle.assert_matches(out, x[view], np.asarray(weights), **keywords)
            judged.add(out.tobytes())
    assert judged
    assert not _scratch


def samples(rng, shape, dtype="float32"):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(0, 200, shape).astype(dtype)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def factors(rng, taps):
    return faltung.Separable(*map(rng.standard_normal, taps))


BOUNDARIES = ["constant", "reflect", "mirror", "nearest", "wrap"]


# Around a vector, a narrow and a wide block, folded or not; then long enough to be read in place.
@pytest.mark.parametrize("length", [1, 7, 8, 9, 23, 25, 31, 33, 41, 95, 97, 130, 1700, 7001])
@pytest.mark.parametrize("taps", [2, 17, 40])
def test_lines(layouts, rng, length, taps):
    boundary = BOUNDARIES[(length + taps) % 5]
    check(layouts, samples(rng, length), samples(rng, taps), boundary=boundary, cval=3)


# Columns of up to three taps have code of their own; above 64 taps, sums go in runs.
@pytest.mark.parametrize("taps", [(1, 3), (2, 2), (3, 3), (4, 1), (5, 8), (9, 9), (70, 2)])
@pytest.mark.parametrize("shape", [(1, 40), (3, 7), (5, 25), (40, 2), (66, 401)])
def test_images(layouts, rng, shape, taps):
    boundary = [BOUNDARIES[(length + count) % 5] for length, count in zip(shape, taps, strict=True)]
    check(layouts, samples(rng, shape), samples(rng, taps), boundary=boundary, cval=-2)


@pytest.mark.parametrize("make", [samples, factors])
@pytest.mark.parametrize(
    ("shape", "taps", "keywords"),
    [
        ((70, 400), (3, 5), {"mode": "valid"}),
        ((70, 400), (2, 11), {"mode": "full", "boundary": "wrap"}),
        ((37, 130), (5, 4), {"stride": (2, 3), "boundary": "mirror"}),
        ((70, 400), (3, 3), {"stride": (2, 1), "mode": "valid"}),
        ((37, 130), (3, 2), {"stride": 7, "pad": 9}),
        ((37, 130), (3, 4), {"dilation": (2, 3), "stride": (4, 2), "boundary": "reflect"}),
        ((90, 300), (3, 3), {"dilation": (40, 130), "boundary": "wrap"}),
        ((9, 1210), (40, 2), {"boundary": "reflect"}),
        ((9, 14, 50), (3, 4, 5), {"boundary": ("reflect", "constant", "wrap"), "cval": 1}),
        ((13, 6, 33), (4, 2), {"axes": (0, 2), "stride": (2, 1)}),
        ((5, 6, 7, 9), (2, 3, 2, 3), {"boundary": "nearest"}),
        ((50, 5, 6), (3, 3), {"axes": (1, 2)}),
        ((20, 70, 3), (3, 19), {"axes": (0, 1), "boundary": "reflect"}),
        ((20, 70, 2), (3, 4), {"axes": (0, 1), "stride": 2, "cval": 5}),
    ],
)
def test_windows(layouts, rng, make, shape, taps, keywords):
    check(layouts, samples(rng, shape), make(rng, taps), **keywords)


@pytest.mark.parametrize("view", [np.s_[::-1, ::-1], np.s_[:, ::2], np.s_[..., :3], np.s_[..., ::-1]])
def test_views(layouts, rng, view):
    check(layouts, samples(rng, (11, 45, 4)), samples(rng, (3, 4)), view, axes=(0, 1), boundary="mirror")


@pytest.mark.parametrize("pool_op", ["max", "mean"])
@pytest.mark.parametrize("pool", [(2, 2), (3, 5), (1, 12), (5, 1), (2, 48), (7, 101)])
def test_pooling(layouts, rng, pool, pool_op):
    x = samples(rng, (23, 210))
    x[5, 100] = np.nan
    check(layouts, x, samples(rng, (3, 3)), pool=pool, pool_op=pool_op, bias=1, activation="relu")


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype", "keywords"),
    [
        ("uint8", "float32", {"dtype": "uint8"}),
        ("int64", "int64", {}),
        ("int64", "int64", {"pool": 3, "dtype": "int16"}),
        ("float16", "float32", {}),
        ("float64", "float64", {"pool": (1, 8)}),
        ("complex64", "float32", {"scale": 1 - 2j}),
        ("complex64", "complex64", {"stride": 2, "cval": 1j}),
        ("float32", "complex64", {"activation": "abs", "pool": 2}),
        ("complex128", "complex128", {"pool": (2, 6), "pool_op": "mean"}),
    ],
)
@pytest.mark.parametrize("shape", [(3, 5), (14, 110)])
def test_types(layouts, rng, shape, x_dtype, weight_dtype, keywords):
    weights = samples(rng, (3, 10), weight_dtype)
    check(layouts, samples(rng, shape, x_dtype), weights, mode="full", **keywords)


@pytest.mark.parametrize(
    ("shape", "taps", "axes"),
    [((5, 9, 30), (5, 3, 3), (1, 2)), ((9, 30, 3), (3, 3, 3), (0, 1)), ((300,), (4, 21), (0,))],
)
def test_a_kernel_and_a_scale_for_each_channel(layouts, rng, shape, taps, axes):
    filtered = [axis + len(taps) - len(shape) for axis in axes]
    scale = samples(rng, [1 if axis in filtered else count for axis, count in enumerate(taps)])
    check(layouts, samples(rng, shape), samples(rng, taps), axes=axes, scale=scale, bias=-scale)


@pytest.mark.parametrize("make", [samples, factors])
@pytest.mark.parametrize("taps", [(3, 3), (9, 12)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_samples(layouts, rng, value, taps, make):
    x = samples(rng, (66, 390))
    x[rng.random(x.shape) < 0.003] = value
    check(layouts, x, make(rng, taps))


def test_zeros_in_one_kernel_of_a_bank_ignore_nan(layouts, rng):
    x, weights = samples(rng, 1700), samples(rng, (3, 20))
    x[::90], weights[1, ::2], weights[2] = np.nan, 0, 0
    check(layouts, x, weights, axes=0)


@pytest.mark.parametrize("share", [0.2, 0.7, 1])
def test_sparse_kernels(layouts, rng, share):
    x, weights = samples(rng, (20, 100)), samples(rng, (7, 19))
    x[10, 50], weights[rng.random(weights.shape) < share] = np.nan, 0
    check(layouts, x, weights)


def test_overflow_on_the_way_is_repaired(layouts):
    x = np.full((66, 390), 3e38, np.float32)
    check(layouts, x, np.array([[1.0, 1, -1], [1, -1, -0.5]]), boundary="nearest")


@pytest.mark.parametrize("make", [samples, factors])
def test_omitting_nan(layouts, rng, make):
    x, weights = samples(rng, (20, 100)), make(rng, (3, 4))
    x[rng.random(x.shape) < 0.5] = np.nan
    weights = faltung.Separable(*map(abs, weights._factors)) if make is factors else abs(weights)
    check(layouts, x, weights, nan="omit", cval=np.nan)
