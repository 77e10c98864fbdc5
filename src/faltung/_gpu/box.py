"""Box sums and extrema of any width, and the formula around them: see `cuda/runs.cuh`."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.axis import packed_steps, round_up
from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Values
from faltung._core.stage import Array, Stage, box_gain, box_unit
from faltung._gpu import cost
from faltung._gpu.arguments import Tiling, struct
from faltung._gpu.card import Card
from faltung._gpu.formula import Formula, fits_arguments, formulas, registers_for, slots
from faltung._gpu.source import Config, Kernel

_RUNS = 16, 8, 4
# Under a window of up to 33, the odd sizes give tiles a power of two wide, which divide a usual row.
_THREADS = 64, 128, 160, 256, 288, 512, 544, 1024
_STRIP_THREADS, _MIDDLE_THREADS = (128, 256, 512), 512
# The whole runs in a window are a chain of additions along each of the two axes, in links of four.
_MOST_WHOLE_RUNS = 256
_MOST_KEPT_RUNS = 8
# A narrower window makes tiles overlap too little to be worth a second launch.
_LEAST_STRIP_TAPS = 48
# Two blocks of middles then fit most multiprocessors. And a strip's columns are counted in 32 bits.
_MIDDLE_SHARED_BYTES, _LONGEST_STRIP = 96 << 10, 1 << 20
# Registers: beside a thread's runs of samples, and the most for one run of each source.
_BASE_REGISTERS, _MOST_RUN_REGISTERS = 32, 32
# On an H200: instructions for each one counted here, and the share of a lone block's time at barriers.
_OVERHEAD, _IDLE = 1.35, 0.2
# On an H100: for each column of the ring to a thread, whose shared memory keeps other threads out.
_RING_COST = 0.1


class _Element(NamedTuple):
    """What one costs: issue slots, and then bytes across the cache."""

    reducing: float
    loading: float
    storing: float
    loaded: int
    stored: int


@lru_cache(maxsize=8)
def _element(formula: Formula, card: Card) -> _Element:
    stage, reducing = formula.stage, formula.reducing(card)
    loading = 3 * len(formula.sampled) + slots((each.samples for each in stage.sources), card)
    storing = slots(stage.results, card) + 4 * len(stage.outputs) + 3 * len(formula.operands)
    return _Element(
        reducing,
        loading + 2 * reducing,
        storing + (13 if stage.has_additions else 6) * reducing,
        formula.moved(formula.sampled),
        formula.moved([*formula.operands, *stage.outputs]),
    )


class _Runs:
    """What the kernels share: a thread takes a run of rows at each step, and fetches one or two."""

    def __init__(self, formula: Formula, run: int, threads: int, fetched: int) -> None:
        stage, frame = formula.stage, formula.frame
        self.formula, self.run, self.threads, self.fetched = formula, run, threads, fetched
        self.sources, self.size = len(stage.sources), ITEMSIZE[formula.dtype]
        self.sums_down, self.sums_across = frame.rows.taps > 1, frame.columns.taps > 1
        self.unit = run * frame.channels
        self.run_registers = run * self.sources * self.size // 4
        in_flight = run * (fetched * registers_for(formula.sampled) + registers_for(formula.operands))
        self.registers = _BASE_REGISTERS + self.run_registers + in_flight
        self.registers += self.sums_down * (self.run_registers + 8)
        self.shared_bytes = 0

    def is_possible(self, card: Card) -> bool:
        frame = self.formula.frame
        windows = [axis.taps for axis in (frame.rows, frame.columns) if axis.taps > 1]
        fits = self.shared_bytes <= card.limits.shared_per_block and self.run_registers <= _MOST_RUN_REGISTERS
        fits &= self.blocks_per_multiprocessor > 0
        return fits and min(windows, default=0) >= self.run and sum(windows) <= self.run * _MOST_WHOLE_RUNS

    @property
    def blocks_per_multiprocessor(self) -> int:
        return min(cost.blocks_by_registers(round_up(self.registers, 8), self.threads), 16)

    def modelled(
        self, card: Card, tiles: int, steps: float, loads: float, shared: float, results: int, traffic: float
    ) -> float:
        """For a thread's `steps` that give results, all its `loads`, and its `shared` accesses in a step."""
        each, run = _element(self.formula, card), self.run
        per_step = shared * (self.sources + each.reducing / 2) + run * each.storing + 40
        work = cost.Work(
            tiles,
            self.threads,
            _OVERHEAD * (loads * each.loading + steps * per_step),
            self.shared_bytes,
            steps * shared * self.threads * self.sources * self.size,
            loads * self.threads * each.loaded + results * each.stored,
            traffic,
            cost.registers_for_blocks(self.blocks_per_multiprocessor, self.threads),
            waits=loads / (self.fetched * run),
        )
        return cost.seconds(work, card.limits) * (1 + _IDLE / max(cost.resident_blocks(work, card.limits), 1))

    def shared_across(self) -> int:
        taps = self.formula.frame.columns.taps
        return self.sums_across * (5 * self.run + taps % self.run + taps // self.run)

    def program(self, name: str, own: Config, tiling: Tiling, card: Card, values: Values) -> Program:
        stage, frame = self.formula.stage, self.formula.frame
        times, over = zip(*(box_gain(each, values.weights) for each in stage.sums), strict=True)  # type: ignore[arg-type]
        config = {
            **self.formula.config(self.threads, 1),
            "blocks_per_multiprocessor": self.blocks_per_multiprocessor,
            "run": self.run,
            "row_rest": frame.rows.taps % self.run,
            "column_rest": frame.columns.taps % self.run,
            "folds": False,
            "first_middles": len(stage.inputs) - self.sources,
            "sum_source": tuple(map(stage.source_of, stage.sums)),
            "sum_is_mean": tuple([int(each != 1) for each in over]),
            **own,
        }
        gains: NDArray[Any] = np.array([1 / box_unit(stage.sums[0].taps), *np.divide(times, over), *over])
        kernel = Kernel(name, config, (self.threads,), self.shared_bytes)
        return self.formula.program(kernel, tiling, card, struct(gains.astype(self.formula.dtype)))


class _Tiles(_Runs):
    """`cuda/box.cuh`."""

    def __init__(self, formula: Formula, run: int, threads: int, keeps: bool) -> None:
        frame = formula.frame
        super().__init__(formula, run, threads, 1 + (frame.rows.taps > 1 and not keeps))
        self.name = f"box.{threads}.{run}" + (".kept" if keeps else ".reread") * self.sums_down
        self.folds = (
            frame.rows.length == frame.rows.outputs == 1 and frame.rows.is_batch and frame.depth.is_batch
        )
        room = threads - (frame.columns.taps - 1) * frame.channels
        self.width = room // self.unit * self.unit if self.sums_across else threads
        # A power of two, so that a few kernels serve every height.
        self.ring_runs = 1 << max(frame.rows.taps // run - 2, 0).bit_length()
        self.kept_runs = keeps * -(-frame.rows.taps // run)
        across = run * (threads + 1) + threads if self.sums_across else 2
        down = (self.ring_runs + self.kept_runs * run) * (threads if self.sums_down else 1)
        self.shared_bytes = round_up(self.sources * (across + down) * self.size, 16)

    def is_possible(self, card: Card) -> bool:
        return self.width > 0 and self.kept_runs <= _MOST_KEPT_RUNS and super().is_possible(card)

    def bids(self, card: Card) -> Iterator[Bid]:
        bands = self._tiling(self.formula.frame.rows.sums).tiles
        seconds, rows = min((self._seconds(bands, rows, card), rows) for rows in self._heights())
        if self._tiling(rows).tiles <= cost.MOST_BLOCKS:
            own = {"ring_runs": self.ring_runs, "kept_runs": self.kept_runs, "folds": self.folds}
            summary = f"{self.formula.stage.box_summary}, tiles of {rows}x{self.width}"
            yield Bid(
                seconds,
                "direct",
                self.name,
                summary,
                partial(self.program, "box", own, self._tiling(rows), card),
            )

    def _tiling(self, rows: int) -> Tiling:
        return self.formula.frame.tiling(1, rows, self.width * (self.run if self.folds else 1))

    def _heights(self) -> set[int]:
        """Of a tile. A taller one spends less on its first window, but leaves fewer blocks."""
        rows = self.formula.frame.rows
        counts = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
        found = {round_up(-(-rows.sums // count), self.run) for count in counts}
        return {min(each, round_up(max(16 * rows.taps, 64), self.run)) for each in found}

    def _seconds(self, bands: int, rows: int, card: Card) -> float:
        formula, taps = self.formula, self.formula.frame.rows.taps
        count = -(-formula.frame.rows.sums // rows)
        shared = self.shared_across() + taps // self.run + 2 * self.run * bool(self.kept_runs)
        # The rows that leave a window, or start a tile, have often left the cache by then.
        again = (self.fetched - 1) * min(taps / 64, 1) + (taps - 1) / rows * (count > 1)
        traffic = formula.traffic + again * formula.size * _element(formula, card).loaded
        loads = rows * self.fetched + taps
        return self.modelled(card, bands * count, rows // self.run, loads, shared, rows * self.width, traffic)


class _Strips(_Runs):
    """`cuda/box_strips.cuh`, after `_Middles` if there are sums down the columns."""

    def __init__(self, formula: Formula, run: int, threads: int, middles: "_Middles | None") -> None:
        frame = formula.frame
        self.middles = middles
        super().__init__(middles.formula if middles else formula, run, threads, 1 + bool(middles))
        self._traffic = formula.traffic
        self.width = threads // self.unit * self.unit
        self.lag = round_up((frame.columns.taps - 1) * frame.channels, 2 * self.unit)
        self.ring_columns = _coarse(self.lag + threads)
        self.shared_bytes = round_up(self.sources * (run + (run + 2) * self.ring_columns) * self.size, 16)
        self.registers += 8

    def is_possible(self, card: Card) -> bool:
        frame = self.formula.frame
        has_middles = not self.middles or self.middles.is_possible(card)
        return frame.rows.sums >= self.run and self.width > 0 and has_middles and super().is_possible(card)

    def bids(self, card: Card) -> Iterator[Bid]:
        frame = self.formula.frame
        shares = {min(-(-frame.width // count), _LONGEST_STRIP) for count in (1, 2, 3, 4, 8, 16, 64, 256)}
        lengths = {round_up(share, 2 * self.unit) for share in shares}
        seconds, columns = min((self._seconds(each, card), each) for each in lengths)
        tiling = frame.tiling(1, self.run, columns)
        if tiling.tiles <= cost.MOST_BLOCKS:
            yield Bid(
                seconds + (self.middles.seconds(card) if self.middles else 0),
                "direct",
                f"box.strips.{self.threads}.{self.run}",
                f"{self.formula.stage.box_summary}, strips of {self.run}x{columns}",
                partial(self._bind, tiling, card),
                1 + self.sums_down,
            )

    def _seconds(self, columns: int, card: Card) -> float:
        formula, run = self.formula, self.run
        steps, tiles = -(-(columns + self.lag) // self.width), formula.frame.tiling(1, run, columns).tiles
        # The strip that a row leaves runs at about the same time as the one that it enters.
        traffic = self._traffic + self.sums_down * formula.size * _element(formula, card).loaded / 2
        loads = steps * (self.fetched * run + self.sums_down)
        seconds = self.modelled(card, tiles, steps, loads, self.shared_across() + run, run * columns, traffic)
        return seconds * (1 + _RING_COST * self.lag / self.threads)

    def _bind(self, tiling: Tiling, card: Card, values: Values) -> Program:
        second = self.program("box_strips", {"ring_columns": self.ring_columns}, tiling, card, values)
        if not (middles := self.middles):
            return second
        first = middles.program("box_middles", {"ring_runs": middles.ring_runs}, middles.tiling, card, values)
        names, each_bytes = middles.names, middles.each_bytes

        def run(arrays: Addresses, context: Context) -> None:
            address, _owner = context.scratch(len(names) * each_bytes)
            arrays = {**arrays, **{name: address + n * each_bytes for n, name in enumerate(names)}}
            first(arrays, context)
            second(arrays, context)

        return run


class _Middles(_Runs):
    """`cuda/box_middles.cuh`. Its formula has an array for each source's middles, after the other inputs."""

    def __init__(self, formula: Formula, run: int) -> None:
        stage, frame = formula.stage, formula.frame
        self.whole, runs = frame.rows.taps // run - 1, -(-frame.rows.sums // run)
        outer = [axis.outputs for axis in stage.axes[: frame.column_axis - 1]]
        row = round_up(frame.columns.length * frame.channels, cost.WARP)
        *steps, _, _ = packed_steps([*outer, runs, row])
        steps += row // run, frame.channels, *[1] * (frame.channels > 1)
        self.names = [f"middles{n}" for n in range(len(stage.sources))]
        arrays = [Array(name, formula.dtype, tuple(steps)) for name in self.names]
        extended = Formula(stage._replace(inputs=(*stage.inputs, *arrays)), frame.channels)
        super().__init__(extended, run, _MIDDLE_THREADS, 2)
        self.registers = _BASE_REGISTERS + 2 * run * registers_for(formula.sampled) + self.run_registers - run
        self.each_bytes = prod(outer) * runs * row * self.size
        total_bytes = self.sources * cost.WARP * self.size
        most = max(_MIDDLE_SHARED_BYTES // total_bytes - self.whole, 1)
        self.runs = -(-runs // -(-runs // most))
        self.ring_runs = _coarse(self.runs + self.whole)
        self.shared_bytes = self.ring_runs * total_bytes
        # Its tiles cover the samples' columns, and not the results'.
        axes = list(frame.problem.axes)
        axes[frame.column_axis] = frame.columns._replace(outputs=frame.columns.length)
        samples = frame._replace(problem=frame.problem._replace(axes=tuple(axes)))
        self.tiling = samples.tiling(1, self.runs * run, cost.WARP)

    def is_possible(self, card: Card) -> bool:
        fits = self.sources * self.each_bytes <= card.slab_bytes and fits_arguments(self.formula.stage)
        return fits and self.whole > 0 and self.formula.frame.depth.is_batch and super().is_possible(card)

    def seconds(self, card: Card) -> float:
        each, runs = _element(self.formula, card), -(-(self.runs + self.whole) * cost.WARP // self.threads)
        read = (self.runs + self.whole) * self.run * cost.WARP * each.loaded
        work = cost.Work(
            self.tiling.tiles,
            self.threads,
            _OVERHEAD * runs * (self.run * each.loading + 2 * self.whole * self.sources + 40),
            self.shared_bytes,
            memory_traffic=self.tiling.tiles * read + self.sources * self.each_bytes,
            registers=self.registers,
            waits=runs,
        )
        return cost.seconds(work, card.limits)


def _coarse(count: int) -> int:
    """Rounded up to 3 or 4 times a power of two, so that a few kernels serve every size."""
    return round_up(count, max(1 << (count - 1).bit_length() >> 2, cost.WARP))


def bids(stage: Stage, card: Card) -> Iterator[Bid]:
    for formula in formulas(stage) if stage.is_boxes else ():
        if formula.frame.depth.taps > 1:
            continue
        keeping = (False, True) if formula.frame.rows.taps > 1 else (False,)
        launches: list[_Tiles | _Strips] = [
            _Tiles(formula, *each) for each in product(_RUNS, _THREADS, keeping)
        ]
        for run in _RUNS if formula.frame.columns.taps >= _LEAST_STRIP_TAPS else ():
            middles = _Middles(formula, run) if formula.frame.rows.taps > 1 else None
            launches += [_Strips(formula, run, threads, middles) for threads in _STRIP_THREADS]
        yield from (bid for launch in launches if launch.is_possible(card) for bid in launch.bids(card))
