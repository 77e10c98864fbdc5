"""Box sums of any width, and the formula around them: see `cuda/box.cuh`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Bid, Program
from faltung._core.problem import Values
from faltung._core.stage import Stage, box_gain, box_unit
from faltung._gpu import cost
from faltung._gpu.arguments import Tiling, struct
from faltung._gpu.card import Card
from faltung._gpu.formula import Formula, formulas, slots, words
from faltung._gpu.source import Kernel
from faltung._gpu.tile import round_up

_RUNS = 16, 8, 4
_THREADS = 64, 128, 256, 512, 1024
# The whole runs in a window are one chain of additions, along each of the two axes.
_MOST_WHOLE_RUNS = 64
# Registers: beside a thread's runs of samples, and the most for one run of each source.
_BASE_REGISTERS, _MOST_RUN_REGISTERS = 32, 32
# On an H200: instructions for each one counted here, and the share of a lone block's time at barriers.
_OVERHEAD, _IDLE = 1.35, 0.2


class _Launch:
    def __init__(self, formula: Formula, run: int, threads: int) -> None:
        stage, frame = formula.stage, formula.frame
        self.formula, self.run, self.threads = formula, run, threads
        self.sources, self.size = len(stage.sources), ITEMSIZE[stage.acc_dtype]
        self.folds = (
            frame.rows.length == frame.rows.outputs == 1 and frame.rows.is_batch and frame.depth.is_batch
        )
        self.sums_down, self.sums_across = frame.rows.taps > 1, frame.columns.taps > 1
        unit = run * frame.channels
        room = threads - (frame.columns.taps - 1) * frame.channels
        self.width = room // unit * unit if self.sums_across else threads
        # A power of two, so that a few kernels serve every height.
        self.ring_runs = 1 << max(frame.rows.taps // run - 2, 0).bit_length()
        across = run * (threads + 1) + threads if self.sums_across else 2
        down = self.ring_runs * (threads if self.sums_down else 1)
        self.shared_bytes = round_up(self.sources * (across + down) * self.size, 16)
        self.run_registers = run * self.sources * self.size // 4
        in_flight = run * ((1 + self.sums_down) * words(formula.sampled) + words(formula.operands))
        self.registers = _BASE_REGISTERS + self.run_registers + in_flight
        self.registers += self.sums_down * (self.run_registers + 8)

    def is_possible(self, card: Card) -> bool:
        frame = self.formula.frame
        windows = [axis.taps for axis in (frame.rows, frame.columns) if axis.taps > 1]
        fits = self.shared_bytes <= card.limits.shared_per_block and self.run_registers <= _MOST_RUN_REGISTERS
        fits &= self.registers * self.threads <= cost.REGISTERS
        return (
            fits
            and self.width > 0
            and min(windows) >= self.run
            and sum(windows) <= self.run * _MOST_WHOLE_RUNS
        )

    def tiling(self, rows: int) -> Tiling:
        return self.formula.frame.tiling(1, rows, self.width * (self.run if self.folds else 1))

    def heights(self) -> set[int]:
        """Of a tile. A taller one spends less on its first window, but leaves fewer blocks."""
        rows = self.formula.frame.rows
        counts = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
        found = {round_up(-(-rows.sums // count), self.run) for count in counts}
        return {min(each, round_up(max(8 * rows.taps, 64), self.run)) for each in found}

    def seconds(self, rows: int, card: Card) -> float:
        formula, run = self.formula, self.run
        stage, frame = formula.stage, formula.frame
        steps, adding = rows // run, self.sources * cost.slowdown(stage.acc_dtype, card.limits)
        loads = steps * run * (1 + self.sums_down) + frame.rows.taps
        per_load = 3 * len(formula.sampled) + slots((each for each, _ in stage.sources), card) + 2 * adding
        shared = self.sums_across * (5 * run + frame.columns.taps % run + frame.columns.taps // run)
        shared += frame.rows.taps // run
        per_result = (
            slots(stage.results, card) + 4 * len(stage.outputs) + 3 * len(formula.operands) + 10 * adding
        )
        per_step = shared * (self.sources + adding / 2) + run * (per_result + 3 * adding) + 40
        # The rows that leave a window have often left the cache by then.
        again = stage.size * formula.moved(formula.sampled) * min(frame.rows.taps / 64, 1) * self.sums_down
        work = cost.Work(
            self.tiling(rows).tiles,
            self.threads,
            _OVERHEAD * (loads * per_load + steps * per_step),
            self.shared_bytes,
            steps * shared * self.threads * self.sources * self.size,
            loads * self.threads * formula.moved(formula.sampled)
            + rows * self.width * formula.moved([*formula.operands, *stage.outputs]),
            stage.traffic + again,
            min(self.registers, cost.REGISTERS // self.threads),
            waits=steps + frame.rows.taps / (2 * run),
        )
        return cost.seconds(work, card.limits) * (1 + _IDLE / max(cost.resident_blocks(work, card.limits), 1))

    def bind(self, rows: int, card: Card, values: Values) -> Program:
        stage, frame = self.formula.stage, self.formula.frame
        times, over = zip(*(box_gain(own, values.weights) for own in stage.sums), strict=True)  # type: ignore[arg-type]
        config = {
            **self.formula.config(self.threads, 1),
            "blocks_per_multiprocessor": min(max(cost.REGISTERS // (self.registers * self.threads), 1), 16),
            "run": self.run,
            "row_rest": frame.rows.taps % self.run,
            "column_rest": frame.columns.taps % self.run,
            "ring_runs": self.ring_runs,
            "folds": self.folds,
            "sum_source": tuple([stage.sources.index((own.source, own.cval)) for own in stage.sums]),
            "sum_is_mean": tuple([int(each != 1) for each in over]),
        }
        factors = np.divide(times, over)
        gains = struct(np.array([1 / box_unit(stage.sums[0].taps), *factors, *over], stage.acc_dtype))
        kernel = Kernel("box", config, (self.threads,), self.shared_bytes)
        return self.formula.program(kernel, self.tiling(rows), card, gains)


def bids(stage: Stage, card: Card) -> Iterator[Bid]:
    for formula in formulas(stage) if stage.is_boxes else ():
        if formula.frame.depth.taps > 1:
            continue
        for launch in (_Launch(formula, run, threads) for run in _RUNS for threads in _THREADS):
            if launch.is_possible(card):
                seconds, rows = min((launch.seconds(rows, card), rows) for rows in launch.heights())
                summary = f"box sums, tiles of {rows}x{launch.width}"
                name = f"box.{launch.threads}.{launch.run}"
                if launch.tiling(rows).tiles <= cost.MOST_BLOCKS:
                    yield Bid(seconds, "direct", name, summary, partial(launch.bind, rows, card))
