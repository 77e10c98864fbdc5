"""The host's half of the guard: its arguments and its cost, and the launches before and after the transforms.

fft_probe, fft_survey -> rounds of (transforms, fft_masks, fft_settle, fft_sparse) -> fft_levels, fft_marks
-> direct
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.guard import LEAST_ENERGY_AT_AN_EDGE, gpu_groups
from faltung._core.method import Program
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.fft.census import NO_ROUNDS, Census
from faltung._gpu.fft.spectra import Spectra
from faltung._gpu.fft.transform import Fixed, Transform
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.sequence import Address, Scratch, Sequence, Step, slot
from faltung._gpu.source import Kernel
from faltung._gpu.tile import round_up

_NOTES_BYTES = 32
_THREADS = 256
_SURVEY_THREADS = 1024
_LEVELS_THREADS = 512  # on a multiprocessor; with more, it spills
_MOST_RUNS = _MOST_SUSPECTS = 256
# Instructions for each tap of an exact sum, and for each point of a transform and its inverse.
_PER_EXACT_TAP, _PER_POINT = 60, 160
# The direct kernel costs a tile as much as one level for every so many taps, or as this many exact taps
# for each thread of a block.
_TAPS_PER_LEVEL, _MOST_LEVELS, _REPAIRED_TAPS_PER_THREAD = 100, 8, 512
# With these, the later kernels of a census keep to their registers.
_CENSUS_BLOCKS = {"fft_masks": 4, "fft_settle": 4, "fft_sparse": 2}
# With fewer transforms to a multiprocessor, a launch before them would slow plain data too much.
_LEAST_PROBED = 3


def suspects_bytes(transform: Transform) -> int:
    return _MOST_SUSPECTS * (20 if dtypes.is_complex(transform.problem.acc_dtype) else 12) + 16


def _kernels(transform: Transform, direct: LaunchConfig, card: Card) -> list[Kernel]:
    problem, found = transform.problem, [direct.kernel]
    if problem.fade_exception and not problem.exact_integer:
        groups = gpu_groups(dtypes.real_of(problem.acc_dtype))
        config = {**problem_config(problem), **groups, "threads": _SURVEY_THREADS}
        found.append(
            Kernel("fft_survey", config, (_SURVEY_THREADS,), 4 * 2048 // int(groups["exponents_per_bin"]))
        )
    if transform.has_levels:
        config = {**transform.block_config, "has_levels": False, "stages_points": True}
        config["blocks_per_multiprocessor"] = min(
            transform.blocks_per_multiprocessor, max(_LEVELS_THREADS // transform.block_threads, 1)
        )
        found.append(Kernel("fft_levels", config, (transform.block_threads,), _levels_bytes(transform)))
    if transform.has_probe and not lists_all(transform, card):
        found.append(Kernel("fft_probe", transform.config(_THREADS), (_THREADS,)))
    if transform.has_census:
        for name, blocks in _CENSUS_BLOCKS.items():
            blocks += name == "fft_sparse" and transform.frame.rows.taps == 1  # a line's patch has one row
            found.append(
                Kernel(name, {**transform.config(_THREADS), "blocks_per_multiprocessor": blocks}, (_THREADS,))
            )
    if transform.nan_hides_results:
        found.append(Kernel("fft_marks", {"threads": _THREADS}, (_THREADS,)))
    return found


def _levels_bytes(transform: Transform) -> int:
    listed, warps = 1 << transform.block_bits - 7, transform.block_threads // cost.WARP
    outliers = (2 * listed + warps) * transform.point_bytes + 8 * listed + 16
    support, tables = 4 * _MOST_RUNS + 16, 17 << transform.block_bits - 5
    return transform.exchange_bytes + suspects_bytes(transform) + outliers + support + tables + 16


def lists_all(transform: Transform, card: Card) -> bool:
    """Whether `fft_tile` clears the notes itself."""
    return transform.has_levels and transform.tiling.tiles < _LEAST_PROBED * card.limits.multiprocessors


class _Layout(NamedTuple):
    """Where the parts of the kernels' `Notes` start, in bytes."""

    skipped: int
    rejected: int
    census: int

    @staticmethod
    def of(transform: Transform, tiles: int) -> "_Layout":
        sizes = (
            _NOTES_BYTES + tiles * (1 + transform.nan_hides_results),
            transform.tiling.tiles * transform.has_probe,
            4 * transform.tiling.tiles * transform.has_levels,
        )
        return _Layout(*accumulate(round_up(size, 16) for size in sizes))


def _crops(problem: Problem, values: Values) -> list[bool]:
    """For both ends of the last three axes: whether a sample there has few of its results, or faint ones.

    It may then add more to the noise than to the results that the L2 error is measured against.
    """
    (weights,), crops = values.weights, []
    for axis in problem.axes[-3:]:
        few = [2 * margin < axis.extent - 2 for margin in (axis.left, axis.right)]
        is_cut = axis.taps > 1 and min(axis.left, axis.right) < axis.extent - 1
        if is_cut and not isinstance(weights, int) and not all(few):
            kernels = weights[: problem.kernels_spanned * problem.taps]
            sizes = np.abs(kernels).reshape(problem.kernels_spanned, -1, axis.taps, axis.tap_step)
            energies = np.einsum("kitj,kitj->kt", sizes, sizes, dtype=float)
            for end, (margin, inward) in enumerate(((axis.left, energies), (axis.right, energies[:, ::-1]))):
                reached = inward[:, : margin // axis.dilation + 1].sum(1)
                few[end] |= bool((reached < LEAST_ENERGY_AT_AN_EDGE * inward.sum(1)).any())
        crops += few
    return crops


def _heaviest_tap(problem: Problem, values: Values) -> list[int]:
    """The likeliest witness, along the last three axes. On the device, the middle tap is a guess."""
    (weights,), axes = values.weights, problem.axes[-3:]
    if isinstance(weights, int):
        return [axis.taps // 2 for axis in axes]
    offset = int(np.abs(weights[: problem.taps]).argmax())
    return [offset // axis.tap_step % axis.taps if axis.taps > 1 else 0 for axis in axes]


def _settings(transform: Transform, values: Values, card: Card) -> NDArray[Any]:
    """The first members of the kernels' `Guard`."""
    problem = transform.problem
    crops = _crops(problem, values)
    unbalanced = problem.mask_nan and bool(transform.digits)
    # A stride can skip a sample anywhere.
    always = unbalanced or any(axis.stride > 1 for axis in problem.axes)
    affordable = min((_PER_POINT << transform.block_bits) // (_PER_EXACT_TAP * problem.taps), _MOST_SUSPECTS)
    repairs = min(_REPAIRED_TAPS_PER_THREAD * transform.block_threads // problem.taps, _MOST_SUSPECTS)
    levels = min(2 + problem.taps // _TAPS_PER_LEVEL, _MOST_LEVELS)
    fields = *crops, always, always or any(crops), *_heaviest_tap(problem, values)
    return np.array([*fields, affordable, repairs, levels, lists_all(transform, card)], np.int32)


def seconds(transform: Transform, card: Card) -> float:
    """The expected cost on zero-mean data: a witness for each lone suspect, and the last small launches."""
    problem = transform.problem
    has_suspects = not (problem.exact_integer or dtypes.is_complex(problem.acc_dtype))
    slots = 0.8 * transform.thresholds["suspect"] * problem.sums * has_suspects * 15_000
    return 7e-6 + slots / (card.limits.multiprocessors * 128 * card.limits.clock * 0.5)


def idle_seconds(transform: Transform, passes: int) -> float:
    """What each batch of plain data spends on launches that find nothing to do."""
    launches = 1 + len(_CENSUS_BLOCKS) * transform.has_census * transform.rounds
    return 2.5e-6 * launches + 5e-6 * passes * (transform.rounds - 1)


class Guard:
    """What a variant's kernels are given, and the launches around them."""

    def __init__(
        self,
        transform: Transform,
        direct: LaunchConfig,
        values: Values,
        card: Card,
        beside: list[Kernel],
        census: Census | None = None,
    ) -> None:
        """The variant's kernels are compiled `beside` the guard's own."""
        self._transform, self._direct, self._census, self._card = transform, direct, census, card
        every = card.compile(*beside, *_kernels(transform, direct, card))
        self.compiled, self._kernels = every[: len(beside)], {each.kernel.name: each for each in every}
        arguments = Arguments(transform.problem, values, card)
        weights, self._direct_tiling = arguments.weights, direct.tiling.packed()
        self._taps = direct.taps(values, arguments)
        layout = _Layout.of(transform, direct.tiling.tiles)
        head = _settings(transform, values, card), np.array(layout[:2], np.int64), self._direct_tiling
        tails = [census.packed(layout.census, n) for n in range(transform.rounds)] if census else [NO_ROUNDS]
        geometry = arguments.problem, transform.tiling.packed(), transform.overlap
        self._rounds = [Fixed(*geometry, struct(*head, tail), weights) for tail in tails]
        self.fixed = self._rounds[0]
        self._offsets = census.offsets(layout.census) if census else [layout.skipped] * 3 + [layout.census]

        self.sequence = sequence = Sequence(card, arguments)
        self.notes = sequence.scratch(self._offsets[-1])
        self.first = slot()  # the number of the batch's first transform
        self.levels_blocks = (
            min(transform.tiling.tiles, self._wave("fft_levels")) if transform.has_levels else 0
        )

    def program(
        self, spectra: Spectra, points: Address, one_round: Callable[[Fixed, int], list[Step]]
    ) -> Program:
        """`one_round` gives the launches that take so many transforms from x to out, or to `points`."""
        steps = self.sequence.steps
        batches = self._census.batches if self._census else {0: self._transform.tiling.tiles}
        rounds = {
            count: [
                step
                for fixed in self._rounds
                for step in (*one_round(fixed, count), *self._settling(fixed, points, count))
            ]
            for count in set(batches.values())
        }
        for first, count in batches.items():
            steps += *self._beginning(first), *rounds[count]
        x, out, tiles = self.sequence.x, self.sequence.out, self._direct.tiling.tiles
        steps += self._launch("fft_levels", self.levels_blocks, x, out, *self.fixed, *spectra)
        steps += self._launch("fft_marks", -(-tiles // _THREADS), tiles)
        steps.append(self.fallback(self.notes + _NOTES_BYTES))
        return self.sequence

    def fallback(self, marks: Scratch) -> Step:
        # As few whole waves of blocks as leave each at most a warp's worth of marks to look at.
        tiles, wave, sequence = self._direct.tiling.tiles, self._wave("direct"), self.sequence
        blocks = min(tiles, -(-tiles // (cost.WARP * wave)) * wave)
        given = sequence.x, sequence.out, self.fixed.problem, self._direct_tiling, self._taps, marks
        return sequence.launch(self._kernels["direct"], blocks, *given)

    def _wave(self, name: str) -> int:
        return self._card.limits.multiprocessors * max(self._kernels[name].resident_blocks, 1)

    def _launch(self, name: str, blocks: int, *given: Any) -> list[Step]:
        """Of a kernel whose last argument is the notes, if this problem has it."""
        kernel = self._kernels.get(name)
        return [self.sequence.launch(kernel, blocks, *given, self.notes)] if kernel else []

    def _beginning(self, first: int) -> list[Step]:
        """What comes before a batch. The notes on the whole call are cleared once."""
        x, blocks = self.sequence.x, -(-self._transform.tiling.tiles * cost.WARP // _THREADS)
        steps = self._launch("fft_probe", blocks, x, *self.fixed[:-1])
        if not steps and not lists_all(self._transform, self._card):
            start = self._offsets[0] if first else 0
            steps.append(self.sequence.clear(self.notes + start, self._offsets[2] - start))
        if first == 0:
            steps += self._launch("fft_survey", 1, x, self.fixed.problem, self.fixed.weights)
        if self._census:
            steps.append(self.sequence.assign(self.first, first))
        return steps

    def _settling(self, fixed: Fixed, points: Address, count: int) -> list[Step]:
        if not (self._census and self._transform.has_census):
            return []
        x, out, first = self.sequence.x, self.sequence.out, self.first
        given: dict[str, tuple[Any, ...]] = {
            "fft_masks": (x, *fixed, first, count),
            "fft_settle": (x, out, *fixed[:-1], points, first, count),
            "fft_sparse": (x, out, *fixed, points, first),
        }
        steps = []
        for name, warps in self._census.warps.items():
            steps += self._launch(
                name, min(-(-warps * cost.WARP // _THREADS), self._wave(name)), *given[name]
            )
        return steps
