"""The one way in for every front end: a call is resolved here, and handed to its route."""

import sys
from functools import partial
from typing import Any

from faltung._arrays import on_arrays, plain_classes
from faltung._call.resolve import resolve
from faltung._front.labelled import by_position
from faltung._routes.dispatch import dispatch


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
