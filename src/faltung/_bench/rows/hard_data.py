"""Data on which an FFT's guard has work to do. None of it may send the time off a cliff."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from faltung._bench.case import Case, dense
from faltung._bench.harness import NOISE_PEAK, Harness
from faltung._bench.result import Target
from faltung._bench.row import Row, Timed

_SILENCE_SAMPLES = 5 * 48_000


def ten_nans(x: Any) -> None:
    x[20, 20] = np.nan  # its reach ends inside the corner that the check always reads
    for spot in np.random.default_rng(0).integers(x.shape, size=(9, 2)).tolist():
        x[tuple(spot)] = np.nan


def sparse_mask(x: Any) -> None:
    """One sample in a thousand is 1."""
    x[...] = x > NOISE_PEAK * (1 - 2 * 0.001)


def flat(x: Any) -> None:
    x.fill(100)


def half_silent(x: Any) -> None:
    """Five seconds of sound and five of digital silence, in turn."""
    periods = len(x) // (2 * _SILENCE_SAMPLES)
    x[: periods * 2 * _SILENCE_SAMPLES].reshape(periods, 2, -1)[:, 1] = 0


def holes(x: Any) -> None:
    """One sample in twenty is NaN."""
    x[x > NOISE_PEAK * (1 - 2 * 0.05)] = np.nan


def rows(harness: Harness) -> Iterator[Row]:
    def limit(times: float, of: str) -> Target | None:
        return Target(times, of) if harness.is_gpu else None

    image = Case((8192, 8192) if harness.is_gpu else (2048, 2048), dense(31, 31))
    direct = {"clean direct": replace(image, method="direct")}
    zero_sum = replace(image, weights=image.weights - image.weights.mean(), data=flat)
    audio = Case((2**26 if harness.is_gpu else 2**22,), dense(32767), mode="valid")
    yield Timed("hard-nan", replace(image, data=ten_nans), limit(1.5, "clean"), {"clean": image})
    yield Timed("hard-mask", replace(image, data=sparse_mask), limit(1.4, "clean direct"), direct)
    yield Timed("hard-flat", zero_sum, limit(1.4, "clean direct"), direct)
    yield Timed("hard-silence", replace(audio, data=half_silent), limit(3, "clean"), {"clean": audio})
