"""A resolved call with its weights and operands. It is only data: `_execute` and `_routes` apply it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from faltung._call.operands import dtype_of, is_number, to_host
from faltung._call.options import Options, Spellings
from faltung._call.spec import Spec

# What an operand is when a filter leaves it out.
DEFAULT_OPERANDS = {"scale": 1, "bias": 0}
_INTEGER_KEYWORDS = [
    Options._fields.index(name) for name in ("axes", "pad", "stride", "dilation", "pool", "workers", "up")
]


class Origin:
    """The keywords that a spec was resolved from. As a key it stands for the spec, and is quicker to hash."""

    def __init__(self, options: Options, spec: Spec) -> None:
        self.options, self.spec = options, spec
        self.spellings = Spellings(options, _INTEGER_KEYWORDS)


class Launches(dict[Hashable, Any]):
    """A plan's own, by the layouts of x and out. It forgets none, as a CUDA graph may point into one."""

    def __init__(self, check: Callable[[Any], None]) -> None:
        self.check = check  # raises for an x that the plan does not take
        self.device: str | None = None


class Filter:
    __slots__ = ("launches", "operands", "origin", "spec", "weights")

    def __init__(
        self,
        spec: Spec,
        weights: tuple[Any, ...],
        operands: Mapping[str, Any] = {},
        origin: Origin | None = None,
    ) -> None:
        self.spec = spec
        self.weights = weights  # one array, or the factors of a `Separable`
        self.operands = operands  # of the epilogue, by name
        self.origin = origin  # None once the spec has been changed
        self.launches: Launches | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Filter, (self.spec, self.weights, dict(self.operands))

    def replace(self, **changes: Any) -> "Filter":
        """With changes to the spec."""
        return Filter(self.spec._replace(**changes), self.weights, self.operands)

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The weights or their factors, then the operands."""
        return *self.weights, *self.operands.values()

    @property
    def arguments(self) -> tuple[str, ...]:
        """What the caller knows each of `arrays` as."""
        return *["weights"] * len(self.weights), *self.operands

    def with_arrays(self, arrays: Iterable[Any]) -> "Filter":
        """The inverse of `arrays`. Anything may stand in for them, such as a flag or a tangent for each."""
        arrays, count = tuple(arrays), len(self.weights)
        operands = dict(zip(self.operands, arrays[count:], strict=True))
        return Filter(self.spec, arrays[:count], operands, self.origin)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return tuple([length for factor in self.weights for length in getattr(factor, "shape", ())])

    @property
    def factor_axes(self) -> list[tuple[int, ...]]:
        """The axes that each of `weights` lies along."""
        axes = self.spec.weight_axes
        return [axes] if len(self.weights) == 1 else [(axis,) for axis in axes]

    def dtypes(self, x: Any) -> list[str]:
        return [dtype_of(each) for each in (x, *self.arrays)]

    def snapshot(self) -> "Filter":
        """With its own copies of the values, on the host, for calls that run later."""
        pairs = zip(self.arguments, self.arrays, strict=True)
        return self.with_arrays(
            each if is_number(each) else to_host(name, each).copy() for name, each in pairs
        )
