"""Fills in the tables that the driver reads: what a tiling fixes, once; the operands, for each binding."""

from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.dtypes import is_integer
from faltung._core.problem import Values
from faltung._cpu import jit, load_store
from faltung._cpu.builder import CACHE_LINE
from faltung._cpu.columns import Columns, Lines
from faltung._cpu.dims import rounded_up
from faltung._cpu.load_store import Memory
from faltung._cpu.records import SweepParams
from faltung._cpu.repair import emit_repair
from faltung._cpu.sums import emit_sums
from faltung._cpu.tiling import Sweep, Tiling


class _Scratch(NamedTuple):
    """Offsets into a worker's memory."""

    staged: int
    spare: int
    sums: int
    end: int


class UnboundParams:
    """`Params` without the operands. Making them compiles the routines that they need."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling, self._memory = tiling, Memory()
        problem = self.problem = tiling.problem
        self._lines = [Lines(tiling, sweep) for sweep in tiling.sweeps]

        edged = tiling.reads_in_place
        dims = [dim._replace(has_edges=edged and dim.is_worth_edges) for dim in tiling.dims]
        params = load_store.tiled(problem, dims, tiling.channels, tiling.steps, self._memory)
        params = load_store.with_load(params, problem, tiling.complex_weights)
        params = load_store.with_store(params, problem, dims, tiling.steps, self._memory)

        scratch = _scratch(tiling, load_store.table_bytes(params, dims[-1]))
        # Sweeps alternate between two buffers. The last has its own, so that a tile can be staged again.
        targets = [(scratch.spare, scratch.staged)[number % 2] for number in range(len(tiling.sweeps) - 1)]
        self._sweeps = list(map(self._sweep, tiling.sweeps, [*targets, scratch.sums]))
        self.params = params._replace(
            times_i_offset=tiling.buffer_bytes,
            reads_in_place=tiling.reads_in_place,
            writes_in_place=tiling.writes_in_place,
            staged=scratch.staged,
            sums=scratch.sums,
            scratch_bytes=scratch.end,
            sweep_count=len(self._sweeps),
        )

    def bind(self, values: Values, memory: Memory) -> int:
        """The address of the complete `Params`, valid for as long as `memory` and this object live."""
        tiling, problem, hold = self._tiling, self._tiling.problem, memory.hold
        tables = [
            lines.columns(self._weights(values, sweep), problem.kernels_spanned)
            for lines, sweep in zip(self._lines, tiling.sweeps, strict=True)
        ]
        panel = tiling.panel if tables[0].is_dense else None
        sweeps = [
            each._replace(
                sum=jit.routine(emit_sums, tiling.lane_dtype, sweep.block.fold, panel),
                weights=hold(table.weights, tiling.lane_dtype),
                staged_columns=hold(table.staged),
                in_place_columns=hold(table.in_place),
                column_count=len(table.staged),
                columns_per_run=table.per_run,
            )
            for each, sweep, table in zip(self._sweeps, tiling.sweeps, tables, strict=True)
        ]
        params = self.params._replace(sweeps=hold(sweeps), kernel_bytes=tables[0].weights[0].nbytes)
        overflow_bound = _overflow_bound(tables, values.cval, tiling.lane_dtype)
        return hold(load_store.with_values(params, problem, values, memory, overflow_bound))

    def _weights(self, values: Values, sweep: Sweep) -> NDArray[Any]:
        problem = self._tiling.problem
        earlier = problem.axes[: self._tiling.order[sweep.axes[0]]] if problem.separable else ()
        weights = values.weights[sum(axis.taps > 1 for axis in earlier)]
        assert not isinstance(weights, int)
        return weights

    def _sweep(self, sweep: Sweep, target: int) -> SweepParams[int]:
        lane_dtype = self._tiling.lane_dtype
        halos = [(dim.positions - dim.sums) * (i in sweep.later) for i, dim in enumerate(self._tiling.dims)]
        return SweepParams(
            repair=0 if is_integer(lane_dtype) else jit.routine(emit_repair, lane_dtype),
            fold_bytes=sweep.block.fold_bytes,
            strip_bytes=self._tiling.strip_bytes(sweep),
            down=sweep.down,
            halos=self._memory.hold(halos),
            target=target,
        )


def _scratch(tiling: Tiling, table_bytes: int) -> _Scratch:
    outermost = tiling.dims[0]
    sizes = (
        table_bytes,
        tiling.buffer_bytes * (2 if tiling.complex_weights else 1),
        tiling.buffer_bytes if len(tiling.sweeps) > 1 else 0,
        max(outermost.sums, outermost.least) * tiling.steps[0] + 4 * tiling.vector_bytes,
    )
    return _Scratch(*accumulate(rounded_up(size, CACHE_LINE) for size in sizes))


def _overflow_bound(tables: list[Columns], cval: complex, lane_dtype: str) -> float:
    """The size up to which samples cannot overflow a sum; or -1, if every non-finite sum needs repair."""
    if is_integer(lane_dtype) or not all(table.weights.all() for table in tables):
        return -1
    gains = (1 + float(np.abs(table.weights).max(initial=0)) * table.weights.shape[1] for table in tables)
    overflow_bound = float(np.finfo(lane_dtype).max) / (2 * prod(gains))
    return overflow_bound if overflow_bound > 0 and not abs(cval) > overflow_bound else -1
