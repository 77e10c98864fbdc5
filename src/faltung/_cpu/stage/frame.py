"""A stage as the CPU's routines see it, what its loads and stores cost, and the program that runs one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.axis import BOUNDARIES
from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression, inputs_of, nodes
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Values
from faltung._core.stage import Array, Stage
from faltung._cpu import cost, expression, jit
from faltung._cpu.driver import OUT_OF_MEMORY, no_room
from faltung._cpu.parallel import Parallel
from faltung._cpu.stage.rows import Formula, StageAxis, StageParams

_MOST_CHANNELS = 64
# Nanoseconds on two cores: for a row, for each array in it, for a vector's step, and for an element.
_ROW, _ROW_OF_AN_ARRAY, _VECTOR_STEP, _GATHERED, _CALLED = 12.0, 4.0, 0.1, 0.25, 1.5
# Operations that count as so many steps. Any other is one.
_STEPS = {"divide": 6, "sqrt": 7, "hypot": 20, "power": 3}


class Frame(NamedTuple):
    """Rows run along the last of at least two axes, with `channels` elements for each position."""

    stage: Stage  # its steps along the last axis are from one element to the next
    channels: int = 1

    @property
    def formula(self) -> Formula:
        stage = self.stage
        return Formula(
            len(stage.axes),
            stage.acc_dtype,
            tuple([array.name for array in stage.inputs]),
            tuple([array.name for array in stage.inputs if not any(array.steps)]),
            tuple(stage.numbers),
            tuple(stage.sources),
            tuple([each.name for each in stage.sums]),
            stage.results,
        )

    def loading(self, positions: int) -> float:
        """Nanoseconds for a row."""
        return self._row([each.samples for each in self.stage.sources], (), positions)

    def storing(self, positions: int) -> float:
        return self._row(self.stage.results, self.stage.outputs, positions)

    def _row(self, expressions: Sequence[Expression], outputs: Iterable[Array], positions: int) -> float:
        names, steps = inputs_of(expressions), nodes(expressions)
        arrays = [*(array for array in self.stage.inputs if array.name in names), *outputs]
        vectors = sum(
            _STEPS.get(node.name, 1) * max(ITEMSIZE[node.dtype], 4) for node in (*steps, *expressions)
        )
        per_element = vectors / jit.host().vector_bytes * _VECTOR_STEP + _CALLED * sum(
            map(expression.is_called, steps)
        )
        per_element += _GATHERED * sum(array.steps[-1] not in (0, 1) for array in arrays)
        return (
            _ROW
            + _ROW_OF_AN_ARRAY * (len(names) + len(expressions))
            + positions * self.channels * per_element
        )

    def seconds(self, tasks: int, each: float) -> float:
        """For tasks of so many nanoseconds, beyond the trips through memory."""
        shared = tasks * each + cost.moving(self.stage.traffic)
        return (cost.CALL + shared + min(shared, cost.WAKING + tasks % 2 * each)) * 1e-9

    def bid(self, seconds: float, name: str, summary: str, bind: Callable[[float, Values], Program]) -> Bid:
        is_unrivalled = cost.is_unrivalled_stage(self.stage, seconds)
        return Bid(seconds, "direct", name, summary, partial(bind, seconds), is_unrivalled=is_unrivalled)

    def program(
        self,
        routine: int,
        sizes: Sequence[int],
        scratch_bytes: int,
        own: Sequence[int],
        seconds: float,
        owner: object,
    ) -> Program:
        """For tiles of these sizes. The method's `own` table points into what `owner` keeps."""
        stage = self.stage
        counts = [-(-axis.outputs // size) for axis, size in zip(stage.axes, sizes, strict=True)]
        axes = [
            StageAxis(a.length, a.outputs, a.taps - 1, a.left, BOUNDARIES.index(a.boundary), size, count)
            for a, size, count in zip(stage.axes, sizes, counts, strict=True)
        ]
        steps = [step * ITEMSIZE[array.dtype] for array in stage.arrays for step in array.steps]
        head = StageParams(prod(counts), self.channels, scratch_bytes)
        table = np.array([*head, *(field for axis in axes for field in axis), *steps, *own], np.int64)
        names = [*(array.name for array in stage.arrays), *stage.numbers]
        parallel = Parallel(routine, prod(counts), seconds)

        def run(arrays: Addresses, context: Context, _owner: object = owner) -> None:
            arguments = np.array([arrays[name] for name in names], np.uint64)
            if parallel.most_workers > 1:
                status = parallel(address(table), address(arguments), 0, context.workers)
            else:
                status = jit.call(routine, address(table), address(arguments), 0, 0)
            if status == OUT_OF_MEMORY:
                raise no_room(scratch_bytes)

        return run


def frames(stage: Stage) -> Iterator[Frame]:
    """The layouts worth costing: as it is, and with a short last axis interleaved or moved out of the way."""
    *outer, last = range(len(stage.axes))
    yield Frame(stage if outer else stage.along([-1, last]))
    channels = stage.axes[last].outputs
    if not outer or not stage.axes[last].is_batch or channels > _MOST_CHANNELS:
        return
    if all(array.steps[-2] == channels * array.steps[-1] for array in stage.arrays):
        kept = [-1, *outer][-max(len(outer), 2) :]
        yield Frame(
            stage.along([*kept[:-1], last], stage.along(kept).axes)._replace(sums=stage.along(kept).sums),
            channels,
        )
    else:
        yield Frame(stage.along([*outer[:-1], last, outer[-1]]))
