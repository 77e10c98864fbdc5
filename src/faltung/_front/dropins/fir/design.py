"""Filters from their specifications. Each is remembered, as a design can take longer than its use."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from faltung._core.cache import LRUCache
from faltung._front.dropins.originals import original

Design = TypeVar("Design", bound=Callable[..., Any])

_designs: LRUCache[Any] = LRUCache(1 << 26)
_BYTES_PER_ENTRY = 1 << 12
# SciPy's choices for a resampler: the lobes of the sinc on each side, and the window over them.
_LOBES = 10
KAISER = ("kaiser", 5.0)


def _remembered(design: Design) -> Design:
    """Caches a function of constants that gives an array, or a tuple of them."""

    @wraps(design)
    def recall(*arguments: Any) -> Any:
        key = design, arguments, *map(_number_type, arguments)
        if (found := _designs[key]) is None:
            found = design(*arguments)
            arrays = found if isinstance(found, tuple) else [found]
            _designs.put(key, found, _BYTES_PER_ENTRY + sum(each.nbytes for each in arrays))
        return found

    return cast(Design, recall)


def _number_type(constant: Any) -> type:
    """The type of a number or of taps, for the key: 1.0 equals 1 + 0j, whose design has another dtype."""
    return type(constant[0] if isinstance(constant, tuple) and constant else constant)


@_remembered
def low_pass(taps: int, factor: int, window: Any, gain: int = 1) -> NDArray[np.float64]:
    """A windowed sinc that passes the lowest `1 / factor` of the band."""
    return gain * np.asarray(import_module("scipy.signal").firwin(taps, 1 / factor, window=window))


def resampler_taps(up: int, down: int) -> int:
    return 1 if up == down else 2 * _LOBES * max(up, down) + 1


def resampler(up: int, down: int, window: Any = KAISER) -> NDArray[np.float64]:
    """The low-pass filter for coprime factors. Its gain makes up for the zeros between the samples."""
    return np.ones(1) if up == down else low_pass(resampler_taps(up, down), max(up, down), window, up)


class PolynomialFit(NamedTuple):
    """A derivative of the least-squares polynomial through a window's samples, as linear maps."""

    centre: NDArray[np.float64]  # from the samples to its value in the middle
    coefficients: NDArray[np.float64]  # from the samples to the polynomial
    first_half: NDArray[np.float64]  # from the polynomial to its values at those samples
    last_half: NDArray[np.float64]


@_remembered
def polynomial_fit(taps: int, degree: int, derivative: int, spacing: Any) -> PolynomialFit:
    # Powers of a sample's number are so nearly parallel that a wide window would lose every digit.
    # Legendre's polynomials over the window are nearly orthogonal, and QR makes them quite so.
    half_width = max(taps - 1, 1) / 2
    places = (np.arange(taps) - (taps - 1) / 2) / half_width
    basis, triangle = np.linalg.qr(legendre.legvander(places, degree))
    derivatives = legendre.legder(np.linalg.inv(triangle), derivative, 1 / (half_width * spacing))
    values: NDArray[Any] = legendre.legval(places, derivatives).T if derivative else basis
    centre = basis @ legendre.legval(0.0, derivatives)
    return PolynomialFit(
        centre, basis.T.copy(), values[: taps // 2].copy(), values[taps - taps // 2 :].copy()
    )


@_remembered
def gustafsson_ends(b: tuple[complex, ...], irlen: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """What Gustafsson's method takes off the results that zero padding gives, at the start and at the end.

    Each is a matrix on the `len(b) - 1` samples there. The line must be long enough for them not to overlap.
    """
    taps, order = np.array(b), len(b) - 1
    # Each pass rings on beyond one end. `lost` is what the next pass would have made of that, were it not cut
    # off. So it is how the two sequences of the passes differ, counted inwards from an end.
    lost = np.outer(taps[1:], taps[1:])
    for row in reversed(range(order - 1)):
        lost[row, :-1] += lost[row + 1, 1:]
    # A state adds itself to the results of its own pass, and the other pass then filters it.
    count = order if irlen is None else min(irlen, order)
    filtered = np.triu(taps[np.arange(count) - np.arange(count)[:, None]])
    states = np.linalg.lstsq(filtered - np.eye(count), lost[:count], rcond=None)[0]
    lost[:count] += states
    return filtered @ states, lost[::-1, ::-1].copy()


@_remembered
def gustafsson_line(b: tuple[complex, ...], length: int, irlen: int | None) -> NDArray[Any]:
    """The matrix of `filtfilt(method="gust")` on a line whose ends overlap. SciPy solves for its states."""
    return original("scipy.signal", "filtfilt")(b, 1.0, np.eye(length), 0, method="gust", irlen=irlen)
