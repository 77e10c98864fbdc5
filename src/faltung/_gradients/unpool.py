"""The gradient of a max pool as one GPU kernel, for eager calls, where no compiler fuses its steps."""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from math import prod
from typing import Any

from faltung._arrays import kind_of
from faltung._arrays.kind import Kind, Layout
from faltung._core import devices
from faltung._core.problem import Axis, Problem, simplified

# The kernel gives each window to one thread, numbers them with 32 bits, and takes three pooled axes.
_MOST_SUMS_PER_WINDOW = 64
_MOST_WINDOWS = 2**31 - 1


def applies(z: Any, g: Any) -> bool:
    """`z` holds the sums of whole windows, and g a gradient for each window."""
    kind, windows = kind_of(z), prod(g.shape)
    pooled_axes = sum(sums > results for sums, results in zip(z.shape, g.shape, strict=True))
    is_small = (
        pooled_axes <= 3 and prod(z.shape) <= windows * _MOST_SUMS_PER_WINDOW and windows <= _MOST_WINDOWS
    )
    return is_small and kind is not None and not kind.on_host(z) and kind.is_plain(g)


def over(z: Any, g: Any, relu: bool) -> Any:
    """Overwrites z with its gradient."""
    kind = kind_of(z)
    assert kind
    _prepared(kind, kind.layout(z), kind.layout(g), relu)(z, g)
    return z


@lru_cache(maxsize=256)
def _prepared(kind: Kind, z: Layout, g: Layout, relu: bool) -> Callable[[Any, Any], None]:
    axes = [
        Axis(sums, results, pool=sums // results, x_step=z_step, out_step=g_step)
        for sums, results, z_step, g_step in zip(z.shape, g.shape, z.steps, g.steps, strict=True)
    ]
    axes.sort(key=lambda axis: -axis.x_step)
    problem = Problem(
        simplified(axes), z.dtype, z.dtype, z.dtype, g.dtype, activation="relu" if relu else None
    )
    program = import_module("faltung._gpu.unpool").bind(problem, devices.named(z.device))
    context = kind.context(z.device, None)
    return lambda z, g: program(kind.address(z), kind.address(g), context())
