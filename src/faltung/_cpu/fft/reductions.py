"""Compiled reductions over tiles: through NumPy they would cost several times as much as the transforms."""

from collections.abc import Callable
from math import prod
from operator import add
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE
from faltung._cpu import jit
from faltung._cpu.builder import CACHE_LINE, Code, Value

Array: TypeAlias = NDArray[Any]

_REALS = {"f": "float32", "d": "float64", "F": "float32", "D": "float64"}
# Several registers' worth at a time, so that additions do not wait for each other.
_LANES = 16
ROW_WIDTHS = (_LANES, 4, 1)


def aligned(shape: tuple[int, ...], dtype: str) -> Array:
    """New memory that starts on a cache line. A vector that straddles two takes twice as long."""
    size = prod(shape) * ITEMSIZE[dtype]
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % CACHE_LINE)


class Energy:
    """A sum of squares. It only measures, so it may round as it likes."""

    def __init__(self, code: Code, real: str, lanes: int = _LANES) -> None:
        self._total = code.variable(code.constant(0, real, lanes))

    def add(self, squares: Value) -> None:
        self._total.value += _filled(squares, self._total.value.lanes)

    @property
    def total(self) -> Value:
        return across(add, self._total.value).to("float64")


def peaks_and_energies(stack: Array) -> tuple[Array, Array]:
    """Each tile's largest real or imaginary part in size, passing over NaN; and its sum of squares."""
    stack, found = np.ascontiguousarray(stack), np.empty((len(stack), 2))
    scan = jit.routine(_emit_peaks_and_energies, _REALS[stack.dtype.char])
    jit.call(scan, address(stack), len(stack), stack[0].nbytes, address(found))
    return found[:, 0], found[:, 1]


def _emit_peaks_and_energies(code: Code, real: str) -> None:
    stack, tiles, tile_bytes, found = code.arguments(4)
    for tile in code.range(0, tiles):
        both = peak_and_energy(stack + tile * tile_bytes, tile_bytes // ITEMSIZE[real], real)
        found.put_record(both, tile)
    code.finish()


def peak_and_energy(first: Value, count: Value, real: str) -> tuple[Value, Value]:
    """What `peaks_and_energies` finds for one tile, as float64."""
    code, width = first.code, 4 * first.code.lanes(real)
    peak, energy = code.variable(code.constant(0, real, width)), Energy(code, real, width)
    for start, lanes in code.vectors(count, (width, 1)):
        values = (first + start * ITEMSIZE[real]).load(real, lanes)
        peak.value = _filled(abs(values), width).max(peak.value)
        energy.add(values * values)
    return across(Value.max, peak.value).to("float64"), energy.total


def _filled(values: Value, lanes: int = _LANES) -> Value:
    """A vector, filled up with zeros."""
    zeros = values.code.constant(0, values.dtype, values.lanes)
    return values.shuffled((min(lane, values.lanes) for lane in range(lanes)), zeros)


def across(combine: Callable[[Value, Value], Value], values: Value) -> Value:
    while half := values.lanes // 2:
        values = combine(values.shuffled(range(half)), values.shuffled(range(half, 2 * half)))
    return values[0]
