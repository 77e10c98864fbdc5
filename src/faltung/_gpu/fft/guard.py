"""The host's half of the guard: its arguments, its cost, and the direct kernel that takes what it marks.

`one_kernel.py` and `rounds.py` have the launches in between.
"""

from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.axis import round_up
from faltung._core.guard import LEAST_ENERGY_AT_AN_EDGE
from faltung._core.method import Program
from faltung._core.problem import Problem, Values
from faltung._gpu.arguments import Arguments, struct
from faltung._gpu.card import Card
from faltung._gpu.fft.census import NO_ROUNDS, Census
from faltung._gpu.fft.transform import Fixed, Transform
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.sequence import Sequence, Step
from faltung._gpu.source import Kernel

_NOTES_BYTES = 64
_THREADS = 256
_MOST_SUSPECTS = 256
# Instructions for each tap of an exact sum, and for each point of a transform and its inverse.
_PER_EXACT_TAP, _PER_POINT = 60, 160
# The direct kernel costs a tile as much as one level for every so many products to a point, or as this many
# exact taps for each thread of a block.
_PRODUCTS_PER_LEVEL, _MOST_LEVELS, _REPAIRED_TAPS_PER_THREAD = 128, 8, 128
# With fewer taps for each filtered axis, it costs less than one level and the rims that faint weights leave.
_TAPS_WORTH_A_LEVEL = 160
# With fewer transforms to a multiprocessor, a launch before them would slow plain data too much.
_LEAST_PROBED = 3
# A weight is faint at this share of the largest. A few such, as noise has, do no harm.
_FAINT, _FAINT_SHARE, _WEIGHTS_SEEN = 2.0**-8, 0.1, 1024


def suspects_bytes(transform: Transform) -> int:
    return _MOST_SUSPECTS * (20 if dtypes.is_complex(transform.problem.acc_dtype) else 12) + 16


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


def _has_faint_weights(problem: Problem, values: Values) -> bool:
    """Whether so many are faint that a lone sample leaves suspects. On the device, that is a guess."""
    (weights,) = values.weights
    if problem.fade_exception:
        return False
    if isinstance(weights, int):
        return True
    sizes = np.abs(weights[: problem.taps : problem.taps // _WEIGHTS_SEEN | 1])
    return bool(np.mean((sizes > 0) & (sizes < _FAINT * sizes.max())) > _FAINT_SHARE)


def _settings(transform: Transform, values: Values, card: Card) -> NDArray[Any]:
    """The first members of the kernels' `Guard`."""
    problem = transform.problem
    crops = _crops(problem, values)
    unbalanced = problem.mask_nan and bool(transform.digits)
    # A stride can skip a sample anywhere.
    always = unbalanced or any(axis.stride > 1 for axis in problem.axes)
    affordable = min((_PER_POINT << transform.block_bits) // (_PER_EXACT_TAP * problem.taps), _MOST_SUSPECTS)
    repairs = min(_REPAIRED_TAPS_PER_THREAD * transform.block_threads // problem.taps, _MOST_SUSPECTS)
    # A block takes a tile's levels in turn, where the direct kernel would put idle multiprocessors to work.
    busy = min(transform.tiling.tiles / card.limits.multiprocessors, 1)
    products = problem.taps * prod(transform.kept) / transform.points
    levels = min(2 + int(busy * products / _PRODUCTS_PER_LEVEL), _MOST_LEVELS)
    is_short = problem.taps < _TAPS_WORTH_A_LEVEL * sum(axis.taps > 1 for axis in problem.axes)
    levels_need_holes = is_short and transform.has_levels and _has_faint_weights(problem, values)
    fields = *crops, always, always or any(crops), *_heaviest_tap(problem, values)
    return np.array(
        [*fields, affordable, repairs, levels, levels_need_holes, lists_all(transform, card)], np.int32
    )


def seconds(transform: Transform, card: Card) -> float:
    """The expected cost on zero-mean data: a witness for each lone suspect, and the last small launches."""
    problem = transform.problem
    has_suspects = not (problem.exact_integer or dtypes.is_complex(problem.acc_dtype))
    slots = 0.8 * transform.thresholds["suspect"] * problem.sums * has_suspects * 15_000
    return 7e-6 + slots / (card.limits.multiprocessors * 128 * card.limits.clock * 0.5)


class Guard:
    """What a variant's kernels are given, and the sequence of their launches."""

    def __init__(
        self,
        transform: Transform,
        direct: LaunchConfig,
        values: Values,
        card: Card,
        kernels: list[Kernel],
        census: Census | None = None,
    ) -> None:
        self._direct, self._card = direct, card
        marks = [Kernel("fft_marks", {"threads": _THREADS}, (_THREADS,))] * transform.nan_hides_results
        self.compiled = card.compile(*kernels, direct.kernel, *marks)
        self._by_name = {each.kernel.name: each for each in self.compiled}
        arguments = Arguments(transform.problem, values, card)
        self._direct_tiling = direct.tiling.packed()
        self._taps = direct.taps(values, arguments)
        layout = _Layout.of(transform, direct.tiling.tiles)
        head = _settings(transform, values, card), np.array(layout[:2], np.int64), self._direct_tiling
        tails = [NO_ROUNDS]
        if census:
            tails = census.packed(
                layout.census, transform.has_census and _has_faint_weights(transform.problem, values)
            )
        geometry = arguments.problem, transform.tiling.packed(), transform.overlap
        self.rounds = [Fixed(*geometry, struct(*head, tail)) for tail in tails]
        self.fixed, self.marks_end, self.census_at = self.rounds[0], layout.skipped, layout.census
        self.sequence = Sequence(card, arguments)
        self.notes = self.sequence.scratch(census.offsets(layout.census)[-1] if census else layout.census)

    def wave(self, name: str) -> int:
        """The blocks of a kernel that the card holds at once."""
        return self._card.limits.multiprocessors * max(self._by_name[name].resident_blocks, 1)

    def launch(self, name: str, blocks: int, *given: Any) -> list[Step]:
        """Of a kernel whose last argument is the notes, if this problem has it."""
        kernel = self._by_name.get(name)
        return [self.sequence.launch(kernel, blocks, *given, self.notes)] if kernel else []

    def program(self) -> Program:
        """The sequence's steps so far, and then the direct kernel."""
        tiles = self._direct.tiling.tiles
        self.sequence.steps += self.launch("fft_marks", -(-tiles // _THREADS), tiles)
        self.sequence.steps.append(self.fallback())
        return self.sequence

    def fallback(self) -> Step:
        blocks, sequence = min(self._direct.tiling.tiles, self.wave("direct")), self.sequence
        given = sequence.x, sequence.out, self.fixed.problem, self._direct_tiling, self._taps, self.notes
        return sequence.launch(self._by_name["direct"], blocks, *given)
