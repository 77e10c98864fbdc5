"""Compiled reductions over tiles: through NumPy they would cost several times as much as the transforms.

Every array is a stack, with the tile as its first axis.
"""

from collections.abc import Callable
from math import prod
from operator import add
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE
from faltung._cpu import jit
from faltung._cpu.builder import CACHE_LINE, WORD, Code, CompensatedSum, Value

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
        return _across(add, self._total.value).to("float64")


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
    return _across(Value.max, peak.value).to("float64"), energy.total


def find_suspects(sums: Array, limits: Array, wanted: Array) -> tuple[Array, Array, Array]:
    """Which wanted sums are under their tile's limit; and by tile, the wanted ones' count and energy."""
    if sums.dtype.kind == "c" or sums.strides[-1] != sums.itemsize:
        sums = np.abs(sums, order="C")
    sums, wanted = sums[(slice(None), *[None] * (4 - sums.ndim))], np.ascontiguousarray(wanted)
    small, found = np.empty(wanted.shape, bool), np.empty((len(sums), 2))
    addresses = map(address, (sums, limits, wanted, small, found))
    jit.call(
        jit.routine(_emit_find_suspects, _REALS[sums.dtype.char]), *addresses, *sums.shape, *sums.strides[:3]
    )
    return small, found[:, 0], found[:, 1]


def _emit_find_suspects(code: Code, real: str) -> None:
    sums, limits, wanted, small, found, tiles, planes, rows, width, *steps = code.arguments(12)
    for tile in code.range(0, tiles):
        limit = (limits + WORD * tile).load("float64").to(real)
        count = code.variable(code.constant(0, "int32", _LANES))
        energy = code.variable(code.constant(0, "float64", _LANES))
        for line in code.range(0, planes * rows):
            source = sums + tile * steps[0] + line // rows * steps[1] + line % rows * steps[2]
            flags = (tile * planes * rows + line) * width
            for start, lanes in code.vectors(width, ROW_WIDTHS):
                values = (source + start * ITEMSIZE[real]).load(real, lanes)
                is_wanted = (wanted + flags + start).load("uint8", lanes).to("int32")
                (small + flags + start).store((abs(values) < limit).select(is_wanted, 0).to("uint8"))
                kept = _filled((is_wanted != 0).select(values, 0)).to("float64")
                count.value += _filled(is_wanted)
                energy.value = energy.value.plus_product(kept, kept)
        (found + 2 * WORD * tile).store(_across(add, count.value).to("float64"))
        (found + 2 * WORD * tile + WORD).store(_across(add, energy.value))
    code.finish()


def emit_dots(code: Code, real: str, lanes: int, magnitudes: bool) -> None:
    """Windows times weights, in float64; with `magnitudes`, the sum of the products' absolute values.

    A window is runs of `lanes` adjacent values, which begin at its start plus each of `runs`, in bytes.
    `weights` holds, for each kernel and run, a value for each of those.
    """
    samples, starts, runs, weights, kernels, found, windows, run_count = code.arguments(8)
    run_bytes = lanes * ITEMSIZE[real]
    for index in code.range(0, windows):
        window = samples + (starts + WORD * index).load()
        kernel = weights + (kernels + WORD * index).load() * run_count * run_bytes
        total = CompensatedSum(code.constant(0, real, lanes))
        for run in code.range(0, run_count):
            values = (window + (runs + WORD * run).load()).load(real, lanes).to("float64")
            products = values * (kernel + run * run_bytes).load(real, lanes).to("float64")
            total.add(abs(products) if magnitudes else products)
        (found + WORD * index).store(_across(add, total.wide))
    code.finish()


def _filled(values: Value, lanes: int = _LANES) -> Value:
    """A vector, filled up with zeros."""
    zeros = values.code.constant(0, values.dtype, values.lanes)
    return values.shuffled((min(lane, values.lanes) for lane in range(lanes)), zeros)


def _across(combine: Callable[[Value, Value], Value], values: Value) -> Value:
    while half := values.lanes // 2:
        values = combine(values.shuffled(range(half)), values.shuffled(range(half, 2 * half)))
    return values[0]
