"""Each element-wise operation, against NumPy's."""

import ml_dtypes
import numpy as np
import pytest
from fuse.fusing import check

import faltung
from faltung._core.expression import UFUNCS
from faltung._fuse import formulas

SPECIAL = [0, -0.0, 1, -1, 2, 0.5, -2.5, 3, 7, -7, 1e-20, 1e20, np.inf, -np.inf, np.nan]


def pairs(dtype, rng):
    if np.dtype(dtype).kind == "f":
        values = np.array([*SPECIAL, *rng.uniform(-4, 4, 10)])
    elif np.dtype(dtype).kind == "c":
        values = np.array([1, -2, 1j, *rng.uniform(-3, 3, (22, 2)) @ [1, 1j]])
    else:
        limits = np.iinfo("uint8" if dtype == "bool" else dtype)
        values = np.array(
            [limits.min, limits.max, 0, 1, 2, 3, 7, 40, 100, limits.min // 20, limits.min // 9], object
        )
    with np.errstate(over="ignore"):
        return [each.astype(dtype).ravel() for each in np.meshgrid(values, values)]


def applicable(names, a, b):
    for ufunc in (getattr(np, name) for name in sorted(names)):
        try:
            yield ufunc, ufunc(*(a, b)[: ufunc.nin])
        except (TypeError, ValueError):
            continue


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "complex64", "int8", "uint16", "int64", "bool"]
)
def test_every_ufunc(place, rng, dtype):
    if place.name == "twin" and dtype in ("float64", "float16", "uint16"):
        pytest.skip("the same templates as for the other types")
    a, b = pairs(dtype, rng)
    b[(a == -np.inf) & (b == 0.5)] = 1  # NumPy's answer to that power depends on the exponent's shape
    names = formulas.COMPLEX if dtype == "complex64" else {*UFUNCS, *formulas.REAL}
    with np.errstate(all="ignore"):
        every = [
            each
            for each in applicable(names, a, b)
            if a.dtype.kind in "fc" or each[1].dtype.kind != "f" or each[0] is np.divide
        ]
    for start in range(0, len(every), 28 if a.dtype.kind != "c" else 14):
        some = every[start:][: 28 if a.dtype.kind != "c" else 14]
        function = faltung.fuse(
            lambda *given, some=some: tuple(ufunc(*given[: ufunc.nin]) for ufunc, _ in some)
        )
        assert "stage 1" in str(function.plan(place.put(a), place.put(b)))
        for (ufunc, expected), actual in zip(some, function(place.put(a), place.put(b)), strict=True):
            assert actual.dtype == expected.dtype, ufunc
            if expected.dtype.kind in "biu":
                if ufunc is np.reciprocal:
                    expected[a == 0] = 0  # NumPy leaves it to the processor
                np.testing.assert_array_equal(place.get(actual), expected, str(ufunc))
            else:
                share = np.finfo(expected.dtype).eps * (64 if a.dtype.kind == "c" else 4)
                slack = share if ufunc is np.logaddexp else np.finfo(expected.dtype).tiny
                np.testing.assert_allclose(place.get(actual), expected, share, slack, err_msg=str(ufunc))


def test_quotients_of_floats_are_rounded_rightly_over_the_whole_range(place, rng):
    a, b = rng.integers(2**32, size=(2, 20_000), dtype=np.uint32).view(np.float32)
    a[:3000], b[:3000] = np.arange(3000) * 255, 255
    with np.errstate(all="ignore"):
        expected = a / b
    result = place.get(faltung.fuse(np.divide)(place.put(a), place.put(b)))
    is_tiny = np.fmin(np.abs(a), np.abs(expected)) < 2.0**-100
    np.testing.assert_array_equal(result[~is_tiny], expected[~is_tiny])
    np.testing.assert_allclose(result[is_tiny], expected[is_tiny], rtol=2.0**-22, atol=2.0**-148)


def test_functions_that_are_no_ufuncs(place, rng):
    def function(x, n):
        z = x + 1j * n
        return (
            *(
                np.clip(x, -1, None),
                np.clip(n, -5, 300) if np.lib.NumpyVersion(np.__version__) >= "2.1.0" else n,
                np.clip(x, 0, n),
                np.round(x, 1),
                np.round(n),
                np.nan_to_num(x, nan=7),
            ),
            *(
                np.where(n, x, 2),
                np.where(x > 0, n, 1),
                np.angle(z),
                z.real,
                z.imag,
                x.imag,
                np.ones_like(n, float),
                z**2,
            ),
        )

    x = rng.uniform(-3, 3, 500).astype("float32")
    x[7] = np.nan
    check(place, function, x, rng.integers(0, 200, 500, "uint8"))


def test_numbers_are_weak_and_numpys_scalars_are_not(place, rng):
    def function(x, n):
        return (
            x * 2.5,
            x * np.float64(2.5),
            n + 200,
            n * 0.5,
            n + np.int16(200),
            n > -1,
            n < 300,
            n == 2**70,
            x + True,
            2**x,
            x**3,
        )

    check(place, function, rng.random(99, np.float32), rng.integers(0, 256, 99, "uint8"))


def test_casts(place, rng):
    def function(x):
        whole = x.astype("int32")
        return (
            whole,
            x.astype("uint8"),
            x.astype(bool),
            x.astype("float16") * 3,
            whole.astype("int8"),
            x.astype(complex),
            x.astype("int64"),
        )

    check(place, function, np.float32([0, *rng.uniform(-900, 900, 200)]))


def test_bfloat16_rounds_after_each_step(place, rng):
    x = rng.uniform(-9, 9, 300).astype(ml_dtypes.bfloat16)
    result = place.get(faltung.fuse(lambda x: (x * x + x) / x.astype(x.dtype))(place.put(x)))
    assert result.dtype == x.dtype
    np.testing.assert_array_equal(result.view("uint16"), ((x * x + x) / x).view("uint16"))


def test_operators_in_place_change_the_array_under_all_its_names(place, rng):
    def function(x):
        total = alias = x * 2
        copy = total.astype(total.dtype)
        total += x.astype("float64")
        total **= 2
        return alias, copy

    check(place, function, rng.random(99, np.float32))
