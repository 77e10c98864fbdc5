"""The drop-in modules: against the native call on large arrays, and against SciPy's on a small one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from faltung._bench.case import Call, Case, dense
from faltung._bench.result import Target, faster
from faltung._bench.row import Row, Timed
from faltung._bench.site import Site
from faltung.kernels import gaussian

_SIGMA = 3


class _Function(NamedTuple):
    """A function that SciPy and Faltung both have, and the arguments that make it compute a case."""

    module: str
    name: str
    arguments: Callable[[Case], tuple[Any, ...]]  # after x

    def on(self, case: Case, package: str) -> Case:
        def entry(case: Case, x: Any) -> Call:
            function = getattr(import_module(f"{package}.{self.module}"), self.name)
            arguments = self.arguments(case)
            return lambda x: function(x, *arguments)

        return replace(case, entry=entry)


def _flipped_and_mode(case: Case) -> tuple[Any, ...]:
    return np.flip(case.weights).copy(), case.mode


_CORRELATE = _Function("ndimage", "correlate", lambda case: (case.weights,))
_GAUSSIAN = _Function("ndimage", "gaussian_filter", lambda case: (_SIGMA,))
_CONVOLVE2D = _Function("signal", "convolve2d", _flipped_and_mode)
_FFTCONVOLVE = _Function("signal", "fftconvolve", _flipped_and_mode)


def rows(site: Site) -> Iterator[Row]:
    def calls(side: int) -> Iterator[tuple[str, _Function, Case]]:
        image = side, side
        yield "correlate", _CORRELATE, Case(image, dense(3, 3), boundary="reflect")
        yield "gaussian", _GAUSSIAN, Case(image, gaussian(_SIGMA, ndim=2), boundary="reflect")
        yield "convolve2d", _CONVOLVE2D, Case(image, dense(5, 5))
        yield "fftconvolve", _FFTCONVOLVE, Case(image, dense(31, 31))

    for name, function, case in calls(8192 if site.is_gpu else 2048):
        yield Timed(f"dropin-{name}", function.on(case, "faltung"), Target(1.1, "native"), {"native": case})
    if not site.is_gpu:
        for name, function, case in calls(32):
            original = {"SciPy": function.on(case, "scipy")}
            yield Timed(f"dropin-{name}-32", function.on(case, "faltung"), faster(1, than="SciPy"), original)
