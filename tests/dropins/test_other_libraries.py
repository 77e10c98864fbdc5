"""Arrays and numbers of astropy, pandas and pint, which SciPy and NumPy take."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage

import faltung
from faltung import ndimage, signal

pint, units = pytest.importorskip("pint"), pytest.importorskip("astropy.units")
CCDData = pytest.importorskip("astropy.nddata").CCDData
Masked = pytest.importorskip("astropy.utils.masked").Masked

VALUES, MASK, WEIGHTS = np.array([1.0, -999, 3, 4, 5]), np.array([0, 1, 0, 0, 0], bool), np.array([1.0, 2])
REGISTRY = pint.UnitRegistry()


@pytest.mark.parametrize(
    "sigma",
    [3 * units.arcmin / (120 * units.arcsec), [1.5, 1.5] * units.one, Fraction(3, 2), Decimal("1.5")],
    ids=["ratio", "array", "fraction", "decimal"],
)
def test_sigma_is_anything_that_float_takes(rng, sigma):
    image = rng.random((12, 14))
    np.testing.assert_allclose(
        ndimage.gaussian_filter(image, sigma), scipy.ndimage.gaussian_filter(image, 1.5)
    )


def test_sigma_with_a_unit_is_refused():
    with pytest.raises(TypeError, match="dimensionless"):
        ndimage.gaussian_filter(VALUES, 2 * units.m)


@pytest.mark.parametrize("dtype", ["Float64", "Float32", "Int64", "UInt8"])
def test_nullable_series_as_data_and_as_weights(dtype):
    column = pd.Series([1, 2, 4, 8, 3], dtype=dtype)
    plain = np.asarray(column)
    for function in (faltung.correlate, ndimage.correlate1d, signal.convolve, faltung.numpy.convolve):
        np.testing.assert_array_equal(function(column, column[:2]), function(plain, plain[:2]), strict=True)
    np.testing.assert_array_equal(faltung.plan(column, WEIGHTS)(column), faltung.correlate(plain, WEIGHTS))
    np.testing.assert_array_equal(faltung.Stream(column[:2])(column), faltung.Stream(plain[:2])(plain))


def test_a_missing_value_of_a_series_is_nan():
    result = faltung.correlate(pd.Series([1, None, 3, 4], dtype="Float64"), WEIGHTS)
    np.testing.assert_array_equal(result, [2, np.nan, np.nan, 11])


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_numpys_functions_multiply_units(name):
    ours, plain = getattr(faltung.numpy, name), getattr(np, name)(VALUES, WEIGHTS)
    for flux, seconds in ((units.Jy, units.s), (REGISTRY.watt, REGISTRY.second)):
        assert (ours(VALUES * flux, WEIGHTS * seconds) == plain * flux * seconds).all()
        assert (ours(VALUES * flux, WEIGHTS) == plain * flux).all()
        assert (ours(VALUES, WEIGHTS * seconds) == plain * seconds).all()


@pytest.mark.parametrize(
    "x",
    [Masked(VALUES, MASK), Masked(VALUES * units.m, MASK), CCDData(VALUES, unit="adu", mask=MASK)],
    ids=["Masked", "MaskedQuantity", "CCDData"],
)
@pytest.mark.parametrize(
    "function",
    [
        faltung.correlate,
        ndimage.correlate1d,
        signal.fftconvolve,
        lambda x, weights: faltung.plan(x, weights)(x),
        lambda x, weights: faltung.Stream(weights)(x),
    ],
)
def test_astropys_masks_count_as_numpys_do(x, function):
    result, expected = function(x, WEIGHTS), function(np.ma.array(VALUES, mask=MASK), WEIGHTS)
    assert 0 < expected.mask.sum() < expected.size
    np.testing.assert_array_equal(result.mask, expected.mask)
    np.testing.assert_array_equal(result.filled(0), expected.filled(0))


def test_masked_weights_are_refused():
    with pytest.raises(ValueError, match="weights has masked values"):
        faltung.correlate(np.ones(9), Masked(VALUES, MASK))


@pytest.mark.parametrize(
    "masked",
    [np.ma.array, lambda *a, **k: np.ma.array(*a, **k, hard_mask=True), Masked],
    ids=["soft", "hard", "astropy"],
)
def test_a_masked_out_loses_its_old_mask(masked):
    out = masked(np.zeros(5), mask=[1, 0, 0, 0, 1])
    assert faltung.correlate(VALUES, WEIGHTS, out=out) is out
    assert not out.mask.any()
    np.testing.assert_array_equal(out.filled(0), faltung.correlate(VALUES, WEIGHTS))
    out = masked(np.zeros(5), mask=[1, 0, 0, 0, 1])
    ndimage.correlate1d(np.ma.array(VALUES, mask=MASK), WEIGHTS, output=out)
    assert out.mask.tolist() == [False, True, True, False, False]
