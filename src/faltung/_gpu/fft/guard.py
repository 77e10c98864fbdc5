"""The host's half of `fft_guard.cuh`: its arguments, its cost, and the launch that redoes marked tiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.guard import LEAST_ENERGY_AT_AN_EDGE
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, index_dtype, struct
from faltung._gpu.card import Card, Compiled
from faltung._gpu.fft.transform import Transform
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.source import Kernel

_MARKS_PER_BLOCK = 256


def wide_bytes(transform: Transform) -> int:
    return 16 if dtypes.is_complex(transform.problem.acc_dtype) else 8


def suspects_bytes(transform: Transform) -> int:
    return transform.most_suspects * (wide_bytes(transform) + 4) + 16


def worklist_bytes(transform: Transform, blocks: int) -> int:
    problem = transform.problem
    return 16 + blocks * transform.most_suspects * len(problem.axes) * dtypes.ITEMSIZE[index_dtype(problem)]


def _crops(problem: Problem, values: Values) -> list[bool]:
    """For both ends of the last three axes: whether a sample there has few of its results, or faint ones.

    It may then add more to the noise than to the results that the L2 error is measured against.
    """
    (weights,), crops = values.weights, []
    for axis in problem.axes[-3:]:
        right = (axis.sums - 1) * axis.stride + axis.extent - axis.left - axis.length
        few = [2 * margin < axis.extent - 2 for margin in (axis.left, right)]
        if not isinstance(weights, int) and axis.taps > 1 and not all(few):
            kernels = weights[: problem.kernels_spanned * problem.taps]
            sizes = np.abs(kernels).reshape(problem.kernels_spanned, -1, axis.taps, axis.tap_step)
            energies = np.einsum("kitj,kitj->kt", sizes, sizes, dtype=float)
            for end, (margin, inward) in enumerate(((axis.left, energies), (right, energies[:, ::-1]))):
                reached = inward[:, : margin // axis.dilation + 1].sum(1)
                few[end] |= bool((reached < LEAST_ENERGY_AT_AN_EDGE * inward.sum(1)).any())
        crops += few
    return crops


def _packed(transform: Transform, fallback: LaunchConfig, values: Values) -> NDArray[Any]:
    """The kernels' `Guard`."""
    problem = transform.problem
    crops = _crops(problem, values)

    unbalanced = problem.mask_nan and transform.bits > transform.block_bits
    # A stride can skip a sample anywhere.
    always = unbalanced or any(axis.stride > 1 for axis in problem.axes)
    tiling = fallback.tiling.packed()
    head = struct(np.array([*crops, always, always or any(crops)], np.int32))
    return struct(np.frombuffer(head.tobytes() + tiling.tobytes(), np.uint8))


def seconds(transform: Transform, card: Card) -> float:
    """The expected cost on zero-mean data: summing lone suspects again, and two small launches."""
    problem = transform.problem
    has_suspects = not (problem.exact_integer or dtypes.is_complex(problem.acc_dtype))
    suspects = 0.8 * transform.thresholds["suspect"] * problem.sums * has_suspects
    slots = suspects * (problem.taps * (26 + 2 * card.limits.float64_slowdown) + 10_000)
    return 5e-6 + slots / (card.limits.multiprocessors * 128 * card.limits.clock * 0.5)


class Guard:
    """What a variant's kernels are given, and the launch of the direct kernel for the tiles they mark."""

    def __init__(
        self, transform: Transform, direct: LaunchConfig, compiled: Compiled, values: Values, card: Card
    ) -> None:
        self.arguments = arguments = Arguments(transform.problem, values, card)
        # What every guarded kernel takes after x and out.
        self.fixed = (
            arguments.problem,
            transform.tiling.packed(),
            transform.overlap(),
            _packed(transform, direct, values),
            arguments.weights(),
        )
        tiles = direct.tiling.tiles
        self.marks_bytes = 2 * tiles + 1 if transform.nan_hides_results else tiles
        # As few whole waves of blocks as leave each at most a warp's worth of marks to look at.
        wave = card.limits.multiprocessors * max(compiled.resident_blocks, 1)
        blocks = min(tiles, -(-tiles // (cost.WARP * wave)) * wave)
        rest = arguments.problem, direct.tiling.packed(), direct.taps(values, arguments)
        self.redo = redo = compiled.prepared(blocks, ..., ..., *rest, ...)  # takes x, out and the marks
        if transform.nan_hides_results:
            (kernel,) = card.compile(Kernel("fft_marks", {"threads": _MARKS_PER_BLOCK}, (_MARKS_PER_BLOCK,)))
            confirm = kernel.prepared(-(-tiles // _MARKS_PER_BLOCK), ..., tiles)

            def confirm_and_redo(stream: int, x: int, out: int, marks: int) -> None:
                confirm(stream, marks)
                redo(stream, x, out, marks)

            self.redo = confirm_and_redo
