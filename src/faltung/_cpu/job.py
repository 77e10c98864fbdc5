"""Fills in the tables that the driver reads: what a tiling fixes, once; the operands, for each binding."""

from functools import reduce
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._core.problem import BOUNDARIES, Operands, Problem
from faltung._cpu import jit
from faltung._cpu.builder import WORD
from faltung._cpu.columns import Columns, Lines
from faltung._cpu.driver import CACHE_LINE
from faltung._cpu.load import Load, emit_load
from faltung._cpu.records import Job, Pass, Span, TileAxis
from faltung._cpu.repair import emit_repair
from faltung._cpu.sides import rounded_up
from faltung._cpu.store import Store, emit_store
from faltung._cpu.sums import emit_sums
from faltung._cpu.tiling import Sweep, Tiling


class Memory(list[NDArray[Any]]):
    """Keeps alive the arrays that tables point to."""

    def hold(self, values: ArrayLike, dtype: str = "int64") -> int:
        self.append(np.ascontiguousarray(values, dtype))
        return address(self[-1])


class _Scratch(NamedTuple):
    """Offsets into a worker's memory."""

    borders: int
    staged: int
    spare: int
    sums: int
    end: int


class Blueprint:
    """A job without its operands. Making one compiles the routines that it needs."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling, self._memory = tiling, Memory()
        problem, hold = tiling.problem, self._memory.hold
        self._lines = [Lines(tiling, sweep) for sweep in tiling.sweeps]
        self._kernels = sum((a.outputs - 1) * a.kernel_step for a in problem.axes) // problem.taps + 1

        scratch = _scratch(tiling)
        # Passes alternate between two buffers. The last has its own, so that a tile can be staged again.
        targets = [(scratch.spare, scratch.staged)[number % 2] for number in range(len(tiling.sweeps) - 1)]
        self._passes = list(map(self._pass, tiling.sweeps, [*targets, scratch.sums]))

        axes = self._axes()
        window, window_span = _window(tiling)
        out_step = tiling.axes[-1].out_step // tiling.channels.outputs
        self.job = Job(
            rank=len(axes),
            axes=hold(axes),
            tiles=prod(axis.tiles for axis in axes),
            channels=tiling.channels.outputs,
            channel_x_step=tiling.channels.x_step * ITEMSIZE[problem.x_type],
            channel_out_step=out_step * ITEMSIZE[problem.out_type],
            reads_in_place=tiling.reads_in_place,
            writes_in_place=tiling.writes_in_place,
            borders=scratch.borders,
            staged=scratch.staged,
            sums=scratch.sums,
            scratch_bytes=scratch.end,
            turned=tiling.buffer_bytes,
            load=jit.routine(
                emit_load, Load(problem.x_type, problem.sum_type, problem.mask_nan, tiling.turns)
            ),
            store=jit.routine(emit_store, _store(problem)),
            window=hold(window),
            window_vectors=window.size,
            window_span=window_span,
            window_ceiling=1 << (problem.pool - 1).bit_length(),
            pass_count=len(self._passes),
        )

    def bind(self, operands: Operands, memory: Memory) -> int:
        """The address of a whole `Job`, which is good for as long as `memory` and this blueprint live."""
        tiling, problem, hold = self._tiling, self._tiling.problem, memory.hold
        tables = [
            lines.columns(self._weights(operands, sweep), self._kernels)
            for lines, sweep in zip(self._lines, tiling.sweeps, strict=True)
        ]
        passes = [
            unbound._replace(
                weights=hold(table.weights, tiling.lane_type),
                staged_columns=hold(table.staged),
                in_place_columns=hold(table.in_place),
                column_count=len(table.staged),
                columns_per_run=table.per_run,
            )
            for unbound, table in zip(self._passes, tables, strict=True)
        ]
        job = self.job._replace(
            passes=hold(passes),
            kernel_bytes=tables[0].weights[0].nbytes,
            cval=hold(operands.cval, problem.sum_type),
            tame=hold(_tame(tables, operands.cval, tiling.lane_type), tiling.lane_type),
            scale=hold(operands.scale, problem.finished_type),
            bias=hold(operands.bias, problem.finished_type),
        )
        return hold(job)

    def _weights(self, operands: Operands, sweep: Sweep) -> NDArray[Any]:
        problem = self._tiling.problem
        earlier = problem.axes[: self._tiling.order[sweep.axes[0]]] if problem.separable else ()
        weights = operands.weights[sum(axis.taps > 1 for axis in earlier)]
        assert not isinstance(weights, int)
        return weights

    def _pass(self, sweep: Sweep, target: int) -> Pass[int]:
        lane_type, fold = self._tiling.lane_type, sweep.block.fold
        halos = [
            (side.positions - side.sums) * (i in sweep.later) for i, side in enumerate(self._tiling.sides)
        ]
        return Pass(
            sum=jit.routine(emit_sums, lane_type, fold),
            repair=0 if is_integer(lane_type) else jit.routine(emit_repair, lane_type),
            fold_bytes=sweep.block.fold_bytes,
            strip_bytes=self._tiling.strip_bytes(sweep),
            down=sweep.down,
            halos=self._memory.hold(halos),
            target=target,
        )

    def _axes(self) -> list[TileAxis[int]]:
        tiling, problem = self._tiling, self._tiling.problem
        cuts = [side.cuts(edges=tiling.reads_in_place) for side in tiling.sides]
        return [
            TileAxis(
                length=axis.length,
                left=axis.left,
                stride=axis.stride,
                extent=axis.extent,
                boundary=BOUNDARIES.index(axis.boundary),
                pool=axis.pool,
                x_step=axis.x_step * ITEMSIZE[problem.x_type],
                out_step=axis.out_step * ITEMSIZE[problem.out_type],
                kernel_step=axis.kernel_step // problem.taps,
                scale_step=axis.scale_step * ITEMSIZE[problem.finished_type],
                bias_step=axis.bias_step * ITEMSIZE[problem.finished_type],
                cuts=self._memory.hold(cuts[index]),
                tiles=len(cuts[index]) - 1,
                tile_step=prod(len(inner) - 1 for inner in cuts[index + 1 :]),
                least=side.least,
                strands=side.strands,
                strand_spacing=side.spacing,
                reach=side.reach,
                step=tiling.steps[index],
                strand_step=tiling.steps[index] * (side.sums + side.reach),
            )
            for index, (axis, side) in enumerate(zip(tiling.axes, tiling.sides, strict=True))
        ]


def _scratch(tiling: Tiling) -> _Scratch:
    outermost, across = tiling.sides[0], tiling.sides[-1]
    sizes = (
        len(tiling.axes) * len(Span._fields) * WORD,
        (across.sums + across.reach) * WORD,
        tiling.buffer_bytes * (2 if tiling.turns else 1),
        tiling.buffer_bytes if len(tiling.sweeps) > 1 else 0,
        max(outermost.sums, outermost.least) * tiling.steps[0] + 4 * tiling.vector_bytes,
    )
    return _Scratch(*accumulate(rounded_up(size, CACHE_LINE) for size in sizes))


def _store(problem: Problem) -> Store:
    pool_op = problem.pool_op if problem.pool > 1 else None
    steps = problem.renormalize, problem.affine, problem.activation, pool_op
    return Store(problem.sum_type, problem.out_type, *steps, problem.rounding)


def _window(tiling: Tiling) -> tuple[NDArray[np.int64], int]:
    """The offsets of a pooling window's vectors, and how many of them lie side by side."""
    lanes = tiling.vector_bytes // ITEMSIZE[tiling.lane_type]
    *rows, width = (axis.pool for axis in tiling.axes)
    span = 1 if width % lanes else width // lanes
    counts, steps = (*rows, span), (*tiling.steps[:-1], lanes * tiling.position_bytes)
    offsets = (np.arange(count) * step for count, step in zip(counts, steps, strict=True))
    return reduce(np.add.outer, offsets).ravel(), span


def _tame(tables: list[Columns], cval: complex, lane_type: str) -> float:
    """The size up to which samples cannot overflow a sum; or -1, if every non-finite sum needs repair."""
    if is_integer(lane_type) or not all(table.weights.all() for table in tables):
        return -1
    gains = (1 + float(np.abs(table.weights).max(initial=0)) * table.weights.shape[1] for table in tables)
    tame = float(np.finfo(lane_type).max) / (2 * prod(gains))
    return tame if tame > 0 and not abs(cval) > tame else -1
