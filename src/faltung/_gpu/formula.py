"""A stage as kernels see it, and the program that launches one: the host's half of `cuda/formula.cuh`."""

from collections.abc import Iterable, Iterator, Sequence
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._core.axis import Axis
from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import CONVERSIONS, Expression, inputs_of, nodes
from faltung._core.method import Addresses, Context, Program
from faltung._core.problem import Problem, Values
from faltung._core.stage import Array, Stage
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, index_dtype, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.frame import MOST_CHANNELS, Frame
from faltung._gpu.source import Config, Function, Kernel, from_words
from faltung._gpu.tile import chunk_of

# A set of arrays is the bits of an int, and a kernel's arguments take 4 KB in all.
_MOST_ARRAYS, _MOST_BYTES = 30, 1792
_REDUCTIONS = "add", "maximum", "minimum"  # as `cuda/reduction.cuh` numbers them
# Issue slots for an operation on float32. The others take about 20.
_SLOTS = {
    **dict.fromkeys(
        ["add", "subtract", "multiply", "negative", "absolute", "abs", "where", "multiply_add", "relu"], 1
    ),
    **dict.fromkeys(
        ["less", "less_equal", "equal", "not_equal", "isnan", "bitwise_and", "bitwise_or", "invert"], 1
    ),
    **dict.fromkeys((*CONVERSIONS, "minimum", "maximum", "power"), 3),
    **dict.fromkeys(("divide", "sqrt", "exp"), 9),
}


class Formula:
    """A stage whose axes end with depth, rows, columns and, if there are several, the channels."""

    def __init__(self, stage: Stage, channels: int) -> None:
        self.stage, self.numbers, self.size, self.traffic = stage, stage.numbers, stage.size, stage.traffic
        # The longest steps stand for every array's, so that the indices are wide enough for all.
        steps = [max(abs(array.steps[axis]) for array in stage.arrays) for axis in range(len(stage.axes))]
        axes = [
            axis._replace(x_step=step, out_step=step) for axis, step in zip(stage.axes, steps, strict=True)
        ]
        # Narrow integers would take a register each all the same.
        dtype = self.dtype = stage.acc_dtype if ITEMSIZE[stage.acc_dtype] >= 4 else "int32"
        self.frame = Frame(Problem(tuple(axes), dtype, dtype, dtype, dtype), channels)
        self.chunk = chunk_of(self.frame.problem)
        self.sampled = self._read_by(each.samples for each in stage.sources)
        self.operands = self._read_by(stage.results)

    def _read_by(self, expressions: Iterable[Expression]) -> list[Array]:
        names = inputs_of(expressions)
        return [array for array in self.stage.inputs if array.name in names]

    def is_constant(self, array: Array) -> bool:
        """Along a row."""
        return not any(array.steps[self.frame.column_axis :])

    def are_aligned(self, arrays: Iterable[Array], pixels: int) -> bool:
        """Whether rows of so many pixels are whole vectors, in each of the arrays that varies along them."""
        frame = self.frame
        packed = (frame.channels, 1) if frame.channels > 1 else (1,)
        return pixels * frame.channels % self.chunk == 0 and all(
            array.is_aligned
            and array.steps[frame.column_axis :] == packed
            and not any(step % self.chunk for step in array.steps[: frame.column_axis])
            for array in arrays
            if not self.is_constant(array)
        )

    def moved(self, arrays: Iterable[Array]) -> int:
        """Bytes that cross the cache for an element of each."""
        return sum(cost.moved(each.dtype, each.steps[-1]) for each in arrays if not self.is_constant(each))

    def reducing(self, card: Card) -> float:
        """Issue slots to take one more sample of each source into its sum or extremum."""
        adding = card.limits.float64_slowdown if self.dtype == "float64" else 1
        comparing = 2 if ITEMSIZE[self.dtype] == 4 else 4 + 2 * adding
        return sum(adding if each.reduction == "add" else comparing for each in self.stage.sources)

    def config(self, threads_across: int, threads_down: int) -> Config:
        stage, frame = self.stage, self.frame
        inputs = (
            *from_words("elements", {array.name: array.dtype for array in stage.inputs}),
            *from_words("numbers", self.numbers),
            *((each.name, f"{stage.acc_dtype}(sums[{index}])") for index, each in enumerate(stage.sums)),
        )
        sources = tuple([each.samples for each in stage.sources])
        to_output = f"elements[{len(stage.inputs)} + {{index}}] = elementwise::to_bits({{value}});"

        def set_of(arrays: Sequence[Array]) -> int:
            return _bits(each in arrays for each in stage.arrays)

        return {
            **problem_config(frame.problem),
            "channels": frame.channels,
            "threads_across": threads_across,
            "threads_down": threads_down,
            "x_dense": False,
            "out_dense": False,
            "has_cval": any(axis.boundary == "constant" and axis.overhang for axis in stage.axes),
            "array_count": len(stage.arrays),
            "array_bytes": tuple([ITEMSIZE[array.dtype] for array in stage.arrays]),
            "sampled_arrays": set_of(self.sampled),
            "operand_arrays": set_of(self.operands),
            "output_arrays": set_of(stage.outputs),
            "array_axes": tuple([_bits(array.steps) for array in stage.arrays]),
            "number_count": len(self.numbers),
            "source_count": len(sources),
            "source_cval": tuple([list(self.numbers).index(each.cval) for each in stage.sources]),
            "source_reduction": tuple([_REDUCTIONS.index(each.reduction) for each in stage.sources]),
            "Cval": stage.acc_dtype,
            "sum_count": len(stage.sums),
            "sources": Function(
                "const U* elements, const U* numbers, T* sources",
                inputs,
                sources,
                "sources[{index}] = {value};",
            ),
            "results": Function(
                "U* elements, const U* numbers, const T* sums", inputs, stage.results, to_output
            ),
        }

    def program(self, kernel: Kernel, tiling: Tiling, card: Card, last: NDArray[Any]) -> Program:
        """Of a kernel that takes the problem, the tiling, the arrays and one `last` argument."""
        stage, problem = self.stage, self.frame.problem
        names = [*(array.name for array in stage.arrays), *self.numbers]
        steps = np.array([array.steps for array in stage.arrays], index_dtype(problem))
        packed = struct(np.zeros(len(names) + (not self.numbers), np.uint64), steps).copy()
        words, lock = packed.view(np.uint64)[: len(names)], Lock()
        (compiled,) = card.compile(kernel)
        sizes = Arguments(problem, Values(), card).problem
        queue = compiled.prepared(tiling.tiles, sizes, tiling.packed(), packed, last)

        def run(arrays: Addresses, context: Context) -> None:
            with lock:
                words[:] = [arrays[name] for name in names]
                queue(context.stream)

        return run


def _bits(flags: Iterable[object]) -> int:
    return sum(1 << place for place, flag in enumerate(flags) if flag)


def fits_arguments(stage: Stage) -> bool:
    size = 8 * (len(stage.arrays) * (len(stage.axes) + 3) + len(stage.numbers) + 24 * len(stage.axes))
    return len(stage.arrays) <= _MOST_ARRAYS and size <= _MOST_BYTES


def formulas(stage: Stage) -> Iterator[Formula]:
    """Every sensible frame. There is none if more than three axes are filtered."""
    if not fits_arguments(stage):
        return
    *outer, last = range(len(stage.axes))
    channels = stage.axes[last].outputs
    if outer and stage.axes[last].is_batch and channels <= MOST_CHANNELS:
        yield from _framed(stage, outer[:-1], [outer[-1], last], channels)
    yield from _framed(stage, outer, [last], 1)


def _framed(stage: Stage, outer: list[int], inner: list[int], channels: int) -> Iterator[Formula]:
    axes: list[Axis] = list(stage.axes)
    batch, tiled = [i for i in outer if axes[i].is_batch], [i for i in outer if not axes[i].is_batch]
    while len(tiled) < 2:
        tiled.insert(0, batch.pop() if batch else -1)
    if len(tiled) == 2:
        yield Formula(stage.along([*batch, *tiled, *inner]), channels)


def registers_for(arrays: Iterable[Array]) -> int:
    """Registers for an element of each. One that is the same everywhere is loaded once."""
    return sum(-(-ITEMSIZE[array.dtype] // 4) for array in arrays if any(array.steps))


def slots(expressions: Iterable[Expression], card: Card) -> float:
    """What it takes to evaluate them."""
    steps = [node for node in nodes(expressions) if node.arguments]
    is_wide = [any(each.dtype == "float64" for each in (node, *node.arguments)) for node in steps]
    return sum(
        _SLOTS.get(node.name, 20) * (card.limits.float64_slowdown if wide else 1)
        for node, wide in zip(steps, is_wide, strict=True)
    )
