"""The derivative of the activation and the pool, from sums that are computed again rather than kept.

Ties for a maximum share its gradient equally. The slope of ReLU, and of abs, at zero is zero.
"""

from math import prod
from typing import Any

import numpy as np

from faltung._call.filter import Filter
from faltung._call.options import Options
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._gradients import unpool
from faltung._gradients.framework import Framework, unit_weight


def is_linear(filter: Filter, spec: Spec) -> bool:
    return filter.options.activation is None and not _takes_maxima(filter, spec)


def _takes_maxima(filter: Filter, spec: Spec) -> bool:
    return filter.options.pool_op == "max" and any(window.pool > 1 for window in spec.windows)


def pull(framework: Framework, filter: Filter, spec: Spec, plain: Filter, x: Any, g: Any) -> Any:
    """From the gradient of the result to that of z: the sums, as scale and bias leave them."""
    z, activation = _sums(framework, filter, spec, plain, x), filter.options.activation
    if (
        _takes_maxima(filter, spec)
        and activation != "abs"
        and framework.is_unrecorded(z, g)
        and unpool.applies(z, g)
    ):
        return unpool.over(z, g, relu=activation == "relu")
    return _Linearized(framework, filter, spec, plain, z).pull(g)


def push(framework: Framework, filter: Filter, spec: Spec, plain: Filter, x: Any, dz: Any) -> Any:
    """From a change of z to that of the result."""
    return _Linearized(framework, filter, spec, plain, _sums(framework, filter, spec, plain, x)).push(dz)


def _sums(framework: Framework, filter: Filter, spec: Spec, plain: Filter, x: Any) -> Any:
    """z; or None, without a look at x, where the derivative does not depend on it."""
    if is_linear(filter, spec):
        return None
    return framework.filter(plain.replace(scale=filter.scale, bias=filter.bias), x)


class _Linearized:
    """To first order, a result moves by `share` times the sum of `slope * dz` over its `live` sums."""

    def __init__(self, framework: Framework, filter: Filter, spec: Spec, plain: Filter, z: Any) -> None:
        self._framework, self._spec, self._type = framework, spec, plain.options.dtype
        pool = prod(window.pool for window in spec.windows)
        self._slope: Any = None
        self._live: Any = None
        self._share: Any = 1 / pool if pool > 1 else None
        where, activation = framework.xp.where, filter.options.activation
        if activation == "abs":
            size = abs(z)
            self._slope, z = self._in_windows(z / where(size > 0, size, 1)), size
        if _takes_maxima(filter, spec):
            # Not the call's own result: another tile or type may have rounded that differently.
            top = self._by_result(self._pooled(z, "max", filter.options))
            self._live = self._in_windows(z) >= top
            ties = self._by_result(self._pooled(self._live.reshape(z.shape), "mean", filter.options))
            self._share = where(top > 0 if activation == "relu" else ties > 0, self._share / ties, 0)
        elif activation == "relu":
            self._live = self._in_windows(z > 0)

    def pull(self, g: Any) -> Any:
        if self._slope is self._live is self._share is None:
            return g
        g = self._by_result(g)
        if self._share is not None:
            g = g * self._share
        if self._live is not None:
            g = self._framework.xp.where(self._live, g, 0)
        if self._slope is not None:
            g = g * self._slope
        sums = tuple(window.sums for window in self._spec.windows)
        return self._framework.xp.broadcast_to(g, self._window_shape(whole=True)).reshape(sums)

    def push(self, dz: Any) -> Any:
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

    def _pooled(self, values: Any, pool_op: str, options: Options) -> Any:
        axes = self._spec.axes
        pooling = Options(
            axes=axes,
            pool=tuple(self._spec.windows[axis].pool for axis in axes),
            pool_op=pool_op,
            dtype=dtypes.real_of(self._type),
            method="direct",
            workers=options.workers,
        )
        return self._framework.filter(
            Filter(unit_weight(self._framework, len(axes), values), 1, 0, pooling), values
        )

    def _window_shape(self, whole: bool) -> tuple[int, ...]:
        """Each pooled axis as two: the windows, then the sums within one."""
        shape: list[int] = []
        for window in self._spec.windows:
            shape += [window.outputs] + [window.pool if whole else 1] * (window.pool > 1)
        return tuple(shape)

    def _in_windows(self, sums: Any) -> Any:
        return sums.reshape(self._window_shape(whole=True))

    def _by_result(self, results: Any) -> Any:
        return results.reshape(self._window_shape(whole=False))
