"""The derivative of the activation and the pool, from sums that are computed again rather than kept.

Ties for a maximum share its gradient equally. The slope of ReLU, and of abs, at zero is zero.
"""

from math import prod
from typing import Any

import numpy as np

from faltung._call.filter import Filter
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._execute import auxiliary
from faltung._gradients.framework import Framework, operands_of_rank, with_unit_weight


def is_linear(spec: Spec) -> bool:
    return spec.activation is None and not spec.pools_by("max")


def vjp(framework: Framework, filter: Filter, sums: Filter, x: Any, g: Any) -> Any:
    """From the gradient of the result to that of z: the sums, as scale and bias leave them."""
    spec, z = filter.spec, _z(framework, filter, sums, x)
    # Where no compiler fuses the steps below, a device may have one kernel for them.
    is_eager = spec.pools_by("max") and spec.activation in (None, "relu") and framework.is_unrecorded(z, g)
    if is_eager and auxiliary.unpool(spec, z, g):
        return z
    return _Linearized(framework, spec, sums.spec.dtype, z).vjp(g)


def jvp(framework: Framework, filter: Filter, sums: Filter, x: Any, dz: Any) -> Any:
    """From a change of z to that of the result."""
    return _Linearized(framework, filter.spec, sums.spec.dtype, _z(framework, filter, sums, x)).jvp(dz)


def _z(framework: Framework, filter: Filter, sums: Filter, x: Any) -> Any:
    """The sums after scale and bias. None where the epilogue is linear, and so needs no look at x."""
    if is_linear(filter.spec):
        return None
    return framework.filter(Filter(sums.spec, sums.weights, operands_of_rank(filter)), x)


class _Linearized:
    """To first order, a result moves by `share` times the sum of `slope * dz` over its `live` sums."""

    def __init__(self, framework: Framework, spec: Spec, dtype: str, z: Any) -> None:
        self._framework, self._spec, self._dtype = framework, spec, dtype
        pool = prod(window.pool for window in spec.windows)
        self._slope: Any = None
        self._live: Any = None
        self._share: Any = 1 / pool if pool > 1 else None
        where, activation = framework.xp.where, spec.activation
        if activation == "abs":
            size = abs(z)
            self._slope, z = self._in_windows(z / where(size > 0, size, 1)), size
        elif activation == "silu":
            decay = framework.xp.exp(where(z < 0, z, -z))  # which cannot overflow
            gate, rest = (where(side, decay, 1) / (1 + decay) for side in (z < 0, z >= 0))
            self._slope, z = self._in_windows(gate * (1 + z * rest)), z * gate
        if spec.pools_by("max"):
            # Not the call's own result: another tile or type may have rounded that differently.
            top = self._by_result(self._pooled(z, "max"))
            self._live = self._in_windows(z) >= top
            ties = self._by_result(self._pooled(self._live.reshape(z.shape), "mean"))
            self._share = where(top > 0 if activation == "relu" else ties > 0, self._share / ties, 0)
        elif activation == "relu":
            self._live = self._in_windows(z > 0)

    def vjp(self, g: Any) -> Any:
        if self._slope is self._live is self._share is None:
            return g
        g = self._by_result(g)
        if self._share is not None:
            g = g * self._share
        if self._live is not None:
            g = self._framework.xp.where(self._live, g, 0)
        if self._slope is not None:
            g = g * self._slope
        return self._framework.xp.broadcast_to(g, self._window_shape(full=True)).reshape(
            self._spec.sums_shape
        )

    def jvp(self, dz: Any) -> Any:
        dz = self._in_windows(dz)
        if self._slope is not None:
            dz = (dz * self._slope.conj()).real
        if self._live is not None:
            dz = self._framework.xp.where(self._live, dz, 0)
        if self._share is not None:
            ends = np.cumsum([1 + (window.pool > 1) for window in self._spec.windows]).tolist()
            inner = [end - 1 for end, window in zip(ends, self._spec.windows, strict=True) if window.pool > 1]
            dz = dz.sum(tuple(inner), keepdims=True) * self._share
        return dz.reshape(self._spec.shape)

    def _pooled(self, values: Any, pool_op: str) -> Any:
        pooling = self._spec.after_sums()._replace(
            activation=None, pool_op=pool_op, dtype=dtypes.real_of(self._dtype), method="direct"
        )
        return with_unit_weight(self._framework, pooling, values)

    def _window_shape(self, full: bool) -> tuple[int, ...]:
        """Each pooled axis as two: the windows, then the sums within one."""
        shape: list[int] = []
        for window in self._spec.windows:
            shape += [window.outputs] + [window.pool if full else 1] * (window.pool > 1)
        return tuple(shape)

    def _in_windows(self, sums: Any) -> Any:
        return sums.reshape(self._window_shape(full=True))

    def _by_result(self, results: Any) -> Any:
        return results.reshape(self._window_shape(full=False))
