"""The guard's passes over a stack of tiles, compiled: through NumPy they cost as much as the transforms.

Every array has the tile as its first axis.
"""

import ctypes
from collections.abc import Callable, Hashable, Iterator
from functools import cache, reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Code, CompensatedSum, Value

Array: TypeAlias = NDArray[Any]

_REALS = {"f": "float32", "d": "float64", "F": "float32", "D": "float64"}
# Several registers' worth at a time, so that additions do not wait for each other.
_LANES = 16


def packed(stack: Array) -> Array:
    """The stack with no gaps inside a tile. Tiles may still overlap each other, which saves a copy."""
    return stack if stack[0].flags.c_contiguous else stack.copy()


def survey(stack: Array) -> tuple[Array, Array]:
    """Each tile's largest real or imaginary part in size, passing over NaN; and its sum of squares."""
    stack, found = packed(stack), np.empty((len(stack), 2))
    scan = _routine(_emit_survey, _REALS[stack.dtype.char])
    scan(address(stack), len(stack), stack.strides[0], stack[0].nbytes, address(found))
    return found[:, 0], found[:, 1]


def _emit_survey(code: Code, real: str) -> None:
    stack, tiles, tile_step, tile_bytes, found = code.arguments(5)
    for tile in code.range(0, tiles):
        peak, energy = (code.variable(code.constant(0, dtype, _LANES)) for dtype in (real, "float64"))
        for start, lanes in _vectors(tile_bytes // ITEMSIZE[real]):
            values = _filled((stack + tile * tile_step + start * ITEMSIZE[real]).load(real, lanes))
            peak.value = abs(values).max(peak.value)
            energy.value = energy.value.plus_product(values.to("float64"), values.to("float64"))
        (found + 2 * WORD * tile).store(_across(Value.max, peak.value).to("float64"))
        (found + 2 * WORD * tile + WORD).store(_across(add, energy.value))
    code.finish()


def sift(sums: Array, limits: Array, wanted: Array) -> tuple[Array, Array, Array]:
    """Which wanted sums are under their tile's limit; and by tile, the wanted ones' count and energy."""
    if sums.dtype.kind == "c" or sums.strides[-1] != sums.itemsize:
        sums = np.abs(sums, order="C")
    sums, wanted = sums[(slice(None), *[None] * (4 - sums.ndim))], np.ascontiguousarray(wanted)
    small, found = np.empty(wanted.shape, bool), np.empty((len(sums), 2))
    addresses = map(address, (sums, limits, wanted, small, found))
    _routine(_emit_sift, _REALS[sums.dtype.char])(*addresses, *sums.shape, *sums.strides[:3])
    return small, found[:, 0], found[:, 1]


def _emit_sift(code: Code, real: str) -> None:
    sums, limits, wanted, small, found, tiles, planes, rows, width, *steps = code.arguments(12)
    for tile in code.range(0, tiles):
        limit = (limits + WORD * tile).load("float64").to(real)
        count = code.variable(code.constant(0, "int32", _LANES))
        energy = code.variable(code.constant(0, "float64", _LANES))
        for line in code.range(0, planes * rows):
            source = sums + tile * steps[0] + line // rows * steps[1] + line % rows * steps[2]
            flags = (tile * planes * rows + line) * width
            for start, lanes in _vectors(width):
                values = (source + start * ITEMSIZE[real]).load(real, lanes)
                is_wanted = (wanted + flags + start).load("uint8", lanes).to("int32")
                (small + flags + start).store((abs(values) < limit).select(is_wanted, 0).to("uint8"))
                kept = _filled((is_wanted != 0).select(values, 0)).to("float64")
                count.value += _filled(is_wanted)
                energy.value = energy.value.plus_product(kept, kept)
        (found + 2 * WORD * tile).store(_across(add, count.value).to("float64"))
        (found + 2 * WORD * tile + WORD).store(_across(add, energy.value))
    code.finish()


def dots(samples: Array, starts: Array, runs: Array, weights: Array, kernels: Array, sizes: bool) -> Array:
    """Windows times weights, in float64; with `sizes`, the sum of the products' sizes.

    A window is short runs of adjacent values, which begin at its start plus each of `runs`, in bytes.
    `weights` holds, for each kernel and run, a value for each of those.
    """
    found = np.empty(len(starts))
    addresses = map(address, (samples, starts, runs, weights, kernels, found))
    _routine(_emit_dots, _REALS[weights.dtype.char], weights.shape[-1], sizes)(
        *addresses, len(starts), len(runs)
    )
    return found


def _emit_dots(code: Code, real: str, lanes: int, sizes: bool) -> None:
    samples, starts, runs, weights, kernels, found, windows, run_count = code.arguments(8)
    run_bytes = lanes * ITEMSIZE[real]
    for index in code.range(0, windows):
        window = samples + (starts + WORD * index).load()
        kernel = weights + (kernels + WORD * index).load() * run_count * run_bytes
        total = CompensatedSum(code.constant(0, "float64", lanes))
        for run in code.range(0, run_count):
            values = (window + (runs + WORD * run).load()).load(real, lanes).to("float64")
            products = values * (kernel + run * run_bytes).load(real, lanes).to("float64")
            total.add(abs(products) if sizes else products)
        (found + WORD * index).store(_across(add, total.value))
    code.finish()


def _vectors(count: Value) -> Iterator[tuple[Value, int]]:
    """The starts and lengths of vectors that hold `count` values between them."""
    done: Value | int = 0
    for lanes in (_LANES, 4, 1):
        end = count // lanes * lanes
        for start in count.code.range(done, end, lanes):
            yield start, lanes
        done = end


def _filled(values: Value) -> Value:
    """A vector, filled up with zeros."""
    zeros = values.code.constant(0, values.dtype, values.lanes)
    return values.shuffled((min(lane, values.lanes) for lane in range(_LANES)), zeros)


def _across(combine: Callable[[Value, Value], Value], values: Value) -> Value:
    return reduce(combine, (values[lane] for lane in range(values.lanes)))


@cache
def _routine(emit: jit.Emitter, *choices: Hashable) -> Callable[..., object]:
    entry = jit.routine(emit, *choices)
    return lambda *words: _signature(len(words))(entry)(*words)


@cache
def _signature(count: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)
