"""Fills in the tables that the driver reads: what a tiling fixes, once; the operands, for each binding."""

from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.dtypes import is_integer
from faltung._core.problem import Operands
from faltung._cpu import ends, jit
from faltung._cpu.builder import CACHE_LINE
from faltung._cpu.columns import Columns, Lines
from faltung._cpu.ends import Memory
from faltung._cpu.records import Pass
from faltung._cpu.repair import emit_repair
from faltung._cpu.sides import rounded_up
from faltung._cpu.sums import emit_sums
from faltung._cpu.tiling import Sweep, Tiling


class _Scratch(NamedTuple):
    """Offsets into a worker's memory."""

    staged: int
    spare: int
    sums: int
    end: int


class Blueprint:
    """A job without its operands. Making one compiles the routines that it needs."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling, self._memory = tiling, Memory()
        problem = tiling.problem
        self._lines = [Lines(tiling, sweep) for sweep in tiling.sweeps]

        edged = tiling.reads_in_place
        sides = [side._replace(has_edges=edged and side.is_worth_edges) for side in tiling.sides]
        job = ends.tiled(problem, sides, tiling.channels, tiling.steps, self._memory)
        job = ends.with_load(job, problem, tiling.turns)
        job = ends.with_store(job, problem, sides, tiling.steps, self._memory)

        scratch = _scratch(tiling, ends.table_bytes(job, sides[-1]))
        # Passes alternate between two buffers. The last has its own, so that a tile can be staged again.
        targets = [(scratch.spare, scratch.staged)[number % 2] for number in range(len(tiling.sweeps) - 1)]
        self._passes = list(map(self._pass, tiling.sweeps, [*targets, scratch.sums]))
        self.job = job._replace(
            turned=tiling.buffer_bytes,
            reads_in_place=tiling.reads_in_place,
            writes_in_place=tiling.writes_in_place,
            staged=scratch.staged,
            sums=scratch.sums,
            scratch_bytes=scratch.end,
            pass_count=len(self._passes),
        )

    def bind(self, operands: Operands, memory: Memory) -> int:
        """The address of a whole `Job`, which is good for as long as `memory` and this blueprint live."""
        tiling, problem, hold = self._tiling, self._tiling.problem, memory.hold
        tables = [
            lines.columns(self._weights(operands, sweep), problem.kernels_spanned)
            for lines, sweep in zip(self._lines, tiling.sweeps, strict=True)
        ]
        panel = tiling.panel if tables[0].is_dense else None
        passes = [
            unbound._replace(
                sum=jit.routine(emit_sums, tiling.lane_type, sweep.block.fold, panel),
                weights=hold(table.weights, tiling.lane_type),
                staged_columns=hold(table.staged),
                in_place_columns=hold(table.in_place),
                column_count=len(table.staged),
                columns_per_run=table.per_run,
            )
            for unbound, sweep, table in zip(self._passes, tiling.sweeps, tables, strict=True)
        ]
        job = self.job._replace(passes=hold(passes), kernel_bytes=tables[0].weights[0].nbytes)
        tame = _tame(tables, operands.cval, tiling.lane_type)
        return hold(ends.with_operands(job, problem, operands, memory, tame))

    def _weights(self, operands: Operands, sweep: Sweep) -> NDArray[Any]:
        problem = self._tiling.problem
        earlier = problem.axes[: self._tiling.order[sweep.axes[0]]] if problem.separable else ()
        weights = operands.weights[sum(axis.taps > 1 for axis in earlier)]
        assert not isinstance(weights, int)
        return weights

    def _pass(self, sweep: Sweep, target: int) -> Pass[int]:
        lane_type = self._tiling.lane_type
        halos = [
            (side.positions - side.sums) * (i in sweep.later) for i, side in enumerate(self._tiling.sides)
        ]
        return Pass(
            repair=0 if is_integer(lane_type) else jit.routine(emit_repair, lane_type),
            fold_bytes=sweep.block.fold_bytes,
            strip_bytes=self._tiling.strip_bytes(sweep),
            down=sweep.down,
            halos=self._memory.hold(halos),
            target=target,
        )


def _scratch(tiling: Tiling, table_bytes: int) -> _Scratch:
    outermost = tiling.sides[0]
    sizes = (
        table_bytes,
        tiling.buffer_bytes * (2 if tiling.turns else 1),
        tiling.buffer_bytes if len(tiling.sweeps) > 1 else 0,
        max(outermost.sums, outermost.least) * tiling.steps[0] + 4 * tiling.vector_bytes,
    )
    return _Scratch(*accumulate(rounded_up(size, CACHE_LINE) for size in sizes))


def _tame(tables: list[Columns], cval: complex, lane_type: str) -> float:
    """The size up to which samples cannot overflow a sum; or -1, if every non-finite sum needs repair."""
    if is_integer(lane_type) or not all(table.weights.all() for table in tables):
        return -1
    gains = (1 + float(np.abs(table.weights).max(initial=0)) * table.weights.shape[1] for table in tables)
    tame = float(np.finfo(lane_type).max) / (2 * prod(gains))
    return tame if tame > 0 and not abs(cval) > tame else -1
