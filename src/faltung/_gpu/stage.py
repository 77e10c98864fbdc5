"""Several small filters and their formula in one kernel: see `cuda/stage.cuh`."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Bid, Program
from faltung._core.problem import Values
from faltung._core.stage import Stage, Sum
from faltung._gpu import cost
from faltung._gpu.arguments import Tiling, struct
from faltung._gpu.card import Card
from faltung._gpu.formula import Formula, formulas, registers_for, slots
from faltung._gpu.source import Config, Kernel
from faltung._gpu.tile import MOST_BYTES_BY_VALUE, VECTOR_BYTES, Shape, threads_for

# As in the kernels for one filter, these keep the chains of additions short.
_MOST_TAPS = 132
# So few taps are quicker in one sweep than in two with barriers between.
_MOST_TAPS_MULTIPLIED_OUT = 9
# Unrolled multiply-adds; more would overflow the instruction cache.
_MOST_PRODUCTS = 4096
# A larger extremum goes by `box.py`, whose kernels serve many sizes.
_MOST_TAPS_COMPARED = 15
# A march along the depth holds results for all but one of its taps. It takes these many planes at a time.
_MOST_TAPS_MARCHED, _PLANES_MARCHED = 5, (8, 16, 32, 64)
_THREADS = 128, 256
# A block loads, sums and stores in turn. On an H200, that costs as if so many resident threads did nothing.
_IDLE_THREADS = 70
# Registers: beside a thread's sums; the most that those may take; and for the loads that are in flight.
_BASE_REGISTERS, _MOST_HELD, _LOADS_IN_FLIGHT = 40, 128, 48


class _Layer(NamedTuple):
    source: int
    first: int  # of its taps along the depth
    taps: int
    weights: int | None  # None for weights of 1


class _Sweep(NamedTuple):
    source: int
    buffer: int
    row: int  # where its taps start
    column: int | None  # None if it covers the patch's whole width
    rows: int
    columns: int
    weights: tuple[int, ...]  # whose outer product it applies
    is_late: bool = False


class _Passes:
    """What the sums need, with all that they have in common done once."""

    def __init__(self, formula: Formula, marches: bool = False) -> None:
        self._formula, self._depth = formula, formula.frame.column_axis - 2
        # The planes that the load step joins, and those that a march does.
        taps = formula.frame.depth.taps
        self.depth_taps, self.marched_taps = (1, taps) if marches else (taps, 1)
        self.layers: list[_Layer] = []
        self.shared: list[_Sweep] = []
        self.sweeps = [*map(self._last_sweep, formula.stage.sums), *self.shared]

    def _last_sweep(self, own: Sum) -> _Sweep:
        depth, factors = self._depth, own.factors or {}
        (plane, row, column), (planes, rows, columns) = own.firsts[depth:][:3], own.taps[depth:][:3]
        source = self._formula.stage.source_of(own)
        layer = _place(self.layers, _Layer(source, plane, min(planes, self.depth_taps), factors.get(depth)))
        weights = own.weights[depth in factors :]
        has_factors = len(weights) == 2 if own.reduction == "add" else min(rows, columns) > 1
        if not has_factors or rows * columns <= _MOST_TAPS_MULTIPLIED_OUT:
            return _Sweep(source, layer, row, column, rows, columns, weights)
        early = _place(self.shared, _Sweep(source, layer, row, None, rows, 1, weights[:1]))
        return _Sweep(source, early, 0, column, 1, columns, weights[1:], is_late=True)


def _place(known: list[Any], item: Any) -> int:
    if item not in known:
        known.append(item)
    return known.index(item)


class _Launch:
    def __init__(self, formula: Formula, passes: _Passes, shape: Shape, planes: int = 1) -> None:
        stage, frame, chunk = formula.stage, formula.frame, formula.chunk
        self.formula, self.passes, self.shape, self.planes = formula, passes, shape, planes
        self.loads_aligned = formula.are_aligned(formula.sampled, frame.columns.length)
        self.stores_aligned = formula.are_aligned([*formula.operands, *stage.outputs], frame.columns.outputs)
        self.lead = -frame.columns.left * frame.channels % chunk if self.loads_aligned else 0
        room = shape.threads_across * chunk - self.lead - (frame.columns.taps - 1) * frame.channels
        unit = 2 * chunk if room >= 8 * chunk else chunk  # whole sectors, if they waste little
        self.rows, self.columns = shape.threads_down * shape.rows_per_thread, room // unit * unit
        self.patch_rows = self.rows + frame.rows.taps - 1
        self.rounds = -(-self.patch_rows // shape.threads_down)
        self.buffers = max(
            len(passes.layers), len(passes.shared), len(stage.sums) * (not self.stores_aligned)
        )
        self.shared_bytes = max(self.buffers * self.patch_rows * shape.threads_across, 1) * VECTOR_BYTES
        early_sums = sum(not each.is_late for each in passes.sweeps)
        blocks = max(early_sums, len(stage.sums)) + len(stage.sums) * (passes.marched_taps - 1)
        self.held = blocks * shape.rows_per_thread * VECTOR_BYTES // 4

    @property
    def registers(self) -> int:
        is_wide, marches = ITEMSIZE[self.formula.dtype] == 8, self.passes.marched_taps > 1
        return max(_BASE_REGISTERS + self.held + 16 * is_wide + 32 * marches, 72)

    @property
    def products(self) -> int:
        return self.shape.sums_per_thread * sum(each.rows * each.columns for each in self.passes.sweeps)

    def is_possible(self, card: Card) -> bool:
        fits = self.shared_bytes <= card.limits.shared_per_block and self.held <= _MOST_HELD
        return (
            fits
            and self.columns > 0
            and self.products <= _MOST_PRODUCTS
            and self.tiling.tiles <= cost.MOST_BLOCKS
        )

    @property
    def tiling(self) -> Tiling:
        return self.formula.frame.tiling(self.planes, self.rows, self.columns)

    def seconds(self, card: Card) -> float:
        formula, shape, passes = self.formula, self.shape, self.passes
        stage, frame, chunk = formula.stage, formula.frame, formula.chunk
        rounds = self.rounds * bool(stage.sums)
        slowdown, layers = formula.reducing(card) / max(len(stage.sources), 1), len(passes.layers)
        steps = self.planes + passes.marched_taps - 1
        per_sample = (
            slots((each.samples for each in stage.sources), card) + 2 * layers * (passes.depth_taps > 1) + 1
        )
        per_sample += len(formula.sampled) * (1 if self.loads_aligned else 4)
        per_result = slots(stage.results, card) + len(stage.sums) * (1 if self.stores_aligned else 3)
        per_result += (len(formula.operands) + len(stage.outputs)) * (1 if self.stores_aligned else 4)
        vectors = rounds * layers + shape.rows_per_thread * len(passes.shared)
        vectors += 2 * shape.rows_per_thread * len(stage.sums) * (not self.stores_aligned)
        for each in passes.sweeps:
            span = chunk + (each.columns - 1) * frame.channels + self._shift(each) % chunk
            vectors += (shape.rows_per_thread + each.rows - 1) * -(-span // chunk)
        samples = rounds * chunk * passes.depth_taps
        per_result += (passes.marched_taps - 1) * formula.reducing(card)
        summing = samples * per_sample + self.products * slowdown + vectors
        work = cost.Work(
            self.tiling.tiles,
            shape.threads,
            steps * (80 + summing + shape.sums_per_thread * per_result),
            self.shared_bytes,
            steps * vectors * shape.threads * VECTOR_BYTES,
            steps * samples * shape.threads * formula.moved(formula.sampled)
            + self.planes * self.rows * self.columns * formula.moved([*formula.operands, *stage.outputs]),
            stage.traffic,
            self.registers,
            waits=steps * (-(-rounds // self._load_batch) * passes.depth_taps + bool(formula.operands)),
        )
        resident = max(cost.resident_blocks(work, card.limits), 1) * shape.threads
        return cost.seconds(work, card.limits) * (1 + _IDLE_THREADS / resident)

    def _shift(self, sweep: _Sweep) -> int:
        return 0 if sweep.column is None else self.lead + sweep.column * self.formula.frame.channels

    @property
    def _load_batch(self) -> int:
        formula, rounds = self.formula, self.rounds
        each = registers_for(formula.sampled) * formula.chunk
        each += 4 * len(self.passes.layers) * (self.passes.depth_taps > 1)
        return -(-rounds // -(-rounds * max(each, 4) // _LOADS_IN_FLIGHT))

    def bind(self, card: Card, values: Values) -> Program:
        formula, shape, passes = self.formula, self.shape, self.passes
        weights = _Weights(formula, passes, values)
        store_batch = 4 // max(len(formula.operands), 1) if formula.operands else 1
        blocks = cost.blocks_by_registers(self.registers, shape.threads)
        config = {
            **formula.config(shape.threads_across, shape.threads_down),
            **weights.config,
            "blocks_per_multiprocessor": min(max(blocks, 1), 16),
            "rows_per_thread": shape.rows_per_thread,
            "patch_rows": self.patch_rows,
            "tile_columns": self.columns,
            "depth_taps": passes.depth_taps,
            "marched_taps": passes.marched_taps,
            "lead": self.lead,
            "loads_aligned": self.loads_aligned,
            "stores_aligned": self.stores_aligned,
            "load_batch": self._load_batch,
            "store_batch": min(max(store_batch, 1), shape.rows_per_thread),
            "buffer_count": self.buffers,
            "layer_count": len(passes.layers),
            "layer_source": tuple([layer.source for layer in passes.layers]),
            "sweep_count": len(passes.sweeps),
            "sweep_column": tuple(map(self._shift, passes.sweeps)),
            **{
                f"sweep_{field}": tuple([int(getattr(sweep, field)) for sweep in passes.sweeps])
                for field in ("source", "buffer", "row", "rows", "columns", "is_late")
            },
        }
        kernel = Kernel("stage", config, (shape.threads,), self.shared_bytes)
        return formula.program(kernel, self.tiling, card, weights.packed)


class _Weights:
    """The kernel's `Taps`. Each array is divided by a power of two, until its sizes add up to at most 1."""

    def __init__(self, formula: Formula, passes: _Passes, values: Values) -> None:
        stage, depth_taps = formula.stage, passes.depth_taps
        given = {
            place: np.asarray(values.weights[place], float) for own in stage.sums for place in own.weights
        }
        units = {
            place: 2.0 ** max(np.frexp(np.abs(each).sum() * (1 - 2**-20))[1], 0)
            for place, each in given.items()
        }
        scaled = {place: each / units[place] for place, each in given.items()}
        parts = []
        for layer in passes.layers:
            factor = np.ones(layer.taps) if layer.weights is None else scaled[layer.weights]
            parts.append(np.pad(factor, (layer.first, depth_taps - layer.first - factor.size)))
        starts, zeros = [], []
        for sweep in passes.sweeps:
            starts.append(sum(map(len, parts)))
            if stage.sources[sweep.source].reduction != "add":
                zeros.append((0, -1, -1))
                continue
            first, second = [*(scaled[place] for place in sweep.weights), np.ones(1), np.ones(1)][:2]
            parts.append(np.outer(first, second).ravel())
            zeros.append(_zeros(parts[-1].reshape(sweep.rows, sweep.columns) == 0))
        gains = [prod(units[place] for place in own.weights) for own in stage.sums]
        self.packed = struct(np.concatenate([gains or [0], *(parts or [np.zeros(1)])]).astype(formula.dtype))
        self.config: Config = {
            "weight_count": sum(map(len, parts)),
            "sweep_weights": tuple(starts),
            **{
                f"sweep_{name}": tuple([each[index] for each in zeros])
                for index, name in enumerate(("has_zeros", "zero_row", "zero_column"))
            },
        }


def _zeros(is_zero: NDArray[np.bool_]) -> tuple[int, int, int]:
    """Whether a sweep has to look for zeros; and its middle row and column, if all zero, or else -1.

    A derivative has such a line. Compiling for any other pattern would leave no bound on the kernels' number.
    """
    row, column = (length // 2 for length in is_zero.shape)
    has_row, has_column = is_zero[row].all(), is_zero[:, column].all()
    is_zero[row] &= ~has_row
    is_zero[:, column] &= ~has_column
    return int(is_zero.any()), row if has_row else -1, column if has_column else -1


def bids(stage: Stage, card: Card) -> Iterator[Bid]:
    launches = [
        launch for formula in formulas(stage) for launch in _launches(formula) if launch.is_possible(card)
    ]
    for launch in launches:
        shape = launch.shape
        name = f"stage.{shape.threads_across}x{shape.threads_down}.{shape.rows_per_thread}"
        name += f".marching.{launch.planes}" * (launch.passes.marched_taps > 1)
        summary = f"tiles of {launch.rows}x{launch.columns}"
        yield Bid(launch.seconds(card), "direct", name, summary, partial(launch.bind, card))


def _launches(formula: Formula) -> Iterator[_Launch]:
    stage, frame, chunk = formula.stage, formula.frame, formula.chunk
    depth = frame.column_axis - 2
    if not all(_is_small(own, depth) for own in stage.sums):
        return
    passes = _Passes(formula)
    weights = len(passes.layers) * frame.depth.taps + sum(each.rows * each.columns for each in passes.sweeps)
    if (weights + len(stage.sums)) * ITEMSIZE[formula.dtype] > MOST_BYTES_BY_VALUE:
        return
    halo = (frame.columns.taps - 1) * frame.channels
    shapes: dict[Shape, None] = {}
    for threads, rows in product(_THREADS, (8, 4, 2, 1)):
        if rows > frame.rows.sums or (rows > 4 and frame.rows.taps == 1):
            continue
        widest = threads_for(frame.width + halo + chunk * bool(halo), chunk, halo + 8 * chunk, 1, threads)
        for across in (widest,) if frame.rows.sums == 1 else (min(n, widest) for n in (16, 32, 64, 128)):
            down = threads_for(frame.rows.sums, rows, frame.rows.taps / 2, 1, threads // across)
            shapes[Shape(across, max(down, cost.WARP // across), rows, chunk)] = None
    yield from (_Launch(formula, passes, shape) for shape in shapes)
    is_whole = all(own.taps[depth] == frame.depth.taps for own in stage.sums)
    if 1 < frame.depth.taps <= _MOST_TAPS_MARCHED and is_whole and not stage.has_additions:
        marching = _Passes(formula, marches=True)
        yield from (_Launch(formula, marching, *each) for each in product(shapes, _PLANES_MARCHED))


def _is_small(own: Sum, depth: int) -> bool:
    if own.reduction != "add":
        return max(own.taps) <= _MOST_TAPS_COMPARED
    return (
        sum(own.taps) <= _MOST_TAPS if own.factors else prod(own.taps) <= _MOST_TAPS and own.taps[depth] == 1
    )
