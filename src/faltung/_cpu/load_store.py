"""The `Params` that every method needs: how tiles are cut, loaded and stored."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faltung._arrays.numpy import address
from faltung._core.axis import BOUNDARIES, Axis
from faltung._core.dtypes import ITEMSIZE, real_of
from faltung._core.method import Addresses
from faltung._core.problem import Problem, Values
from faltung._cpu import jit
from faltung._cpu.builder import CACHE_LINE, WORD
from faltung._cpu.dims import TileDim
from faltung._cpu.load import Load, emit_load
from faltung._cpu.merge import emit_merge_row
from faltung._cpu.out_mask import emit_mask_row
from faltung._cpu.records import Params, Span, TileAxis
from faltung._cpu.store import Store, emit_store

# The load step fetches this far ahead, along the innermost axis that is a few times as long.
_BYTES_AHEAD = 4096


class Memory(list[NDArray[Any]]):
    """Keeps alive the arrays that tables point to."""

    def hold(self, values: ArrayLike, dtype: str = "int64") -> int:
        self.append(array := np.ascontiguousarray(values, dtype))
        return address(array)


def aligned(shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """New memory that starts on a cache line. A vector that straddles two takes twice as long."""
    memory = np.empty(prod(shape) * ITEMSIZE[dtype] + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % CACHE_LINE)


def offsets(axes: Iterable[tuple[int, int]]) -> NDArray[np.int64]:
    """Of every element of an array with these lengths and steps, in C order."""
    return reduce(np.add.outer, (np.arange(n) * step for n, step in axes), np.zeros(1, np.int64)).ravel()


def tiled(
    problem: Problem,
    dims: Sequence[TileDim],
    channels: Axis,
    steps: Sequence[int],
    memory: Memory,
    order: Sequence[int] = (),
) -> Params[int]:
    """`Params` that only cut tiles. `steps` are those of their buffers, in bytes.

    Tiles are numbered along the last axis first, or along that with the greatest `order`.
    """
    order, counts = order or range(len(dims)), [dim.cuts.tiles for dim in dims]
    axes = [
        _tile_axis(problem, dim, step, prod(n for n, other in zip(counts, order, strict=True) if other > own))
        for dim, step, own in zip(dims, steps, order, strict=True)
    ]
    return Params(
        rank=len(axes),
        axes=memory.hold(axes),
        tiles=prod(counts),
        channels=channels.outputs,
        channel_x_step=channels.x_step * ITEMSIZE[problem.x_dtype],
        channel_out_step=axes[-1].out_step // channels.outputs,
        ahead=_ahead(dims, channels.outputs, ITEMSIZE[problem.x_dtype]),
        borders=len(axes) * len(Span._fields) * WORD,
    )


def table_bytes(params: Params[int], across: TileDim) -> int:
    """The scratch memory that a tile needs beside its buffers: its spans, and the load step's borders."""
    return params.borders + (across.sums + across.halo) * WORD


def with_load(params: Params[int], problem: Problem, complex_weights: bool = False) -> Params[int]:
    load = Load(problem.x_dtype, problem.acc_dtype, problem.prologue, problem.inputs, complex_weights)
    return params._replace(load=jit.routine(emit_load, load))


def with_store(
    params: Params[int], problem: Problem, dims: Sequence[TileDim], steps: Sequence[int], memory: Memory
) -> Params[int]:
    pool_op = problem.pool_op if problem.pool > 1 else None
    lanes = jit.host().vector_bytes // ITEMSIZE[real_of(problem.acc_dtype)]
    window, span = _window([dim.axis.pool for dim in dims], steps, lanes)
    return params._replace(
        store=jit.routine(
            emit_store,
            Store(problem.acc_dtype, problem.out_dtype, problem.epilogue, pool_op, problem.rounding),
        ),
        window=memory.hold(window),
        window_vectors=window.size,
        window_span=span,
        operand_steps=memory.hold([[dim.axis.operand_step(n) for dim in dims] for n in problem.operands]),
        window_ceiling=1 << (problem.pool - 1).bit_length(),
    )


def with_values(params: Params[int], problem: Problem, values: Values, memory: Memory) -> Params[int]:
    cval = memory.hold(values.cval, problem.acc_dtype)
    return params._replace(cval=cval, operands=operands(problem, values, memory))


def operands(problem: Problem, values: Values, memory: Memory) -> int:
    return memory.hold(
        [memory.hold(values.operands[name], dtype) for name, dtype in problem.operands.items()]
    )


def for_call(params: int, problem: Problem, arrays: Addresses, memory: Memory) -> int:
    """A copy of the `Params` at this address, for a call that has masks or the inputs of a fused problem."""
    copy = Params(*(ctypes.c_int64 * len(Params._fields)).from_address(params))
    if "mask" in arrays:
        copy = copy._replace(mask_origin=arrays["mask"] - arrays["x"] // ITEMSIZE[problem.x_dtype])
    if "out_mask" in arrays:
        origin = arrays["out_mask"] - arrays["out"] // ITEMSIZE[problem.out_dtype]
        copy = copy._replace(finish_row=jit.routine(emit_mask_row, problem.out_dtype), finish_argument=origin)
    if problem.is_fused:
        inputs = [
            memory.hold([arrays[name]], "uint64") if kind == "number" else arrays[name]
            for name, _, kind in problem.inputs
        ]
        copy = copy._replace(addresses=memory.hold([arrays["out"], *inputs]))
    if problem.merge:
        copy = copy._replace(
            finish_row=jit.routine(emit_merge_row, problem.merge, problem.inputs),
            finish_argument=copy.addresses,
        )
    return memory.hold(copy)


def _ahead(dims: Sequence[TileDim], channels: int, itemsize: int) -> int:
    """Some way along the row; or some rows or planes on, where those are too short."""
    run_bytes, step = channels * itemsize, 0
    for dim in reversed(dims):
        if dim.positions > 1:
            step = -(-_BYTES_AHEAD // run_bytes) * dim.axis.x_step * dim.axis.stride
            run_bytes *= dim.positions
            if run_bytes >= 4 * _BYTES_AHEAD:
                break
    return step * itemsize


def _tile_axis(problem: Problem, dim: TileDim, step: int, tile_step: int) -> TileAxis[int]:
    axis, cuts = dim.axis, dim.cuts
    return TileAxis(
        length=axis.length,
        sums=axis.sums,
        left=axis.left,
        stride=axis.stride,
        extent=axis.extent,
        boundary=BOUNDARIES.index(axis.boundary),
        pool=axis.pool,
        x_step=axis.x_step * ITEMSIZE[problem.x_dtype],
        out_step=axis.out_step * ITEMSIZE[problem.out_dtype],
        kernel_step=axis.kernel_step // problem.taps,
        first_cut=cuts.first,
        cut_spacing=dim.sums,
        last_cut=cuts.last,
        tiles=cuts.tiles,
        tile_step=tile_step,
        least=dim.least,
        components=dim.components,
        component_spacing=dim.spacing,
        halo=dim.halo,
        step=step,
        component_step=step * (dim.sums + dim.halo),
    )


def _window(pools: Sequence[int], steps: Sequence[int], lanes: int) -> tuple[NDArray[np.int64], int]:
    """The offsets of a pooling window's vectors, and how many of them lie side by side."""
    *rows, width = pools
    span = 1 if width % lanes else width // lanes
    counts, steps = (*rows, span), (*steps[:-1], lanes * steps[-1])
    return offsets(zip(counts, steps, strict=True)), span
