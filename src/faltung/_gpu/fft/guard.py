"""The host's half of the guard: its arguments and its cost, and the launches before and after the transforms.

fft_probe, fft_survey -> rounds of the transforms and fft_sparse -> fft_levels or fft_marks -> direct
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.guard import LEAST_ENERGY_AT_AN_EDGE, gpu_groups
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, divisor, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.fft.transform import PARTICULARS_BYTES, Transform
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.source import Kernel
from faltung._gpu.tile import round_up

_NOTES_BYTES = 32
_THREADS = 256
_SURVEY_THREADS = 1024
_MOST_RUNS = _MOST_SUSPECTS = 256
# Instructions for each tap of an exact sum, and for each point of a transform and its inverse.
_PER_EXACT_TAP, _PER_POINT = 60, 160
# `fft_sparse` may add a product for every so many taps, before the direct kernel would be cheaper. One
# warp adds them in turn, so their number has a limit too.
_TAPS_PER_PRODUCT, _MOST_PRODUCTS = 8, 4096
# A transform costs each of its points more than this many such products.
_PRODUCTS_PER_POINT = 4
# Silence has a few faint samples at its edges, which are not worth a second round.
_POINTS_PER_FAINT = 512
# With fewer transforms to a multiprocessor, `fft_probe` would slow plain data too much.
_LEAST_PROBED = 3


def suspects_bytes(transform: Transform) -> int:
    return _MOST_SUSPECTS * (20 if dtypes.is_complex(transform.problem.acc_dtype) else 12) + 16


def kernels(transform: Transform, direct: LaunchConfig, card: Card) -> list[Kernel]:
    """Those that `Guard` launches."""
    problem, found = transform.problem, [direct.kernel]
    if problem.fade_exception and not problem.exact_integer:
        groups = gpu_groups(dtypes.real_of(problem.acc_dtype))
        config = {**problem_config(problem), **groups, "threads": _SURVEY_THREADS}
        found.append(
            Kernel("fft_survey", config, (_SURVEY_THREADS,), 4 * 2048 // int(groups["exponents_per_bin"]))
        )
    if transform.has_levels:
        config = {**transform.block_config(), "has_levels": False, "stages_points": True}
        config["blocks_per_multiprocessor"] = min(transform.blocks_per_multiprocessor, 2)  # or it spills
        found.append(Kernel("fft_levels", config, (transform.block_threads,), _levels_bytes(transform)))
    if transform.has_probe and transform.tiling.tiles >= _LEAST_PROBED * card.limits.multiprocessors:
        found.append(Kernel("fft_probe", transform.config(transform.thread_bits, _THREADS), (_THREADS,)))
    if transform.has_census:
        bits = _patch_bits(transform)
        config = {**transform.config(bits, _THREADS), "blocks_per_multiprocessor": 2}
        config["slot_bit"] = transform.side_bits[2] if bits else 5
        found.append(Kernel("fft_sparse", config, (_THREADS,)))
    if transform.nan_hides_results:
        found.append(Kernel("fft_marks", {"threads": _THREADS}, (_THREADS,)))
    return found


def _levels_bytes(transform: Transform) -> int:
    listed, warps = 1 << transform.block_bits - 7, transform.block_threads // cost.WARP
    outliers = (2 * listed + warps) * transform.point_bytes + 8 * listed + 16
    support, tables = 4 * _MOST_RUNS + 16, 17 << transform.block_bits - 5
    return transform.exchange_bytes + suspects_bytes(transform) + outliers + support + tables + 16


class _Layout(NamedTuple):
    """Where the parts of the kernels' `Notes` start, in bytes. The host clears all before `particulars`."""

    skipped: int
    rejected: int
    tallies: int
    flags: int
    particulars: int
    end: int

    @staticmethod
    def of(transform: Transform, tiles: int) -> "_Layout":
        transforms = 0 if transform.in_one_kernel else transform.batch_size * transform.rounds
        # A patch's last rows may look past the end of their transform.
        beyond = 16 + (
            1 << _patch_bits(transform) + transform.side_bits[2] >> 5 if _patch_bits(transform) else 0
        )
        words = (transforms * transform.words + beyond) * transform.has_census
        sizes = (
            _NOTES_BYTES + tiles * (1 + transform.nan_hides_results),
            transform.tiling.tiles * transform.has_probe,
            4 * transform.tiling.tiles * transform.has_levels,
            24 * transforms,
            words,
            PARTICULARS_BYTES * words,
        )
        return _Layout(*accumulate(round_up(size, 16) for size in sizes))


def _most_products(problem: Problem) -> int:
    """That `fft_sparse` adds for a word of results. A lone sample counts as several."""
    return min(max(int(problem.taps / _TAPS_PER_PRODUCT), 4 * cost.WARP), _MOST_PRODUCTS)


def _patch_bits(transform: Transform) -> int:
    """Of the rows of results that share a search for samples in `fft_sparse`."""
    _, rows, columns = transform.side_bits
    return min(rows, 3) if transform.frame.rows.taps > 1 and columns >= 5 else 0


def _crops(problem: Problem, values: Values) -> list[bool]:
    """For both ends of the last three axes: whether a sample there has few of its results, or faint ones.

    It may then add more to the noise than to the results that the L2 error is measured against.
    """
    (weights,), crops = values.weights, []
    for axis in problem.axes[-3:]:
        few = [2 * margin < axis.extent - 2 for margin in (axis.left, axis.right)]
        if not isinstance(weights, int) and axis.taps > 1 and not all(few):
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


def _packed(transform: Transform, direct: LaunchConfig, values: Values) -> list[NDArray[Any]]:
    """The kernels' `Guard`, for each round."""
    problem = transform.problem
    crops = _crops(problem, values)
    unbalanced = problem.mask_nan and transform.bits > transform.block_bits
    # A stride can skip a sample anywhere.
    always = unbalanced or any(axis.stride > 1 for axis in problem.axes)
    affordable = (_PER_POINT << transform.block_bits) // (_PER_EXACT_TAP * problem.taps)
    flags = [*crops, always, always or any(crops)]
    head = np.array([*flags, min(affordable, _MOST_SUSPECTS), *_heaviest_tap(problem, values)], np.int32)
    offsets = np.array(_Layout.of(transform, direct.tiling.tiles)[:-1], np.int64)
    samples = 32 * transform.words * (1 if dtypes.is_complex(problem.acc_dtype) else 2)
    products = _most_products(problem)
    zeros = samples - min(_PRODUCTS_PER_POINT * samples // problem.taps, products // 8)
    census = *divisor(transform.words), zeros, products, 32 * transform.words // _POINTS_PER_FAINT
    rounds = transform.rounds
    return [
        struct(
            head,
            direct.tiling.packed(),
            offsets,
            np.array([*census, each, rounds, transform.batch_size], np.uint32),
        )
        for each in range(rounds)
    ]


def seconds(transform: Transform, card: Card) -> float:
    """The expected cost on zero-mean data: a witness for each lone suspect, and the small launches."""
    problem = transform.problem
    has_suspects = not (problem.exact_integer or dtypes.is_complex(problem.acc_dtype))
    slots = 0.8 * transform.thresholds["suspect"] * problem.sums * has_suspects * 15_000
    idle = 2e-5 * (transform.rounds - 1) * transform.tiling.tiles / transform.batch_size
    return 7e-6 + idle + slots / (card.limits.multiprocessors * 128 * card.limits.clock * 0.5)


class Guard:
    """What a variant's kernels are given, and the launches around them."""

    def __init__(self, transform: Transform, direct: LaunchConfig, values: Values, card: Card) -> None:
        problem, tiles, transforms = transform.problem, direct.tiling.tiles, transform.tiling.tiles
        compiled = {each.kernel.name: each for each in card.compile(*kernels(transform, direct, card))}
        self.arguments = arguments = Arguments(problem, values, card)
        packed, weights = arguments.problem, arguments.weights()
        # What every guarded kernel takes after x and out, in each round.
        layout = packed, transform.tiling.packed(), transform.overlap()
        self.rounds = [(*layout, each, weights) for each in _packed(transform, direct, values)]
        self.fixed = self.rounds[0]
        self._layout = _Layout.of(transform, tiles)
        self.notes_bytes = self._layout.end
        self._clear = card.driver.clear

        def wave(name: str) -> int:
            return card.limits.multiprocessors * max(compiled[name].resident_blocks, 1)

        def launch(name: str, blocks: int, *given: Any) -> Any:
            return compiled[name].prepared(blocks, *given) if name in compiled else None

        blocks = -(-transforms * cost.WARP // _THREADS)
        self._probe = launch("fft_probe", blocks, ..., *self.fixed[:-1], ...)
        self._survey = launch("fft_survey", 1, ..., packed, weights, ...)
        blocks = min(transforms, wave("fft_levels")) if transform.has_levels else 0
        self._levels = launch("fft_levels", blocks, ..., ..., *self.fixed, ..., ..., ...)
        warps = transform.batch_size * transform.words >> _patch_bits(transform)
        blocks = min(-(-warps * cost.WARP // _THREADS), wave("fft_sparse")) if transform.has_census else 0
        self._sparse = [launch("fft_sparse", blocks, ..., ..., *fixed, *[...] * 4) for fixed in self.rounds]
        self._confirm = launch("fft_marks", -(-tiles // _THREADS), ..., tiles)
        # As few whole waves of blocks as leave each at most a warp's worth of marks to look at.
        blocks = min(tiles, -(-tiles // (cost.WARP * wave("direct"))) * wave("direct"))
        self.redo = launch(
            "direct", blocks, ..., ..., packed, direct.tiling.packed(), direct.taps(values, arguments), ...
        )

    def begin(self, stream: int, x: int, notes: int, first_transform: int = 0) -> None:
        """Before each batch of transforms."""
        layout = self._layout
        if self._probe:
            self._probe(stream, x, notes)
        else:
            start = layout.tallies if first_transform else 0
            self._clear(notes + start, layout.particulars - start, stream)
        if self._survey and first_transform == 0:
            self._survey(stream, x, notes)

    def end_round(
        self, number: int, stream: int, x: int, out: int, scratch: int, first: int, count: int, notes: int
    ) -> None:
        if sparse := self._sparse[number]:
            sparse(stream, x, out, scratch, first, count, notes)

    def finish(self, stream: int, x: int, out: int, spectra: int, energies: int, notes: int) -> None:
        if self._levels:
            self._levels(stream, x, out, spectra, energies, notes)
        if self._confirm:
            self._confirm(stream, notes)
        self.redo(stream, x, out, notes + _NOTES_BYTES)
