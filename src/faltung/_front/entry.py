"""The one way in for every front end: a call is resolved here, and handed to its route."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

from faltung._arrays import on_arrays, plain_classes
from faltung._call.resolve import resolve
from faltung._front.labelled import by_position
from faltung._routes.dispatch import dispatch

Function = TypeVar("Function", bound=Callable[..., Any])


def run(x: Any, out: Any, options: tuple[Any, ...], weights: Any, scale: Any = 1, bias: Any = 0) -> Any:
    if is_compiling():
        import faltung._front.compiling as compiling

        return compiling.run(run, x, out, options, weights, scale, bias)
    if type(x) in plain_classes and (out is None or type(out) is type(x)):
        return dispatch(resolve(x, out, options, weights, scale, bias), x, out)
    if named := by_position(x, options, weights, scale, bias):
        naming, call = named
        return naming.applied(partial(on_arrays, partial(_resolved, *call)), call, x, out)
    return on_arrays(partial(_resolved, options, weights, scale, bias), x, out)


def _resolved(options: tuple[Any, ...], weights: Any, scale: Any, bias: Any, x: Any, out: Any) -> Any:
    return dispatch(resolve(x, out, options, weights, scale, bias), x, out)


def is_compiling() -> bool:
    """Whether torch.compile is tracing: it cannot read values, and would guard on every cache it saw."""
    try:
        return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()
    except AttributeError:  # an old PyTorch must not get in the way of other arrays
        return False


def breaks_the_graph(function: Function) -> Function:
    """Keeps torch.compile out of a function. It would put tensors in the place of the planner's arrays."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # The compiler skips a frame without arrays, such as that of `flush`, but still traces what it calls.
        if is_compiling() or "faltung._front.compiling" in sys.modules:
            from faltung._front.compiling import outside_the_graph

            return outside_the_graph(lambda: function(*arguments, **keywords))
        return function(*arguments, **keywords)

    return cast(Function, call)
