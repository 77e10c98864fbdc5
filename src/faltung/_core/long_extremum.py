"""An extremum along one axis, over a window longer than a device's kernels hold.

The first pass takes a short window. Each further one is element-wise, and joins a few windows of the last,
which may overlap. It takes two buffers of the padded array's size.
"""

from collections.abc import Iterator
from functools import partial, reduce
from math import prod

from faltung._core.axis import Axis, packed_steps
from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression, applied, converted
from faltung._core.method import Addresses, Bid, Context, Device, Program, Solve
from faltung._core.problem import Problem, Values
from faltung._core.stage import Array, Stage

_FIRST_TAPS = 256
_WINDOWS_JOINED = 8  # by each further pass


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    index, long = max(enumerate(problem.axes), key=lambda pair: pair[1].taps)
    if problem.separable or long.taps <= _FIRST_TAPS:
        return

    def shape(covered: int) -> list[int]:
        """The shape of the extrema over windows of `covered` taps."""
        return [axis.outputs + (long.taps - covered) * (axis is long) for axis in problem.axes]

    dtype, steps = problem.acc_dtype, tuple(packed_steps(shape(_FIRST_TAPS)))
    axes = [
        axis._replace(outputs=outputs, taps=min(axis.taps, _FIRST_TAPS), out_step=step)
        for axis, outputs, step in zip(problem.axes, shape(_FIRST_TAPS), steps, strict=True)
    ]
    first = solve(problem._replace(axes=tuple(axes), out_dtype=dtype, out_aligned=True))[0]
    joins, covered = [], _FIRST_TAPS
    while covered < long.taps:
        wider = min(_WINDOWS_JOINED * covered, long.taps)
        starts = {f"x{n}": min(n * covered, wider - covered) for n in range(-(-wider // covered))}
        result = reduce(partial(applied, problem.reduction), [Expression(name, dtype) for name in starts])
        out = Array("out", dtype, steps)
        if wider == long.taps:
            out = Array(
                "out", problem.out_dtype, tuple([a.out_step for a in problem.axes]), problem.out_aligned
            )
        stage = Stage(
            tuple([Axis(length, length) for length in shape(wider)]),
            "float64" if ITEMSIZE[dtype] == 8 else "float32",
            tuple([Array(name, dtype, steps, is_aligned=False) for name in starts]),
            (),
            (converted(result, out.dtype),),
            (out,),
        )
        offsets = {name: start * steps[index] * ITEMSIZE[dtype] for name, start in starts.items()}
        joins.append((solve(stage)[0], offsets))
        covered = wider
    yield Bid(
        first.seconds + sum(bid.seconds for bid, _ in joins),
        "direct",
        "long_extremum",
        f"{first.summary}; then {len(joins)} element-wise passes",
        partial(_bind, first, joins, prod(shape(_FIRST_TAPS)) * ITEMSIZE[dtype]),
        first.passes + len(joins),
    )


def _bind(first: Bid, joins: list[tuple[Bid, dict[str, int]]], buffer_bytes: int, values: Values) -> Program:
    begin, programs = first.bind(values), [(bid.bind(Values()), offsets) for bid, offsets in joins]

    def run(arrays: Addresses, context: Context) -> None:
        buffers = [context.scratch(buffer_bytes) for _ in joins[:2]]
        places = [*(buffers[number % 2][0] for number in range(len(joins))), arrays["out"]]
        begin({"x": arrays["x"], "out": places[0]}, context)
        for (program, offsets), source, target in zip(programs, places, places[1:], strict=False):
            program({"out": target, **{name: source + offset for name, offset in offsets.items()}}, context)

    return run
