"""A problem of several filters that share one window, with any element-wise steps before and after them.

                 +--> source --> sums --+
    arrays ------+--> source --> sums --+--> results --> arrays
       +--------------------------------+

Without filters it is an element-wise pass.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.axis import Axis
from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression, inputs_of


class Array(NamedTuple):
    name: str
    dtype: str  # a real one: each part of a complex array is an array
    steps: tuple[int, ...]  # in elements, along the stage's axes
    is_aligned: bool = True  # it starts on a multiple of `ALIGNMENT`


class Sum(NamedTuple):
    """One filter's sums, or its extrema. Its weights are real, finite and on the host."""

    name: str  # as the results know them
    source: Expression  # of arrays and numbers, in the dtype of the sums
    cval: str  # the number that stands for the source beyond a constant boundary
    firsts: tuple[int, ...]  # along each axis, where its taps start in the stage's window
    taps: tuple[int, ...]
    # Places in `Values.weights`: a factor for each axis of more than one tap, or one dense array. Sums that
    # name the same place can share a pass.
    weights: tuple[int, ...]
    is_box: bool = False  # all of its weights are equal
    reduction: str = "add"  # see `Problem`; an extremum is a box without weights

    @property
    def is_extremum(self) -> bool:
        return self.reduction != "add"

    @property
    def factors(self) -> dict[int, int] | None:
        """The place of each filtered axis's factor; None if the weights are dense."""
        filtered = [axis for axis, taps in enumerate(self.taps) if taps > 1]
        return dict(zip(filtered, self.weights, strict=True)) if len(filtered) == len(self.weights) else None


class Source(NamedTuple):
    """What some of a stage's sums have in common."""

    samples: Expression
    cval: str
    reduction: str


class Stage(NamedTuple):
    """Its program takes each array's address by name, and each number's bits.

    A source reads arrays where the samples lie, and a result where it lies itself. No output overlaps
    an input, unless it is that input in an element-wise pass which would change nothing if it ran again.
    """

    axes: tuple[Axis, ...]  # outermost first; without steps, strides, dilation or pooling
    acc_dtype: str  # float32 or float64; for extrema alone, also an integer type
    inputs: tuple[Array, ...]
    sums: tuple[Sum, ...]
    results: tuple[Expression, ...]  # of the sums, arrays and numbers
    outputs: tuple[Array, ...]  # one for each result

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.inputs, *self.outputs

    @property
    def sources(self) -> list[Source]:
        """The distinct sources of its sums."""
        return list(dict.fromkeys(Source(each.source, each.cval, each.reduction) for each in self.sums))

    def source_of(self, own: Sum) -> int:
        return self.sources.index(Source(own.source, own.cval, own.reduction))

    @property
    def has_additions(self) -> bool:
        return not all(each.is_extremum for each in self.sums)

    @property
    def has_extrema(self) -> bool:
        return any(each.is_extremum for each in self.sums)

    @property
    def box_summary(self) -> str:
        """For a bid's summary."""
        return " and ".join(["box sums"] * self.has_additions + ["extrema"] * self.has_extrema)

    @property
    def numbers(self) -> dict[str, str]:
        """The dtype of each number that it reads, by name."""
        others = {each.name for each in self.inputs} | {each.name for each in self.sums}
        read = inputs_of([*(each.source for each in self.sums), *self.results])
        numbers = {name: dtype for name, dtype in read.items() if name not in others}
        return numbers | {each.cval: self.acc_dtype for each in self.sums}

    @property
    def size(self) -> int:
        """The elements of each output."""
        return prod(axis.outputs for axis in self.axes)

    @property
    def traffic(self) -> int:
        """The bytes of its arrays."""

        def elements(array: Array) -> int:
            return prod(axis.outputs for axis, step in zip(self.axes, array.steps, strict=True) if step)

        return sum(elements(array) * ITEMSIZE[array.dtype] for array in self.arrays)

    @property
    def is_boxes(self) -> bool:
        """Whether each sum is that of the whole window, times a number."""
        window = tuple([axis.taps for axis in self.axes])
        return bool(self.sums) and all(each.is_box and each.taps == window for each in self.sums)

    def simplified(self) -> "Stage":
        """With unit axes dropped and adjacent batch axes merged, as for a `Problem`."""
        kept: dict[int, Axis] = {}  # by the innermost of the axes that it stands for
        for index, axis in enumerate(self.axes):
            if axis.is_batch and axis.outputs == 1:
                continue
            last = max(kept, default=-1)
            is_batch = axis.is_batch and last >= 0 and kept[last].is_batch
            if is_batch and all(a.steps[last] == a.steps[index] * axis.outputs for a in self.arrays):
                merged = kept.pop(last).outputs * axis.outputs
                axis = Axis(merged, merged)
            kept[index] = axis
        return self.along(list(kept) or [-1], list(kept.values()) or [Axis(1, 1)])

    def along(self, order: Sequence[int], axes: Sequence[Axis] = ()) -> "Stage":
        """With these of its axes, or with `axes` in their place. -1 is a new one of length 1."""

        def picked(values: Sequence[Any], new: Any) -> tuple[Any, ...]:
            return tuple([(*values, new)[index] for index in order])

        return self._replace(
            axes=tuple(axes) or picked(self.axes, Axis(1, 1)),
            inputs=tuple([array._replace(steps=picked(array.steps, 0)) for array in self.inputs]),
            sums=tuple([s._replace(firsts=picked(s.firsts, 0), taps=picked(s.taps, 1)) for s in self.sums]),
            outputs=tuple([array._replace(steps=picked(array.steps, 0)) for array in self.outputs]),
        )


def word(number: Any) -> int:
    """The bits of one of NumPy's scalars, as the unsigned integer that programs take."""
    return int(number.view(f"u{number.itemsize}"))


def box_gain(box: Sum, weights: Sequence[NDArray[Any]]) -> tuple[float, float]:
    """What to multiply and to divide a plain sum by, once its terms are divided by `box_unit`.

    A mean is divided by its count, so that of equal samples can be exact.
    """
    if box.is_extremum:
        return 1.0, 1.0
    gain = prod(float(weights[place].mean(dtype=np.float64)) for place in box.weights)
    count, unit = np.rint(1 / gain), box_unit(box.taps)
    is_mean = abs(count * gain - 1) <= 2 * np.finfo(box.source.dtype).eps
    return (1.0, count / unit) if is_mean else (gain * unit, 1.0)


def box_unit(taps: Sequence[int]) -> float:
    """A power of two, in units of which no box sum overflows."""
    return 2.0 ** (prod(taps) - 1).bit_length()
