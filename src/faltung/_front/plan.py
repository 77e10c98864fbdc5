"""What `faltung.plan` returns."""

from collections.abc import Hashable
from typing import Any

from faltung._arrays import kind_of
from faltung._arrays.kind import Kind
from faltung._call.filter import Filter
from faltung._call.prepare import Prepared, prepare
from faltung._call.spec import Spec, as_numpy, meta
from faltung._core.method import Bid
from faltung._core.problem import ALIGNMENT
from faltung._routes import apply, in_memory, is_compiling, route_for, runs_where_it_lies


class _Pinned(Filter):
    """A filter whose values cannot change. It forgets no prepared call: a CUDA graph may point into one."""

    __slots__ = ("_calls", "_device", "_x")

    def __init__(self, filter: Filter, x: Any, out: Any) -> None:
        own = filter.replace(dtype=filter.spec(x, out).dtype).snapshot()
        super().__init__(own.weights, own.scale, own.bias, own.options)
        self._x = meta("x", x)
        self._device: str | None = None
        self._calls: dict[Hashable, Prepared] = {}

    def check(self, x: Any) -> None:
        if (got := meta("x", x)) != self._x:
            error = ValueError if got.shape != self._x.shape else TypeError
            raise error(
                f"x has shape {got.shape} and type {got.dtype}; "
                f"this plan takes {self._x.shape} and {self._x.dtype}"
            )

    def spec(self, x: Any, out: Any = None) -> Spec:
        """Routes that cut x up ask for this, and never reach `prepared`."""
        self.check(x)
        return super().spec(x, out)

    def prepared(self, arrays: Hashable, kind: Kind, x: Any, out: Any) -> Prepared:
        found = self._calls.get(arrays)
        if found is None:
            self.check(x)
            device = kind.layout(x).device
            self._device = self._device or device
            if device != self._device:
                raise ValueError(f"x is on {device}; this plan takes arrays on {self._device}")
            found = self._calls.setdefault(arrays, prepare(self, kind, x, out))
        return found


class Plan:
    """A correlation or convolution, prepared for arrays of one shape, type and device. Call it; print it."""

    __slots__ = ("_direct_class", "_filter", "_heading", "_ranking")

    def __init__(self, filter: Filter, x: Any, out: Any) -> None:
        if not hasattr(x, "dtype"):
            x = as_numpy("x", x)
        self._filter = _Pinned(filter, x, out)
        self._ranking: tuple[Bid, ...] = ()
        self._direct_class: type | None = None  # of arrays that need no route
        spec, source = self._filter.spec(x), meta("x", x)
        self._heading = (
            f"{filter.options.op} {source.dtype} {source.shape} with weights "
            f"{meta('weights', filter.weights).shape} -> {spec.dtype} {spec.shape}"
        )
        kind = kind_of(x)
        if kind and runs_where_it_lies(self._filter, x):
            arrays = kind.key(x), kind.address(x) % ALIGNMENT, None
            self._ranking = self._filter.prepared(arrays, kind, x, None).ranking
            self._heading += f" on {kind.layout(x).device}"
            self._direct_class = type(x) if route_for(x, None) is in_memory else None

    def __call__(self, x: Any, out: Any = None) -> Any:
        compiling = is_compiling()
        if not compiling and out is None and type(x) is self._direct_class:
            return self._filter.execute(x)
        if compiling or not self._ranking:  # otherwise it is checked once for each layout
            self._filter.check(x)
        return apply(self._filter, x, out)

    def __repr__(self) -> str:
        lines = [self._heading]
        if self._ranking:
            winner, *others = self._ranking
            forced = self._filter.options.method != "auto"
            reason = (
                "it was asked for" if forced else "the lowest modelled cost" if others else "the only bid"
            )
            lines += [
                f"  method: {winner.family} ({winner.summary})",
                f"  passes over memory: {winner.passes}",
                f"  why: {reason}, {winner.seconds * 1e6:,.0f} us",
                *(f"  against: {bid.family}, {bid.seconds * 1e6:,.0f} us ({bid.summary})" for bid in others),
            ]
        return "\n".join(lines)
