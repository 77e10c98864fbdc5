"""A call without its x and out, and the warm path that applies it to arrays in memory."""

from collections.abc import Hashable
from math import prod
from typing import Any

from faltung._arrays import kind_of, kinds
from faltung._arrays.kind import Kind
from faltung._call.given import copied, fingerprint, is_resident, parts
from faltung._call.options import Options
from faltung._call.prepare import Prepared, prepare
from faltung._call.spec import Spec, as_numpy, meta, resolve
from faltung._core.problem import ALIGNMENT
from faltung._core.recent import Recent

_ARRAYS = ("weights", "scale", "bias")

# Prepared calls are charged for what they may hold: a spectrum can be many times the size of its weights.
_BYTES_PER_CALL = 1 << 18
_BYTES_PER_WEIGHT = 256
_MOST_WEIGHTS_KEPT = 1 << 21
_prepared: Recent[Prepared] = Recent(1 << 26)


class Filter:
    __slots__ = ("bias", "options", "scale", "weights")

    def __init__(self, weights: Any, scale: Any, bias: Any, options: Options) -> None:
        self.weights = weights
        self.scale = scale
        self.bias = bias
        self.options = options

    def replace(self, **changes: Any) -> "Filter":
        """A filter with other `weights`, `scale` or `bias`, or other options."""
        weights, scale, bias = (changes.pop(name, getattr(self, name)) for name in _ARRAYS)
        return Filter(weights, scale, bias, self.options._replace(**changes))

    def snapshot(self) -> "Filter":
        """The same filter with its own copies of the values, on the host, for calls that run later."""
        weights, scale, bias = (copied(name, getattr(self, name)) for name in _ARRAYS)
        return Filter(weights, scale, bias, self.options.frozen())

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The weights or their factors, then scale and bias."""
        return *parts(self.weights), self.scale, self.bias

    @property
    def is_resident(self) -> bool:
        return any(map(is_resident, self.arrays))

    def spec(self, x: Any, out: Any = None) -> Spec:
        """Checks the call. Of each array it reads only `shape` and `dtype`."""
        return resolve(
            meta("x", x),
            meta("weights", self.weights),
            meta("scale", self.scale),
            meta("bias", self.bias),
            None if out is None else meta("out", out),
            self.options,
        )

    def execute(self, x: Any, out: Any = None) -> Any:
        """Filters an array that an adapter can address, on the device where it lies."""
        kind = kinds.get(type(x)) or kind_of(x)
        if kind is None:
            return self.execute(as_numpy("x", x), out)
        address = kind.address(x)
        arrays = kind.key(x), address % ALIGNMENT, None if out is None else _out_key(out)
        return self.prepared(arrays, kind, x, out).run(self, x, address, out)

    def prepared(self, arrays: Hashable, kind: Kind, x: Any, out: Any) -> Prepared:
        """The prepared call for x and out, whose layouts `arrays` stands for."""
        options = self.options
        key: Any = (
            arrays,
            fingerprint("weights", self.weights),
            fingerprint("scale", self.scale),
            fingerprint("bias", self.bias),
            options,
            # 2.0 and True hash as 2 and 1, but are not accepted in their place.
            (type(options.stride), type(options.dilation), type(options.pool), type(options.workers)),
        )
        try:
            found = _prepared.get(key)
        except TypeError:
            return self._hashable(x, out).prepared(arrays, kind, x, out)
        if found is None:
            if hasattr(options.cval, "requires_grad"):  # a tensor is hashed by identity, but may change
                return self._hashable(x, out).prepared(arrays, kind, x, out)
            found = prepare(self, kind, x, out)
            weights = sum(prod(meta("weights", part).shape) for part in parts(self.weights))
            if weights <= _MOST_WEIGHTS_KEPT:
                _prepared.put(key, found, _BYTES_PER_CALL + _BYTES_PER_WEIGHT * weights)
        return found

    def _hashable(self, x: Any, out: Any) -> "Filter":
        options = self.options.frozen()
        try:
            hash(options)
        except TypeError:
            self.spec(x, out)  # names the argument at fault
            raise
        return Filter(self.weights, self.scale, self.bias, options)


def _out_key(out: Any) -> Hashable:
    kind = kind_of(out)
    if kind is None:
        raise TypeError(f"out is a {type(out).__name__}; it takes an array of the same kind as x")
    if not kind.is_writable(out):
        raise ValueError("out is read-only; it takes an array that can be written")
    return kind.key(out), kind.address(out) % ALIGNMENT
