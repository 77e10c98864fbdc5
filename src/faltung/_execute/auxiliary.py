"""The problems that are not correlations, for arrays in memory. They share the planner and its caches."""

from collections.abc import Callable, Hashable, Mapping
from math import prod
from typing import Any, TypeAlias

from faltung._arrays import adapter_of
from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.spec import Spec
from faltung._core import planner
from faltung._core.expression import Expression, applied
from faltung._core.problem import ALIGNMENT, AnyProblem, Elementwise, Problem, Unpool, Values, WeightGradient
from faltung._execute import devices, executor
from faltung._execute.lowering import broadcast_steps, lowered_axes

_Layouts: TypeAlias = Mapping[str, Layout]


def weight_gradient(spec: Spec, shape: tuple[int, ...], x: Any, g: Any, out: Any = None) -> Any:
    """Of the sums of `spec`, in weights of this shape and of the rank of x and g. `g` is not empty."""
    adapter = _adapter(x)
    x, g = (each if adapter.is_plain(each) else adapter.copy(each) for each in (x, g))
    if out is None:
        out = adapter.allocator(shape, range(len(shape)), spec.dtype, adapter.layout(x).device)()

    def lower(arrays: _Layouts, aligned: Mapping[str, bool]) -> AnyProblem:
        steps = [broadcast_steps(spec, arrays[name]) for name in ("g", "out")]
        axes = lowered_axes(spec, arrays["x"], steps[0], steps[1], {})
        problem = Problem(axes, arrays["x"].dtype, spec.dtype, spec.dtype, arrays["g"].dtype)
        return WeightGradient(problem._replace(x_aligned=aligned["x"], out_aligned=aligned["g"]))

    _run((WeightGradient, spec), lower, {"x": x, "g": g, "out": out}, spec.workers, Values(cval=spec.cval))
    return out


def unpool(spec: Spec, sums: Any, g: Any) -> bool:
    """Overwrites the sums of a max pool, and of any ReLU, with their gradient. False if there is no bid."""

    def lower(arrays: _Layouts, aligned: Mapping[str, bool]) -> AnyProblem:
        rest, x, g = spec.after_sums(), arrays["x"], arrays["g"]
        axes = lowered_axes(rest, x, broadcast_steps(spec, g), [0] * len(x.shape), {})
        relu = applied("relu", Expression("sum", x.dtype)) if spec.activation == "relu" else None
        return Unpool(Problem(axes, x.dtype, x.dtype, x.dtype, g.dtype, epilogue=relu))

    return _adapter(g).is_plain(g) and _run((Unpool, spec), lower, {"x": sums, "g": g}, spec.workers)


def elementwise(expression: Expression, arrays: Mapping[str, Any], workers: int | None) -> bool:
    """From the expression's inputs to "out", which are packed in one order. False if there is no bid."""
    count = prod(arrays["out"].shape)
    return _run(expression, lambda arrays, aligned: Elementwise(expression, count), arrays, workers)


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
) -> bool:
    """`what` stands for `lower` and `values`. False if there is no bid."""
    adapter = _adapter(arrays["x"])
    addresses = {name: adapter.address(each) for name, each in arrays.items()}
    key = what, workers, *[(adapter.key(each), addresses[name] % ALIGNMENT) for name, each in arrays.items()]
    if (launch := executor.launches[key]) is None:
        layouts = {name: adapter.layout(each) for name, each in arrays.items()}
        problem = lower(layouts, {name: at % ALIGNMENT == 0 for name, at in addresses.items()})
        device = layouts["x"].device
        bids = planner.solve(devices.named(device), problem)
        launch = bids[0].bind(values) if bids else None, adapter.context(device, workers)
        executor.launches.put(key, launch, executor.BYTES_PER_LAUNCH)
    program, context = launch
    if program:
        program(addresses, context())
    return program is not None
