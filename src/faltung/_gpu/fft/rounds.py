"""The guard's launches around transforms that go through memory.

                                                    +--> fft_products, where samples are few ----+
    fft_begin --> each batch:  passes --> fft_masks +--> fft_scatter, fft_settle, fft_sparse ----+--> direct
                                 ^                                                    |
                                 +------------ a round for quieter samples <----------+

The host never looks, so it queues every round. An idle one ends at once, and a graph skips it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from faltung._core import dtypes
from faltung._core.method import Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.fft import guard
from faltung._gpu.fft.census import Census
from faltung._gpu.fft.transform import Fixed, Transform
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.sequence import Address, Step, slot
from faltung._gpu.source import Kernel

# What a batch of plain data spends on clearing its notes, and on the condition that skips the rest.
BATCH_SECONDS = 1e-5

_THREADS = 256

# The launches that take so many transforms from x to out, or to their points in scratch.
Passes: TypeAlias = Callable[[Fixed, int], list[Step]]


def _kernels(transform: Transform, census: Census) -> list[Kernel]:
    def kernel(name: str, blocks: int, shared_bytes: int = 0, **more: int) -> Kernel:
        """With so many `blocks` to a multiprocessor, it keeps to its registers."""
        config = {**transform.config(_THREADS), "blocks_per_multiprocessor": blocks, **more}
        return Kernel(name, config, (_THREADS,), shared_bytes)

    found, problem = [Kernel("fft_begin", {"threads": _THREADS}, (_THREADS,))], transform.problem
    if transform.has_census:
        weight = dtypes.ITEMSIZE[dtypes.real_of(problem.acc_dtype)] << dtypes.is_complex(problem.weight_dtype)
        meetings = _THREADS * (dtypes.ITEMSIZE[problem.acc_dtype] + 2 * weight)
        is_light = transform.frame.rows.taps == 1 and problem.acc_dtype == "float32"
        sparse = kernel("fft_sparse", 2 + is_light, meetings)
        products = kernel("fft_products", 2, stack_words=census.stack_words)
        found += kernel("fft_masks", 4), products, kernel("fft_settle", 3), sparse
    if transform.has_scatter:
        found.append(kernel("fft_scatter", 6))
    return found


class Rounds:
    def __init__(
        self, transform: Transform, direct: LaunchConfig, values: Values, card: Card, beside: list[Kernel]
    ) -> None:
        self._transform, self.census = transform, Census(transform)
        kernels = [*beside, *_kernels(transform, self.census)]
        self.guard = guarded = guard.Guard(transform, direct, values, card, kernels, self.census)
        self.compiled, self.sequence = guarded.compiled[: len(beside)], guarded.sequence
        self.first = slot()  # the number of the batch's first transform
        self._tallies, _, self._cleared, *_ = self.census.offsets(guarded.census_at)

        (weights,), sequence = values.weights, self.sequence
        any_negative = 0  # so far, for weights on the device
        if transform.problem.fade_exception and not isinstance(weights, int):
            any_negative = int(np.any(weights.real < 0))
        blocks = min(-(-self._cleared // (16 * _THREADS)), card.limits.multiprocessors)
        given = sequence.x, sequence.out, sequence.arguments.weights, any_negative, self._cleared
        sequence.steps += guarded.launch("fft_begin", blocks, *given)

    def program(self, points: Address, passes: Passes) -> Program:
        sequence, batches = self.sequence, self.census.batches
        steps, start = sequence.steps, len(sequence.steps)
        rounds = {count: self._rounds_from(0, passes, points, count) for count in set(batches.values())}
        clear = sequence.clear(self.guard.notes + self._tallies, self._cleared - self._tallies)
        for first, count in batches.items():
            steps += *[clear] * (first > 0), sequence.assign(self.first, first), *rounds[count]
        # Each batch's part of the graph takes about as long to make as the call took to plan.
        sequence.replay_only(slice(start, len(steps)), after_calls=1 + len(batches))
        return self.guard.program()

    def _rounds_from(self, number: int, passes: Passes, points: Address, count: int) -> list[Step]:
        steps, only_if = passes(self.guard.rounds[number], count), self.sequence.only_if
        if not self._transform.has_census:
            return steps
        needs, any_passed_on = self.census.agenda(self._tallies, number)
        rest = self._settling(number, points, count)
        if number + 1 < self._transform.rounds:
            later = self._rounds_from(number + 1, passes, points, count)
            rest.append(only_if(self.guard.notes + any_passed_on, later))
        if number == 0:  # in a later round, a condition would cost more than it saves
            rest = [only_if(self.guard.notes + needs, rest)]
        return steps + rest

    def _settling(self, number: int, points: Address, count: int) -> list[Step]:
        first, fixed, warps = self.first, self.guard.rounds[number], self.census.warps

        def launch(name: str, *given: Any, lanes: int = 1) -> list[Step]:
            blocks = min(-(-warps[name] * lanes * cost.WARP // _THREADS), self.guard.wave(name))
            return self.guard.launch(name, blocks, *given)

        scatters = number == 0 and self._transform.has_scatter
        steps = [
            *launch("fft_masks", *fixed, first, count),
            *(launch("fft_products", *fixed, first, count) if number == 0 else []),
            *(launch("fft_scatter", fixed.guard, count) if scatters else []),
            *launch("fft_settle", *fixed, points, first, count, 0),
        ]
        if self.census.patch_rows == 1:  # the hard words
            steps += launch("fft_settle", *fixed, points, first, count, 1, lanes=cost.WARP)
        return steps + launch("fft_sparse", *fixed, points, first)
