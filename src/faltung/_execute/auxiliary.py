"""The problems that are not correlations, for arrays in memory. They share the planner and its caches."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

from faltung._arrays import adapter_of
from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.operands import dtype_of
from faltung._call.spec import Spec
from faltung._core import dtypes, planner
from faltung._core.axis import Axis
from faltung._core.expression import Expression, applied
from faltung._core.method import Bid, Device
from faltung._core.planner import BidName
from faltung._core.problem import ALIGNMENT, AnyProblem, Problem, Unpool, Values, WeightGradient
from faltung._core.stage import Array, Stage
from faltung._execute import devices, executor
from faltung._execute.lowering import broadcast_steps, lowered_axes, steps_in

_Layouts: TypeAlias = Mapping[str, Layout]


def weight_gradient(spec: Spec, shape: tuple[int, ...], x: Any, g: Any, out: Any = None) -> Any:
    """Of the sums of `spec`, in weights of this shape and of the rank of x and g. `g` is not empty."""
    adapter = _adapter(x)
    if dtypes.is_complex(dtype_of(g)):
        g = g.conj()
    x, g = (each if adapter.is_plain(each) else adapter.copy(each) for each in (x, g))
    if out is None:
        out = _allocator(adapter, shape, spec.dtype, adapter.layout(x).device)()
    steps, first_tap = _weight_steps(shape, spec.axes if spec.flip else ())

    def lower(arrays: _Layouts, aligned: Mapping[str, bool]) -> AnyProblem:
        axes = lowered_axes(spec, arrays["x"], broadcast_steps(spec, arrays["g"]), steps, {})
        problem = Problem(axes, arrays["x"].dtype, spec.dtype, spec.dtype, arrays["g"].dtype)
        problem = problem._replace(x_aligned=aligned["x"], out_aligned=aligned["g"], zero_cval=spec.cval == 0)
        return WeightGradient(problem)

    arrays, offsets = {"x": x, "g": g, "out": out}, {"out": first_tap * dtypes.ITEMSIZE[spec.dtype]}
    _run((WeightGradient, spec), lower, arrays, spec.workers, Values(cval=spec.cval), spec.method, offsets)
    return out


@lru_cache(maxsize=256)
def _allocator(adapter: ArrayAdapter, shape: tuple[int, ...], dtype: str, device: str) -> Callable[[], Any]:
    return adapter.allocator(shape, range(len(shape)), dtype, device)


@lru_cache(maxsize=256)
def _weight_steps(shape: tuple[int, ...], reversed_axes: tuple[int, ...]) -> tuple[list[int], int]:
    """Of packed weights, and how many elements lie before the first tap."""
    steps = steps_in(range(len(shape)), shape)
    first_tap = sum((shape[axis] - 1) * steps[axis] for axis in reversed_axes)
    return [-step if axis in reversed_axes else step for axis, step in enumerate(steps)], first_tap


def unpool(spec: Spec, sums: Any, g: Any) -> bool:
    """Overwrites the sums of a max pool, and of any ReLU, with their gradient. False if there is no bid."""

    def lower(arrays: _Layouts, aligned: Mapping[str, bool]) -> AnyProblem:
        rest, x, g = spec.after_sums(), arrays["x"], arrays["g"]
        axes = lowered_axes(rest, x, broadcast_steps(spec, g), [0] * len(x.shape), {})
        relu = applied("relu", Expression("sum", x.dtype)) if spec.activation == "relu" else None
        return Unpool(Problem(axes, x.dtype, x.dtype, x.dtype, g.dtype, epilogue=relu))

    return _adapter(g).is_plain(g) and _run((Unpool, spec), lower, {"x": sums, "g": g}, spec.workers)


def elementwise(expression: Expression, arrays: Mapping[str, Any], workers: int | None) -> None:
    """From the expression's inputs to "out", which are real and packed in one order."""

    def lower(layouts: _Layouts, aligned: Mapping[str, bool]) -> AnyProblem:
        *inputs, out = (
            Array(name, layouts[name].dtype, (1,), aligned[name]) for name in (*expression.inputs, "out")
        )
        return Stage((Axis(count, count),), "float32", tuple(inputs), (), (expression,), (out,))

    count = prod(arrays["out"].shape)
    _run(expression, lower, arrays, workers)


def _adapter(array: Any) -> ArrayAdapter:
    adapter = adapter_of(array)
    assert adapter
    return adapter


def _run(
    what: Hashable,
    lower: Callable[[_Layouts, Mapping[str, bool]], AnyProblem],
    arrays: Mapping[str, Any],
    workers: int | None,
    values: Values = Values(),  # noqa: B008
    method: str | BidName = "auto",
    offsets: Mapping[str, int] = {},
) -> bool:
    """`what` stands for `lower`, `values` and `method`. False if there is no bid.

    `offsets` are the bytes from an array's first element to where the problem's steps count from.
    """
    adapter = _adapter(arrays["x"])
    addresses = {name: adapter.address(each) + offsets.get(name, 0) for name, each in arrays.items()}
    key = what, workers, *[(adapter.key(each), addresses[name] % ALIGNMENT) for name, each in arrays.items()]
    if (launch := executor.launches[key]) is None:
        layouts = {name: adapter.layout(each) for name, each in arrays.items()}
        problem = lower(layouts, {name: at % ALIGNMENT == 0 for name, at in addresses.items()})
        device = layouts["x"].device
        bid = _winner(devices.named(device), problem, method)
        launch = bid.bind(values) if bid else None, adapter.context(device, workers)
        executor.launches.put(key, launch, executor.BYTES_PER_LAUNCH)
    program, context = launch[0], launch[1]()
    if program and context.is_captured:
        with adapter.graph_memory() as memory:
            executor.in_graphs[program, memory] = None
            program(addresses, context)
    elif program:
        program(addresses, context)
    return program is not None


def _winner(device: Device, problem: AnyProblem, method: str | BidName) -> Bid | None:
    if isinstance(method, BidName):
        return next(bid for bid in planner.bids(device, problem) if method.covers(bid))
    return next((bid for bid in planner.solve(device, problem) if method in ("auto", bid.family)), None)
