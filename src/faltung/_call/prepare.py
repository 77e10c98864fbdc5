"""Everything about a call that can be done once: checking, planning, compiling and binding."""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from faltung._arrays import kind_of
from faltung._arrays.kind import Kind, Layout
from faltung._call import complex_holes, rewrites
from faltung._call.given import Given, Resident, given, parts
from faltung._call.lowering import Form, Lowering
from faltung._call.spec import Spec
from faltung._core import devices, planner
from faltung._core.method import Bid, Device, Program
from faltung._core.problem import ALIGNMENT

if TYPE_CHECKING:
    from faltung._call.filter import Filter

_SUSPICIOUSLY_MANY_RESULTS = 2**36


class Prepared(NamedTuple):
    run: Callable[["Filter", Any, int, Any], Any]  # of the filter, x, its address, and out or None
    ranking: tuple[Bid, ...] = ()  # the winner, then the best bid of each other family


def prepare(filter: "Filter", kind: Kind, x: Any, out: Any) -> Prepared:
    """Serves every call with x and out laid out as these, and a filter of this one's fingerprint."""
    spec = filter.spec(x, out)
    layout = kind.layout(x)
    if out is not None:
        check_out(kind, layout, out)
    empty = kind.allocator(spec.shape, range(len(spec.shape)), spec.dtype, layout.device)
    if out is None and prod(spec.shape) > _SUSPICIOUSLY_MANY_RESULTS:
        empty()  # runs out of memory at once, where planning that many tiles would do so slowly
    if 0 in spec.shape:
        return Prepared(lambda filter, x, address, out: empty() if out is None else out)
    if not kind.is_plain(x):
        copied = prepare(filter, kind, kind.copy(x), out)
        return copied._replace(run=lambda filter, x, address, out: filter.execute(kind.copy(x), out))
    if out is not None and not kind.is_plain(out):
        return Prepared(lambda filter, x, address, out: _by_way_of_a_copy(filter, kind, x, out))
    if complex_holes.applies(filter, layout.dtype):
        return Prepared(lambda filter, x, address, out: complex_holes.run(filter, spec, kind, x, out))

    if rewrite := rewrites.needed(filter, spec, kind, layout):
        rewritten = prepare(rewrite(filter), kind, x, out)
        if not filter.is_resident:
            return rewritten
        return rewritten._replace(run=lambda filter, x, address, out: rewrite(filter).execute(x, out))

    weights = [given("weights", part) for part in parts(filter.weights)]
    scale, bias = given("scale", filter.scale), given("bias", filter.bias)
    lowering = Lowering(spec, filter.options, layout, weights, scale, bias)
    target = None if out is None else kind.layout(out)
    forms = lowering.forms(
        target and target.steps,
        x_aligned=kind.address(x) % ALIGNMENT == 0,
        out_aligned=out is None or kind.address(out) % ALIGNMENT == 0,
    )
    ranking, form = _choose(list(forms), devices.named(layout.device), filter.options.method)
    program = ranking[0].bind(form.operands())
    if target is None:
        return Prepared(_allocating(program, filter, kind, spec, lowering.order, layout.device), ranking)
    return Prepared(_filling(program, filter, kind, layout, target, [*weights, scale, bias]), ranking)


def check_out(kind: Kind, x: Layout, out: Any) -> None:
    if kind_of(out) is not kind:
        raise TypeError(f"out is a {type(out).__name__}; it takes {kind.name}, as x is one")
    layout = kind.layout(out)
    if layout.device != x.device:
        raise ValueError(f"out is on {layout.device}; it takes an array on x's device, {x.device}")
    repeats = any(length > 1 and step == 0 for length, step in zip(layout.shape, layout.steps, strict=True))
    if repeats and 0 not in layout.shape:
        raise ValueError("out is a broadcast view; it takes an array with memory for every element")


def _choose(forms: list[Form], device: Device, method: str) -> tuple[tuple[Bid, ...], Form]:
    offers = sorted(
        ((bid, form) for form in forms for bid in planner.solve(device, form.problem)),
        key=lambda offer: offer[0].seconds,
    )
    # Weights along a single axis are their own factor.
    line = sum(axis.taps > 1 for axis in forms[0].problem.axes) < 2
    family = "direct" if method == "separable" and line else method
    for winner, form in offers:
        if family in ("auto", winner.family):
            return (winner, *(bid for bid, _ in offers if bid is not winner)), form
    needs = {
        "separable": "a Separable, or one kernel on the host that is an outer product",
        "fft": "at most three filtered axes, and a stride, pool and weights that one transform can hold",
    }
    raise ValueError(f'method is "{method}", which cannot do this job; it takes {needs[method]}')


def _allocating(
    program: Program, filter: "Filter", kind: Kind, spec: Spec, order: list[int], device: str
) -> Callable[["Filter", Any, int, Any], Any]:
    allocate = kind.allocator(spec.shape, order, spec.dtype, device)
    context, address_of = kind.context(device, filter.options.workers), kind.address

    def run(filter: "Filter", x: Any, address: int, out: None) -> Any:
        result = allocate()
        program(address, address_of(result), context())
        return result

    return run


def _filling(
    program: Program, filter: "Filter", kind: Kind, x: Layout, target: Layout, operands: list[Given]
) -> Callable[["Filter", Any, int, Any], Any]:
    context = kind.context(x.device, filter.options.workers)
    # Two arrays overlap when the distance from one's address to the other's lies strictly inside a range.
    begin, end = target.span
    near_x = x.span[0] - end, x.span[1] - begin
    forbidden = [
        (operand.address + operand.layout.span[0] - end, operand.address + operand.layout.span[1] - begin)
        for operand in operands
        if isinstance(operand, Resident)
    ]

    def run(filter: "Filter", x: Any, address: int, out: Any) -> Any:
        at = kind.address(out)
        if near_x[0] < at - address < near_x[1] or (forbidden and any(a < at < b for a, b in forbidden)):
            return _by_way_of_a_copy(filter, kind, x, out)
        program(address, at, context())
        return out

    return run


def _by_way_of_a_copy(filter: "Filter", kind: Kind, x: Any, out: Any) -> Any:
    out[...] = filter.replace(dtype=kind.layout(out).dtype).execute(x, None)
    return out
