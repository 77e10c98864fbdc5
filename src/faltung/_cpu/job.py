"""Binds a tiling to its operands: the tables that the driver reads, and the routines they point to."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._core.problem import BOUNDARIES, Operands
from faltung._cpu import jit
from faltung._cpu.builder import WORD
from faltung._cpu.columns import Columns, columns_of, taps_of
from faltung._cpu.driver import CACHE_LINE
from faltung._cpu.load import Load, emit_load
from faltung._cpu.records import Job, Pass, Span, TileAxis
from faltung._cpu.repair import emit_repair
from faltung._cpu.store import Store, emit_store
from faltung._cpu.sums import emit_sums
from faltung._cpu.tiling import Sweep, Tiling


class BoundJob:
    """Owns all the memory that the `Job` at `address` points to."""

    def __init__(self, tiling: Tiling, operands: Operands) -> None:
        self._tiling, self._owned = tiling, list[NDArray[Any]]()
        problem, channels, across = tiling.problem, tiling.channels, tiling.axes[-1]
        tables = [self._columns(sweep, operands) for sweep in tiling.sweeps]
        axes = self._axes(tables[0].weights.shape[1])
        self.tiles = prod(axis.tiles for axis in axes)
        borders, staged, spare, sums, scratch_bytes = self._scratch_offsets()
        # Passes alternate between two buffers. The last has its own, so that a tile can be staged again.
        targets = [(spare, staged)[number % 2] for number in range(len(tables) - 1)] + [sums]
        window, window_span = self._window()
        job = Job(
            rank=len(axes),
            axes=self._own(axes),
            tiles=self.tiles,
            channels=channels.outputs,
            channel_x_step=channels.x_step * ITEMSIZE[problem.x_type],
            channel_out_step=(channels if channels.outputs > 1 else across).out_step
            * ITEMSIZE[problem.out_type],
            lanes_per_position=tiling.position_bytes // ITEMSIZE[tiling.lane_type],
            reads_in_place=tiling.reads_in_place,
            writes_in_place=tiling.writes_in_place,
            borders=borders,
            staged=staged,
            sums=sums,
            scratch_bytes=scratch_bytes,
            turned=tiling.steps[0],
            load=jit.routine(
                emit_load, Load(problem.x_type, problem.sum_type, problem.mask_nan, tiling.turns)
            ),
            store=jit.routine(emit_store, self._store()),
            passes=self._own([self._pass(*each) for each in enumerate(zip(tables, targets, strict=True))]),
            pass_count=len(tables),
            window=self._own(window),
            window_vectors=window.size,
            window_span=window_span,
            cval=self._own(operands.cval, problem.sum_type),
            tame=self._own(self._tame(tables, operands.cval), tiling.lane_type),
            scale=self._own(operands.scale, problem.finished_type),
            bias=self._own(operands.bias, problem.finished_type),
        )
        self.address = self._own(job)

    def _own(self, values: ArrayLike, dtype: str = "int64") -> int:
        self._owned.append(np.ascontiguousarray(values, dtype))
        return address(self._owned[-1])

    def _columns(self, sweep: Sweep, operands: Operands) -> Columns:
        tiling, problem = self._tiling, self._tiling.problem
        taps = taps_of(tiling, sweep)
        operand = operands.weights[tiling.factor(sweep.axes[0]) if problem.separable else 0]
        assert not isinstance(operand, int)
        size = prod(tiling.axes[index].taps for index in sweep.axes)
        end = sum((axis.outputs - 1) * axis.kernel_step for axis in problem.axes) + size
        kernels = operand[:end].view(tiling.lane_type).reshape(end // size, -1)
        return columns_of(taps, kernels, tiling.reads_in_place and sweep is tiling.sweeps[0])

    def _axes(self, weights_per_kernel: int) -> list[TileAxis[int]]:
        tiling, problem = self._tiling, self._tiling.problem
        cuts = [tiling.cuts(index) for index in range(len(tiling.axes))]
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
                kernel_step=axis.kernel_step
                // problem.taps
                * weights_per_kernel
                * ITEMSIZE[tiling.lane_type],
                scale_step=axis.scale_step * ITEMSIZE[problem.finished_type],
                bias_step=axis.bias_step * ITEMSIZE[problem.finished_type],
                cuts=self._own(cuts[index]),
                tiles=len(cuts[index]) - 1,
                tile_step=prod(len(inner) - 1 for inner in cuts[index + 1 :]),
                least=tiling.least[index],
                strands=strands.number,
                strand_spacing=strands.spacing,
                reach=strands.reach,
                step=step,
                strand_step=step * (tiling.tile[index] + strands.reach),
            )
            for index, (axis, strands, step) in enumerate(
                zip(tiling.axes, tiling.strands, tiling.steps[1:], strict=True)
            )
        ]

    def _scratch_offsets(self) -> list[int]:
        """Where the borders' indices and the three buffers begin, and where the last ends."""
        tiling = self._tiling
        buffer = tiling.steps[0]
        sizes = (
            len(tiling.axes) * len(Span._fields) * WORD,
            (tiling.tile[-1] + tiling.strands[-1].reach) * WORD,
            buffer * (2 if tiling.turns else 1),
            buffer if len(tiling.sweeps) > 1 else 0,
            max(tiling.tile[0], tiling.least[0]) * tiling.steps[1] + 4 * tiling.vector_bytes,
        )
        return np.cumsum([-(-size // CACHE_LINE) * CACHE_LINE for size in sizes]).tolist()

    def _pass(self, number: int, plan: tuple[Columns, int]) -> Pass[int]:
        tiling, (columns, target) = self._tiling, plan
        sweep, lane_type = tiling.sweeps[number], tiling.lane_type
        later = {index for each in tiling.sweeps[number + 1 :] for index in each.axes}
        return Pass(
            sum=jit.routine(emit_sums, lane_type, sweep.folded),
            repair=0 if is_integer(lane_type) else jit.routine(emit_repair, lane_type, sweep.folded),
            down=sweep.down,
            halos=self._own([tiling.halo(index) * (index in later) for index in range(len(tiling.axes))]),
            target=target,
            weights=self._own(columns.weights, lane_type),
            staged_columns=self._own(columns.staged),
            in_place_columns=self._own(columns.in_place),
            column_count=len(columns.staged),
            columns_per_run=columns.per_run,
        )

    def _store(self) -> Store:
        problem = self._tiling.problem
        pool_op = problem.pool_op if problem.pool > 1 else None
        steps = problem.renormalize, problem.affine, problem.activation, pool_op
        return Store(problem.sum_type, problem.out_type, *steps, problem.rounding)

    def _window(self) -> tuple[NDArray[np.int64], int]:
        tiling = self._tiling
        lanes = tiling.vector_bytes // ITEMSIZE[tiling.lane_type]
        *rows, width = (axis.pool for axis in tiling.axes)
        span = 1 if width % lanes else width // lanes
        counts, steps = (*rows, span), (*tiling.steps[1:-1], lanes * tiling.position_bytes)
        offsets = (np.arange(count) * step for count, step in zip(counts, steps, strict=True))
        return reduce(np.add.outer, offsets).ravel(), span

    def _tame(self, tables: list[Columns], cval: complex) -> float:
        """The size up to which samples cannot overflow a sum; or -1, if any non-finite sum needs repair."""
        lane_type = self._tiling.lane_type
        if is_integer(lane_type) or not all(table.weights.all() for table in tables):
            return -1
        gain = prod(
            1 + float(np.abs(table.weights).max(initial=0)) * table.weights.shape[1] for table in tables
        )
        tame = float(np.finfo(lane_type).max) / (2 * gain)
        return tame if tame > 0 and not abs(cval) > tame else -1
