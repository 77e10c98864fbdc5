"""Pictures with alpha. Under non-negative weights a colour counts by its opacity:

    sum(weights) * filter(alpha * colour) / filter(alpha)

Where a window holds only clear pixels, it takes the plain sum of their colours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from faltung._call.filter import Filter
from faltung._call.spec import Spec
from faltung._files import limits
from faltung._files.coding import Derived
from faltung._files.contents import Wanted
from faltung._files.sink import Sink, sink_for

Transfer = tuple[Filter, Any, Sink]


def fill(
    wanted: Wanted, transfer: Callable[[Filter, Any, Sink], None], colour: Transfer, alpha: Transfer
) -> None:
    """Makes the two calls through `transfer`, and has the first heed the alpha that the second carries."""
    (filter, x, sink), (carry, opacity, _) = colour, alpha
    transfer(*alpha)
    source, total = wanted.source, _total(filter)
    is_weighted = total is not None and x.dtype.kind != "c" and not opacity.min() >= source.opaque
    if not (is_weighted or sink.premultiplied):
        transfer(*colour)
        return
    is_narrow = source.samples.dtype.itemsize == 1 and sink.array.dtype.itemsize <= 4
    passes = _Passes(wanted, transfer, "float32" if is_narrow else "float64")
    spec, carry = filter.spec, with_unit_weight(carry.spec, scale=1 / source.opaque)
    copy = with_unit_weight(carry.spec.along({}, spec.shape))
    if is_weighted:
        x = passes.weighted(Filter(spec.sums(spec.dtype), filter.weights), total, x, opacity, source.opaque)
        rest = spec.after_sums()
        filter = with_unit_weight(rest.along({}, spec.sums_shape), **filter.operands)
        if spec.sums_shape != spec.shape:
            unpooled = Filter(carry.spec.sums(spec.dtype), carry.weights, carry.operands)
            pooling = with_unit_weight(rest._replace(activation=None))
            x, filter = passes.pooled(pooling, passes.run(filter, x), passes.run(unpooled, opacity)), copy
    if sink.premultiplied:
        # A clear pixel that has a colour adds light to what is behind it. That is copied, as alpha is.
        glow = Derived(lambda c, a: np.where(a > 0, 0, c), passes.dtype, colour[1], opacity)
        in_colour = with_unit_weight(
            carry.spec.along({a: carry.spec.windows[a] for a in spec.axes}, spec.shape)
        )
        terms = passes.run(filter, x), passes.run(carry, opacity), passes.run(in_colour, glow)
        x, filter = Derived(lambda c, a, glow: c * a + glow, passes.dtype, *terms), copy
    transfer(filter, x, sink)


def with_unit_weight(spec: Spec, **operands: Any) -> Filter:
    return Filter(spec, (np.ones([spec.windows[axis].taps for axis in spec.axes]),), operands)


def _total(filter: Filter) -> Any:
    """The sum of each channel's weights; None unless they are all real, and none is negative."""
    if any(np.iscomplexobj(each) or not (each >= 0).all() for each in filter.weights):
        return None
    if len(filter.spec.weight_axes) == len(filter.spec.axes):
        return np.asarray(prod(each.sum(dtype=float) for each in filter.weights))
    return filter.weights[0].sum(filter.spec.axes, float, keepdims=True)


@dataclass(frozen=True)
class _Passes:
    """Steps whose results wait in scratch arrays for the next."""

    wanted: Wanted
    transfer: Callable[[Filter, Any, Sink], None]
    dtype: str

    def run(self, filter: Filter, x: Any) -> Any:
        results = limits.scratch(self.wanted.folder, filter.spec.shape, self.dtype)
        self.transfer(filter, x, sink_for(results))
        return results

    def weighted(self, linear: Filter, total: Any, x: Any, alpha: Any, opaque: int = 1) -> Derived:
        # A constant boundary is opaque. Alpha is missing wherever its colour is, so both sums omit the same.
        cover = linear.replace(cval=np.nan if np.isnan(linear.spec.cval) else 1)
        if linear.spec.upsamples:  # each result then has only some of the weights
            total = self.run(cover, Derived(lambda c: np.where(np.isnan(c), c, 1), self.dtype, x))
        return Derived(
            lambda colour, cover, plain, total: np.where(cover > 0, colour / cover * total, plain),
            self.dtype,
            self.run(linear, Derived(lambda c, a: c * (a / opaque), self.dtype, x, alpha)),
            self.run(cover, Derived(lambda c, a: np.where(np.isnan(c), c, a / opaque), self.dtype, x, alpha)),
            self.run(linear, x),
            total,
        )

    def pooled(self, pooling: Filter, x: Any, alpha: Any) -> Derived:
        if pooling.spec.pool_op == "mean":
            return self.weighted(pooling, np.ones(()), x, alpha)
        visible = self.run(pooling, Derived(lambda c, a: np.where(a > 0, c, -np.inf), self.dtype, x, alpha))
        return Derived(
            lambda visible, plain: np.where(visible == -np.inf, plain, visible),
            self.dtype,
            visible,
            self.run(pooling, x),
        )
