"""`nan="keep"`: once NaN has been omitted, it is put back wherever a result's own sample was NaN.

That is the problem's merge where x and out have the same steps. Or it is a pass over the results afterwards,
which leaves every method free to bid.
"""

from collections.abc import Callable, Sequence
from math import nan

from faltung._core import dtypes, planner
from faltung._core.axis import Axis
from faltung._core.expression import Expression, applied, converted, literal
from faltung._core.method import Addresses, Bid, Context, Device, Program
from faltung._core.problem import ALIGNMENT, Input, Problem, Values
from faltung._core.stage import Array, Stage
from faltung._execute.lowering import Structure, broadcast_steps


def applies(structure: Structure) -> bool:
    return structure.spec.nan == "keep" and not dtypes.is_integer(structure.x.dtype)


def bids(
    device: Device, structure: Structure, problem: Problem, find: Callable[[Problem], Sequence[Bid]]
) -> list[Bid]:
    """The cheapest of each family, cheapest first. `find` gives the bids for a problem that only omits."""
    spec, x = structure.spec, structure.x
    # In a box of a larger call, the first result's own sample comes after the halo.
    along = zip(spec.windows, spec.centres, broadcast_steps(spec, x), strict=True)
    offset = sum((centre - window.left) * step for window, centre, step in along) * dtypes.ITEMSIZE[x.dtype]

    after = planner.solve(device, _pass_after(problem, offset))[0]
    found = [_followed(bid, after, offset) for bid in find(problem)]
    in_step = all(axis.x_step == axis.out_step or axis.outputs == 1 for axis in problem.axes)
    if in_step and not dtypes.is_complex(problem.out_dtype):
        merged = problem._replace(
            merge=converted(_kept(x.dtype, problem.epilogue_dtype), problem.out_dtype),
            inputs=(Input("own", x.dtype, "array"),),
        )
        found += [_reading_x(bid, offset) for bid in find(merged)]
    cheapest: dict[str, Bid] = {}
    for bid in sorted(found, key=lambda bid: bid.seconds):
        cheapest.setdefault(bid.family, bid)
    return list(cheapest.values())


def _kept(x_dtype: str, dtype: str) -> Expression:
    """Of "own" and "result". 16-bit floats are widened, as nothing computes with them."""
    own = converted(Expression("own", x_dtype), dtypes.float_for(x_dtype))
    result = converted(Expression("result", dtype), dtypes.float_for(dtype))
    return applied("where", applied("isnan", own), literal(nan, result.dtype), result)


def _pass_after(problem: Problem, offset: int) -> Stage:
    """Over the results' real parts."""
    axes, real = problem.axes, dtypes.real_of(problem.out_dtype)
    parts = 1 + dtypes.is_complex(problem.out_dtype)
    is_aligned = problem.x_aligned and offset % ALIGNMENT == 0
    own = Array("own", problem.x_dtype, tuple([axis.x_step for axis in axes]), is_aligned)
    out = Array("out", real, tuple([axis.out_step * parts for axis in axes]), problem.out_aligned)
    return Stage(
        tuple([Axis(axis.outputs, axis.outputs) for axis in axes]),
        dtypes.float_for(problem.x_dtype, real),
        (own, out._replace(name="result")),
        (),
        (converted(_kept(problem.x_dtype, real), real),),
        (out,),
    ).simplified()


def _reading_x(bid: Bid, offset: int) -> Bid:
    def bind(values: Values) -> Program:
        program = bid.bind(values)
        return lambda arrays, context: program({**arrays, "own": arrays["x"] + offset}, context)

    return bid._replace(bind=bind)


def _followed(bid: Bid, after: Bid, offset: int) -> Bid:
    def bind(values: Values) -> Program:
        first, second = bid.bind(values), after.bind(Values())

        def run(arrays: Addresses, context: Context) -> None:
            first(arrays, context)
            second({"own": arrays["x"] + offset, "result": arrays["out"], "out": arrays["out"]}, context)

        return run

    return bid._replace(
        seconds=bid.seconds + after.seconds,
        summary=f"{bid.summary}; then the NaN that are kept",
        bind=bind,
        passes=bid.passes + after.passes,
    )
