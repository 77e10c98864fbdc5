"""Fills in the tables that the driver reads: what a tiling fixes, once; the values, for each binding."""

from itertools import accumulate
from math import frexp, inf
from struct import pack_into
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.numpy import address
from faltung._core.axis import round_up
from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._core.problem import Values, gain_exponent
from faltung._cpu import jit, load_store
from faltung._cpu.builder import CACHE_LINE, WORD
from faltung._cpu.columns import Lines
from faltung._cpu.load_store import Memory
from faltung._cpu.records import Params, SweepParams
from faltung._cpu.repair import emit_repair
from faltung._cpu.sums import emit_sums
from faltung._cpu.tiling import Sweep, Tiling

# Places in `_Tables.records`.
_PARAMS_WORDS, _SWEEP_WORDS = len(Params._fields), len(SweepParams._fields)
_SWEEPS, _OPERANDS = Params._fields.index("sweeps"), Params._fields.index("operands")
_OVERFLOW_BOUND = Params._fields.index("overflow_bound") * WORD
_FIRST_WEIGHTS = _PARAMS_WORDS + SweepParams._fields.index("weights")


class _Scratch(NamedTuple):
    """Offsets into a worker's memory."""

    staged: int
    spare: int
    sums: int
    end: int


class _Tables(NamedTuple):
    """Records that serve all values with the same cval, and their zero weights in the same places."""

    # For each sweep, the taps that some kernel uses, or None if no weight is zero; and cval.
    key: tuple[list[bytes | None], complex]
    orders: list[NDArray[np.intp]]  # see `Columns`
    records: NDArray[np.int64]  # `Params`, and then each `SweepParams`
    memory: Memory


class UnboundParams:
    """`Params` without the values. Making them compiles the routines that they need."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling, self._memory = tiling, Memory()
        problem = self.problem = tiling.problem
        self._lines = [Lines(tiling, sweep) for sweep in tiling.sweeps]
        self._sources = [
            (self._factor(s), lines.size) for s, lines in zip(tiling.sweeps, self._lines, strict=True)
        ]
        self._lane_dtype, self._kernels = np.dtype(tiling.lane_dtype), problem.kernels_spanned
        self._largest_sum = 0 if is_integer(tiling.lane_dtype) else float(np.finfo(self._lane_dtype).max)
        self._last_tables: _Tables | None = None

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

    def bind(self, values: Values) -> tuple[int, object]:
        """The address of the complete `Params`, and its owner. They need this object too.

        A small call with new weights spends much of its time here, so it only patches a copy of the records.
        """
        given, patterns, gain = [], [], 2.0
        factors, (final, _) = values.weights, self._sources[-1]
        if final < len(self._sources) - 1 and not self.problem.exact_integer:
            factors = _with_gain_in(final, factors)
        for factor, size in self._sources:
            weights: Any = factors[factor]
            if weights.size != size or weights.dtype is not self._lane_dtype:
                weights = weights.view(self._lane_dtype)[: self._kernels * size].reshape(-1, size)
            given.append(weights)
            sizes = abs(weights)
            gain *= 1 + sizes.item(sizes.argmax()) * size
            is_dense = sizes.item(sizes.argmin()) > 0  # which takes a fifth of the time of `min`
            patterns.append(None if is_dense else weights.reshape(-1, size).any(0).tobytes())
        tables = self._last_tables
        if tables is None or tables.key != (patterns, values.cval):
            tables = self._last_tables = self._tables(patterns, values.cval)

        records = tables.records.copy()
        owner = [records, tables]
        for number, order in enumerate(tables.orders):
            owner.append(weights := given[number].take(order, -1))
            records[_FIRST_WEIGHTS + number * _SWEEP_WORDS] = address(weights)
            if patterns[number] and not weights.all():  # another kernel's tap is 0 here, and may meet a NaN
                gain = inf
        bound = self._largest_sum and self._largest_sum / gain
        is_bounded = bound > 0 and not abs(values.cval) > bound
        pack_into("d", records, _OVERFLOW_BOUND, bound if is_bounded else -1)  # type: ignore[arg-type]
        if values.operands:
            owner.append(memory := Memory())
            records[_OPERANDS] = load_store.operands(self.problem, values, memory)
        records[_SWEEPS] = (params := address(records)) + _PARAMS_WORDS * WORD
        return params, owner

    def _tables(self, patterns: list[bytes | None], cval: complex) -> _Tables:
        tiling, memory, orders = self._tiling, Memory(), []
        sweeps: list[int] = []
        for lines, pattern, sweep, unbound in zip(
            self._lines, patterns, tiling.sweeps, self._sweeps, strict=True
        ):
            columns = lines.columns(np.frombuffer(pattern, bool) if pattern else np.ones(lines.size, bool))
            panel = tiling.panel if columns.order.size == lines.size else None
            bound = unbound._replace(
                sum=jit.routine(emit_sums, tiling.lane_dtype, sweep.block.fold, panel),
                staged_columns=memory.hold(columns.staged),
                in_place_columns=memory.hold(columns.in_place),
                column_count=len(columns.staged),
                columns_per_run=columns.per_run,
            )
            sweeps += bound
            orders.append(columns.order)
        params = self.params._replace(
            kernel_bytes=orders[0].size * ITEMSIZE[tiling.lane_dtype],
            cval=memory.hold(cval, self.problem.acc_dtype),
        )
        return _Tables((patterns, cval), orders, np.array([*params, *sweeps], np.int64), memory)

    def _factor(self, sweep: Sweep) -> int:
        """Which buffer of weights it takes."""
        earlier = self.problem.axes[: self._tiling.order[sweep.axes[0]]] if self.problem.separable else ()
        return sum(axis.taps > 1 for axis in earlier)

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


def _with_gain_in(final: int, factors: tuple[Any, ...]) -> tuple[Any, ...]:
    """Factors come with their gain in the last. It moves to the one swept last, so no other can overflow."""
    moved, real = list(factors), np.finfo(factors[-1].dtype)
    sizes = abs(factors[-1].view(real.dtype))
    with np.errstate(over="ignore"):
        wanted = gain_exponent(sizes.sum(dtype=np.float64))
    room = frexp(sizes.min(where=sizes > 0, initial=real.max))[1] - real.minexp - 1  # above the subnormals
    if (shift := min(wanted, room, -real.minexp)) > 0:
        for index, power in ((final, 2.0**shift), (-1, 2.0**-shift)):
            moved[index] = (factors[index].view(real.dtype) * power).view(factors[index].dtype)
    return tuple(moved)


def _scratch(tiling: Tiling, table_bytes: int) -> _Scratch:
    outermost = tiling.dims[0]
    sizes = (
        table_bytes,
        tiling.buffer_bytes * (2 if tiling.complex_weights else 1),
        tiling.buffer_bytes if len(tiling.sweeps) > 1 else 0,
        max(outermost.sums, outermost.least) * tiling.steps[0] + 4 * tiling.vector_bytes,
    )
    return _Scratch(*accumulate(round_up(size, CACHE_LINE) for size in sizes))
