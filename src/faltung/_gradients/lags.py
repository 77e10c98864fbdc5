"""The gradient of a correlation in its weights, for arrays in memory: each tap's samples, summed against g.

It is stated as the `Problem` that it is the gradient of. g lies where that problem's result would, and is
read; the lags lie where its weights would, and are written.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from faltung._arrays import kind_of
from faltung._arrays.kind import Kind, Layout
from faltung._call.filter import Filter
from faltung._call.lowering import memory_order
from faltung._call.options import Options
from faltung._call.spec import Meta, Spec
from faltung._core import devices
from faltung._core.problem import ALIGNMENT, Problem, packed_steps, simplified


class Lags(NamedTuple):
    shape: tuple[int, ...]  # the weights', at the rank of x and g
    options: Options  # of a plain correlation, whose `dtype` is that of the sums and of the lags

    def spec(self, x: Any) -> Spec:
        return Filter(Meta(self.shape, self.options.dtype), 1, 0, self.options).spec(x)

    def execute(self, x: Any, g: Any, out: Any = None) -> Any:
        """`g` is not empty. `out`, like the result, is C-contiguous."""
        kind = kind_of(x)
        assert kind
        x, g = (each if kind.is_plain(each) else kind.copy(each) for each in (x, g))
        aligned = kind.address(x) % ALIGNMENT == 0, kind.address(g) % ALIGNMENT == 0
        return _prepared(self, kind, kind.layout(x), kind.layout(g), aligned)(x, g, out)


@lru_cache(maxsize=256)
def _prepared(
    lags: Lags, kind: Kind, x: Layout, g: Layout, aligned: tuple[bool, bool]
) -> Callable[[Any, Any, Any], Any]:
    spec, dtype = lags.spec(x), lags.options.dtype
    x_steps, g_steps, own_steps = (
        [step * (length > 1) for length, step in zip(shape, steps, strict=True)]
        for shape, steps in (x[:2], g[:2], (lags.shape, packed_steps(lags.shape)))
    )
    axes = simplified(
        spec.windows[axis]._replace(
            x_step=x_steps[axis],
            out_step=g_steps[axis],
            tap_step=own_steps[axis] * (axis in spec.axes),
            kernel_step=own_steps[axis] * (axis not in spec.axes),
        )
        for axis in memory_order(spec, x)
    )
    problem = Problem(axes, x.dtype, dtype, dtype, g.dtype, x_aligned=aligned[0], out_aligned=aligned[1])
    back_end = import_module("faltung._cpu.lags" if x.device == "cpu" else "faltung._gpu.lags")
    program = back_end.bind(problem, spec.cval, devices.named(x.device))
    allocate = kind.allocator(lags.shape, range(len(lags.shape)), dtype, x.device)
    context = kind.context(x.device, lags.options.workers)

    def run(x: Any, g: Any, out: Any) -> Any:
        out = allocate() if out is None else out
        program(kind.address(x), kind.address(g), kind.address(out), context())
        return out

    return run
