"""Compiled reductions over tiles: through NumPy they would cost several times as much as the transforms."""

from collections.abc import Callable
from operator import add
from typing import Any, TypeAlias

from numpy.typing import NDArray

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import Code, Value
from faltung._cpu.fft.team import Slice, Team

Array: TypeAlias = NDArray[Any]

# Several registers' worth at a time, so that additions do not wait for each other.
LANES = 16


class Energy:
    """A sum of squares. It only measures, so it may round as it likes."""

    def __init__(self, code: Code, real: str, lanes: int = LANES) -> None:
        self._total = code.variable(code.constant(0, real, lanes))

    def add(self, squares: Value) -> None:
        self._total.value += filled(squares, self._total.value.lanes)

    @property
    def total(self) -> Value:
        return across(add, self._total.value).to("float64")


def peak_and_energy(team: Team, first: Value, count: Value, real: str) -> tuple[Value, Value]:
    """The largest of these values in size, passing over NaN; and their sum of squares. Both are float64."""

    def step(share: Slice, first: Value, count: Value) -> tuple[Value, Value]:
        begin, end = share.of(0, count)
        return _peak_and_energy(first + begin * ITEMSIZE[real], end - begin, real)

    peak, energy = (first.code.variable(first.code.constant(0, "float64")) for _ in range(2))
    for largest, squares in team.share(f"measure {real}", step, first, count).each("float64", "float64"):
        peak.value, energy.value = largest.max(peak.value), energy.value + squares
    return peak.value, energy.value


def _peak_and_energy(first: Value, count: Value, real: str) -> tuple[Value, Value]:
    code, width = first.code, 4 * first.code.lanes(real)
    peak, energy = code.variable(code.constant(0, real, width)), Energy(code, real, width)
    for start, lanes in code.vectors(count, (width, 8, 1)):
        values = (first + start * ITEMSIZE[real]).load(real, lanes)
        peak.value = filled(abs(values), width).max(peak.value)
        energy.add(values * values)
    return across(Value.max, peak.value).to("float64"), energy.total


def filled(values: Value, lanes: int = LANES) -> Value:
    """A vector, filled up with zeros."""
    zeros = values.code.constant(0, values.dtype, values.lanes)
    return values.shuffled((min(lane, values.lanes) for lane in range(lanes)), zeros)


def across(combine: Callable[[Value, Value], Value], values: Value) -> Value:
    while half := values.lanes // 2:
        values = combine(values.shuffled(range(half)), values.shuffled(range(half, 2 * half)))
    return values[0]
