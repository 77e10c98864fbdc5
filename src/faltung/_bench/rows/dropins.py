"""Each large headline row through a drop-in, each drop-in on a small image beside SciPy; masked arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from faltung import ndimage, signal
from faltung._bench.case import Call, Case, blur, by_function, dense
from faltung._bench.check import Reference
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.race import Contender, race
from faltung._bench.result import Result, Target, WrongResult, faster
from faltung._bench.row import Measured, Row, Timed
from faltung._bench.rows import scoreboard
from faltung._bench.rows.hard_data import holes
from faltung._call.separable import Separable
from faltung.kernels import gaussian

_SMALL = (32, 32)
# Each function's arguments after the image: the everyday ones with least work, where overhead shows most.
_SMALL_CALLS: dict[str, tuple[Any, ...]] = {
    **{f"ndimage.{op}": (dense(3, 3),) for op in ("convolve", "correlate")},
    **{f"ndimage.{op}1d": (dense(3),) for op in ("convolve", "correlate")},
    **{
        f"ndimage.gaussian_{kind}": (1.0,) for kind in ("filter", "filter1d", "laplace", "gradient_magnitude")
    },
    **{f"ndimage.uniform_{kind}": (3,) for kind in ("filter", "filter1d")},
    **{f"ndimage.{name}": () for name in ("sobel", "prewitt", "laplace")},
    **{f"signal.{op}{rank}": (dense(3, 3),) for op in ("convolve", "correlate") for rank in ("", "2d")},
    **{f"signal.{method}convolve": (dense(3, 3),) for method in ("fft", "oa")},
}


def rows(harness: Harness) -> Iterator[Row]:
    large = 2**24 if harness.is_gpu else 2**20
    for row in scoreboard.rows(harness):
        if isinstance(row, Timed) and prod(row.case.shape) >= large and not row.case.pool:
            yield _BesideNative(f"dropin-{row.name}", row.case)
    if harness.is_gpu:
        return
    for name in _SMALL_CALLS:
        yield Measured(name, "32x32, warm", faster(1), partial(_beside_scipy, harness, name))
    for name, weights in (("2d-masked", blur(5, 5)), ("2d-masked-gauss", gaussian(3, ndim=2))):
        plain = Case((2048, 2048), weights)
        masked = replace(plain, nan="omit", data=holes, masked=True)
        yield Timed(name, masked, Target(2.5, "plain"), {"plain": plain})


@dataclass(frozen=True)
class _BesideNative:
    name: str
    case: Case
    target = Target(1.1, "native")

    @property
    def problem(self) -> str:
        return str(self.case)

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        inputs = self.case.inputs(harness)
        dropin, native = _by_dropin(self.case), by_function(self.case, inputs[0])
        for call in (dropin, native):
            call(inputs[0])  # compiles
        check = Reference(harness, self.case, inputs[0]).check
        # Like the peers, `ndimage` truncates integers.
        ours = Contender("faltung", dropin, inputs, partial(check, of_peer=self.case.is_integer))
        return partial(race, harness, ours, [Contender("native", native, inputs, check)])


def _by_dropin(case: Case) -> Call:
    if case.mode != "same":
        return lambda x: signal.correlate(x, case.weights, case.mode)
    if isinstance(case.weights, Separable):  # a Gaussian, which reaches four sigmas each way
        sigma = case.weights.shape[0] // 2 / 4
        return lambda x: ndimage.gaussian_filter(x, sigma, mode=case.boundary)
    return lambda x: ndimage.correlate(x, case.weights, mode=case.boundary, axes=case.axes)


def _beside_scipy(harness: Harness, name: str) -> Result:
    module, function = name.split(".")
    inputs, arguments = [dense(*_SMALL)], _SMALL_CALLS[name]

    def call_in(package: str) -> Call:
        found = getattr(import_module(f"{package}.{module}"), function)
        return lambda x: found(x, *arguments)

    def check(result: Any) -> None:
        expected = call_in("scipy")(inputs[0])
        if result.dtype != expected.dtype or not np.allclose(result, expected, atol=1e-5):
            raise WrongResult("not SciPy's result")

    ours = Contender("faltung", call_in("faltung"), inputs, check)
    return race(harness, ours, peers=[Contender(f"SciPy {name}", call_in("scipy"), inputs)])
