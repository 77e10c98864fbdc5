"""Element-wise steps, such as those before and after a problem's sums, as a typed graph.

A new operation is a name here, a function in `_cpu/expression.py` and one in `_gpu/cuda/elementwise.cuh`.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from faltung._core.cache import cached_property
from faltung._core.dtypes import complex_of, real_of

# As NumPy's functions of these names, on real arguments of one dtype that is not a 16-bit float.
_KEEP_THE_DTYPE = (
    "add subtract multiply divide floor_divide remainder fmod power negative absolute sign "
    "minimum maximum fmin fmax copysign floor ceil trunc rint sqrt cbrt hypot "
    "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 "
    "sinh cosh tanh arcsinh arccosh arctanh bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"
)
_GIVE_BOOL = "less less_equal equal not_equal isnan"
UFUNCS = frozenset(f"{_KEEP_THE_DTYPE} {_GIVE_BOOL}".split())

# These take their dtype from the caller: a C cast, and the two kinds of `Problem.rounding`.
CONVERSIONS = "astype", "wrap", "saturate"

# Each operation's dtype, from those of its arguments.
_RESULT_DTYPES: dict[str, Callable[..., str]] = {
    **dict.fromkeys(_KEEP_THE_DTYPE.split(), lambda first, *others: first),
    **dict.fromkeys(_GIVE_BOOL.split(), lambda *any: "bool"),
    "where": lambda condition, value, other: value,
    # A filter's own steps, which also take complex values:
    "abs": real_of,
    "relu": real_of,
    "multiply_add": lambda factor, value, term: value,
    # To omit NaN, a sample carries its share of the weight: it becomes x + 1j, or 0 if it is missing. Under
    # real weights, a sum's real part over its imaginary part is then the mean of the samples present.
    # A second argument of the last two is the weight of any further samples, which are zeros.
    "mask_nan": complex_of,
    "renormalize": lambda sums, *on_zeros: real_of(sums),
    "weight_used": lambda sums, *on_zeros: real_of(sums),  # what "renormalize" divides by
}
_LITERAL = "="


class Expression:
    """Equal ones are one object. So a step that is used twice is done once, and comparing costs nothing."""

    name: str  # of the operation; or, without arguments, of an input or a literal
    dtype: str
    arguments: tuple["Expression", ...]

    def __new__(cls, name: str, dtype: str, arguments: tuple["Expression", ...] = ()) -> "Expression":
        if known := _known.get(key := (name, dtype, arguments)):
            return known
        new = super().__new__(cls)
        new.name, new.dtype, new.arguments = key
        return _known.setdefault(key, new)

    @property
    def literal(self) -> float | None:
        return float(self.name[1:]) if self.name.startswith(_LITERAL) else None

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The dtype of each input by name, from left to right."""
        return inputs_of([self])

    def __repr__(self) -> str:
        order = {node: index for index, node in enumerate(nodes([self]))}
        return "; ".join(
            f"{node.dtype} {node.name}{[order[each] for each in node.arguments]}" for node in order
        )


_known: WeakValueDictionary[tuple[Any, ...], Expression] = WeakValueDictionary()


def applied(operation: str, *arguments: Expression) -> Expression:
    return Expression(operation, _RESULT_DTYPES[operation](*(each.dtype for each in arguments)), arguments)


def converted(value: Expression, dtype: str, conversion: str = "astype") -> Expression:
    return value if value.dtype == dtype else Expression(conversion, dtype, (value,))


def literal(number: float, dtype: str) -> Expression:
    return Expression(f"{_LITERAL}{number}", dtype)


def nodes(roots: Iterable[Expression], ends: Container[Expression] = ()) -> list[Expression]:
    """Every node once, after its arguments. The search stops at the nodes in `ends`."""
    found: dict[Expression, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready or node in found or node in ends:
            found[node] = None
        else:
            pending += (node, True), *((each, False) for each in reversed(node.arguments))
    return list(found)


def inputs_of(roots: Iterable[Expression]) -> dict[str, str]:
    return {node.name: node.dtype for node in nodes(roots) if not node.arguments and node.literal is None}


def substituted(roots: Iterable[Expression], changes: Mapping[Expression, Expression]) -> list[Expression]:
    roots, new = list(roots), dict(changes)
    for node in nodes(roots, changes):
        if node not in changes:
            new[node] = Expression(node.name, node.dtype, tuple([new[each] for each in node.arguments]))
    return [new[root] for root in roots]


def uses(expression: Expression | None, operation: str) -> bool:
    return expression is not None and any(node.name == operation for node in nodes([expression]))
