"""Every method on one device, held to a float64 sum at every element. Sizes are ragged, and cross tiles."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import faltung
from faltung import _gpu
from faltung._arrays.adapter import ArrayAdapter
from faltung._arrays.numpy import ADAPTER as NUMPY
from faltung._bench.case import Case, blur, dense
from faltung._bench.check import Reference
from faltung._bench.harness import Harness
from faltung._bench.race import fault
from faltung._call.options import device_name
from faltung._core.method import FAMILIES
from faltung._execute import devices
from faltung._routes.boxes import Box, boxes

METHODS = (*FAMILIES, "auto")
RIGHT, UNSUITED = "ok", "-"
_PRODUCTS_PER_SLAB = 1 << 21  # bounds the reference's memory


def _holes(x: Any) -> None:
    x.flat[::9973] = np.nan


def _factors(*taps: int, dtype: str = "float32") -> faltung.Separable:
    return faltung.Separable(*(dense(count, dtype=dtype) for count in taps))


CASES = (
    Case((30_011,), dense(513), mode="valid"),
    Case((70_001,), dense(5), pool=16),
    Case((9_001,), dense(33, dtype="complex64"), "complex64", mode="full"),
    Case((1_201, 37), dense(21), axes=(0,), boundary="mirror", stride=3),
    Case((259, 301), dense(3, 3)),
    Case((203, 261), dense(13, 14), boundary="wrap", data=_holes),
    Case((211, 263), _factors(9, 11), boundary="reflect"),
    Case((131, 157), _factors(5, 6, dtype="float64"), "float64", boundary="nearest"),
    Case((139, 151, 3), blur(5, 5), "uint8", axes=(0, 1), boundary="reflect"),
    Case((37, 41, 70), _factors(3, 5, 5)),
)


class Verdicts(NamedTuple):
    case: Case
    by_method: dict[str, str]  # RIGHT, UNSUITED, "wrong: ..." or "failed: ..."

    @property
    def faults(self) -> dict[str, str]:
        return {method: text for method, text in self.by_method.items() if text not in (RIGHT, UNSUITED)}


class Place(NamedTuple):
    """A device, and the arrays that live on it."""

    name: str
    hardware: str
    arrays: ArrayAdapter


def place_named(device: str) -> Place:
    if device_name(device) == "cpu":
        return Place("cpu", Harness().hardware, NUMPY)
    name = devices.named(device).name
    driver = _gpu.open_driver(int(name.removeprefix("cuda:")))
    return Place(name, driver.limits.model, driver.arrays)


def verdicts(place: Place) -> Iterator[Verdicts]:
    """Cases run side by side, since nearly all the time goes into compiling."""
    pool = ThreadPoolExecutor(Harness().cores)
    try:
        yield from pool.map(lambda case: _judge(place, case), CASES)
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C


def _judge(place: Place, case: Case) -> Verdicts:
    host = Harness()
    host.cache_bytes = 0  # one input will do
    (x,) = case.inputs(host)
    reference = Reference(host, case, x, _slabs(case))

    def verdict(method: str) -> str:
        if method == "separable" and len(case.passes) < len(case.filtered):
            return UNSUITED
        try:
            keywords = replace(case, method=method).keywords
            result = faltung.correlate(place.arrays.from_host(x, place.name), case.weights, **keywords)
            reference.check(place.arrays.to_host(result))
        except Exception as error:
            return fault(error)
        return RIGHT

    return Verdicts(case, {method: verdict(method) for method in METHODS})


def _slabs(case: Case) -> list[Box]:
    """Boxes that together cover the whole result."""
    others = case.result_shape[1:]
    rows = max(_PRODUCTS_PER_SLAB // (case.kernel.size * int(np.prod(others))), 1)
    return list(boxes(case.result_shape, (rows, *others)))
