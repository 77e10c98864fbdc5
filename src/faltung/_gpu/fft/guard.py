"""The host's half of the guard: its arguments and its cost, and the launches before and after the transforms.

fft_probe, fft_survey -> rounds of (transforms, fft_masks, fft_settle, fft_sparse) -> fft_levels, fft_marks
-> direct
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.guard import LEAST_ENERGY_AT_AN_EDGE, gpu_groups
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.fft.census import NO_ROUNDS, Census
from faltung._gpu.fft.transform import Transform
from faltung._gpu.launch import LaunchConfig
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
        if not isinstance(weights, int) and min(axis.left, axis.right) < axis.extent - 1 and not all(few):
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
        beside: Sequence[Kernel],
        census: Census | None = None,
    ) -> None:
        """The variant's kernels are compiled `beside` the guard's own."""
        problem, tiles, transforms = transform.problem, direct.tiling.tiles, transform.tiling.tiles
        every = card.compile(*beside, *_kernels(transform, direct, card))
        self.compiled, compiled = every[: len(beside)], {each.kernel.name: each for each in every}
        self.arguments = arguments = Arguments(problem, values, card)
        packed, weights, direct_tiling = arguments.problem, arguments.weights(), direct.tiling.packed()
        layout = _Layout.of(transform, tiles)
        head = _settings(transform, values, card), np.array(layout[:2], np.int64), direct_tiling
        tails = [census.packed(layout.census, n) for n in range(transform.rounds)] if census else [NO_ROUNDS]
        # What every guarded kernel takes after x and out, in each round.
        geometry = packed, transform.tiling.packed(), transform.overlap
        self.rounds = [(*geometry, struct(*head, tail), weights) for tail in tails]
        self.fixed = self.rounds[0]
        offsets = census.offsets(layout.census) if census else [layout.skipped] * 3 + [layout.census]
        self._batch_start, self._clear_end, self.notes_bytes = offsets[0], offsets[2], offsets[-1]
        self._clear = None if lists_all(transform, card) else card.driver.clear

        def wave(name: str) -> int:
            return card.limits.multiprocessors * max(compiled[name].resident_blocks, 1)

        def launch(name: str, blocks: int, *given: Any) -> Any:
            return compiled[name].prepared(blocks, *given) if name in compiled else None

        blocks = -(-transforms * cost.WARP // _THREADS)
        self._probe = launch("fft_probe", blocks, ..., *self.fixed[:-1], ...)
        self._survey = launch("fft_survey", 1, ..., packed, weights, ...)
        self.levels_blocks = min(transforms, wave("fft_levels")) if transform.has_levels else 0
        self._levels = launch("fft_levels", self.levels_blocks, ..., ..., *self.fixed, ..., ..., ...)
        self._settling = []
        if census and transform.has_census:
            size = {
                name: min(-(-warps * cost.WARP // _THREADS), wave(name))
                for name, warps in census.warps.items()
            }
            self._settling = [
                (
                    launch("fft_masks", size["fft_masks"], ..., *fixed, ..., ..., ...),
                    launch("fft_settle", size["fft_settle"], ..., ..., *fixed[:-1], ..., ..., ..., ...),
                    launch("fft_sparse", size["fft_sparse"], ..., ..., *fixed, ..., ..., ...),
                )
                for fixed in self.rounds
            ]
        self._confirm = launch("fft_marks", -(-tiles // _THREADS), ..., tiles)
        # As few whole waves of blocks as leave each at most a warp's worth of marks to look at.
        blocks = min(tiles, -(-tiles // (cost.WARP * wave("direct"))) * wave("direct"))
        self.redo = launch(
            "direct", blocks, ..., ..., packed, direct_tiling, direct.taps(values, arguments), ...
        )

    def begin(self, stream: int, x: int, notes: int, first_transform: int = 0) -> None:
        """Before each batch of transforms."""
        if self._probe:
            self._probe(stream, x, notes)
        elif self._clear:
            start = self._batch_start if first_transform else 0
            self._clear(notes + start, self._clear_end - start, stream)
        if self._survey and first_transform == 0:
            self._survey(stream, x, notes)

    def end_round(
        self, number: int, stream: int, x: int, out: int, scratch: int, first: int, count: int, notes: int
    ) -> None:
        if self._settling:
            masks, settle, sparse = self._settling[number]
            masks(stream, x, first, count, notes)
            settle(stream, x, out, scratch, first, count, notes)
            sparse(stream, x, out, scratch, first, notes)

    def finish(self, stream: int, x: int, out: int, spectra: int, energies: int, notes: int) -> None:
        if self._levels:
            self._levels(stream, x, out, spectra, energies, notes)
        if self._confirm:
            self._confirm(stream, notes)
        self.redo(stream, x, out, notes + _NOTES_BYTES)
