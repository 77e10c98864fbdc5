"""Writes the code of an expression. A value is a list of vectors: its real part, and any imaginary part."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf
from typing import TypeAlias

from faltung._core import dtypes
from faltung._core.expression import CONVERSIONS, Expression, nodes
from faltung._cpu import ufuncs
from faltung._cpu.builder import Code, Value
from faltung._cpu.elements import narrowed, stored_dtype, widened

Parts: TypeAlias = list[Value]


def evaluate(expression: Expression, inputs: Mapping[str, Parts]) -> Parts:
    return evaluate_all([expression], inputs)[0]


def evaluate_all(
    expressions: Iterable[Expression], inputs: Mapping[str, Parts], like: Value | None = None
) -> list[Parts]:
    """Literals get the lanes of `like`, or else of the first input."""
    expressions, like = list(expressions), next(iter(inputs.values()))[0] if like is None else like
    values: dict[Expression, Parts] = {}
    for node in nodes(expressions):
        arguments = [values[each] for each in node.arguments]
        if node.literal is not None:
            values[node] = [
                _converted(like.code.constant(node.literal, "float64", like.lanes), "float64", node)
            ]
        elif not arguments:
            values[node] = inputs[node.name]
        elif node.name in _ON_PARTS:
            values[node] = _ON_PARTS[node.name](*arguments)
        elif node.name in CONVERSIONS:
            values[node] = [_converted(arguments[0][0], node.arguments[0].dtype, node)]
        else:
            reals = [parts[0] for parts in arguments]
            values[node] = [_ON_REALS.get(node.name, partial(ufuncs.call, node.name))(*reals)]
    return [values[each] for each in expressions]


def is_called(node: Expression) -> bool:
    """Whether it is always left to one of NumPy's loops."""
    return bool(node.arguments) and node.name not in (*_ON_PARTS, *_ON_REALS, *CONVERSIONS)


def load(address: Value, dtype: str, lanes: int) -> Value:
    """Real elements, as expressions hold them."""
    stored = address.load(stored_dtype(dtype), lanes)
    return stored != 0 if dtype == "bool" else stored


def store(address: Value, value: Value) -> None:
    address.store(value.to("uint8") if value.dtype == "bool" else value)


def broadcast(code: Code, address: Value, dtype: str, lanes: int) -> Parts:
    """The one element at this address, in every lane."""
    return code.matched(load(address, dtype, 0), lanes=lanes)


def _converted(value: Value, dtype: str, node: Expression) -> Value:
    if dtype in ("float16", "bfloat16"):
        value = widened(value, dtype, "float32")
    if node.name in ("wrap", "saturate") or node.dtype in ("float16", "bfloat16"):
        return narrowed(value, node.dtype, node.name)
    if node.dtype == "bool":
        return value != 0
    if not (value.is_float and dtypes.is_integer(node.dtype)):
        return value.to(node.dtype)
    # As in NumPy, a float that is out of range keeps the low bits of a wider integer.
    if node.dtype == "uint64":
        value = (value < 2.0**63).select(value, value - 2.0**64)
    return value.to("int32" if dtypes.limits(node.dtype)[1] < 2**31 else "int64").frozen().to(node.dtype)


def multiply_add(factor: Parts, value: Parts, term: Parts) -> Parts:
    if len(value) == 1:
        return [term[0].plus_product(value[0], factor[0])]
    real, imaginary = value
    return [
        term[0].plus_product(real, factor[0]).plus_product(imaginary, -factor[1]),
        term[1].plus_product(imaginary, factor[0]).plus_product(real, factor[1]),
    ]


def modulus(value: Parts) -> Parts:
    """It squares neither part, which could overflow or underflow."""
    if len(value) == 1:
        return [abs(value[0])]
    a, b = map(abs, value)
    large, small = a.max(b), b.min(a)
    ratio = (large == small).select(1, small / large)
    is_infinite = (a == inf) | (b == inf)  # even beside a NaN
    return [is_infinite.select(inf, large * (ratio * ratio + 1).intrinsic("sqrt"))]


def _mask_nan(value: Parts) -> Parts:
    (x,) = value
    known, zero = x == x, x.code.constant(0, x.dtype, x.lanes)
    return [known.select(x, zero), known.select(1, zero)]


def _power(base: Value, exponent: Value) -> Value:
    """The exponent comes at run time, so that a new one compiles nothing."""
    code, result = base.code, base.code.variable(base * base)
    with code.when((exponent != 2).any()):
        if not base.is_float:  # NumPy's loop would raise for a negative one
            result.value = ufuncs.call("power", base, exponent.max(0))
        for is_other in code.branches((exponent != 0.5).any()) if base.is_float else ():
            result.value = ufuncs.call("power", base, exponent) if is_other else base.intrinsic("sqrt")
    return result.value


def _sign(value: Value) -> Value:
    return (value > 0).select(1, (value < 0).select(-1, value))


_ON_PARTS: dict[str, Callable[..., Parts]] = {
    "abs": modulus,
    "hypot": lambda a, b: modulus([*a, *b]),
    "relu": lambda value: [(value[0] < 0).select(0, value[0])],
    "multiply_add": multiply_add,
    "mask_nan": _mask_nan,
    "renormalize": lambda sums, on_zeros=(): [sums[0] / sum(on_zeros, sums[1])],
    "weight_used": lambda sums, on_zeros=(): [sum(on_zeros, sums[1])],
    "where": lambda condition, value, other: [condition[0].select(value[0], other[0])],
}
# NumPy's own loops do the rest.
_ON_REALS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a | b if a.dtype == "bool" else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": _power,
    "negative": operator.neg,
    "absolute": lambda a: a if a.is_unsigned else abs(a),
    "sign": _sign,
    "minimum": lambda a, b: (a != a).select(a, a.min(b)),
    "maximum": lambda a, b: (a != a).select(a, a.max(b)),
    "fmin": lambda a, b: (b != b).select(a, a.min(b)),
    "fmax": lambda a, b: (b != b).select(a, a.max(b)),
    "copysign": lambda a, b: a.intrinsic("copysign", b),
    **{name: operator.methodcaller("intrinsic", name) for name in ("floor", "ceil", "trunc", "rint", "sqrt")},
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": lambda a: a ^ -1,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": lambda a: a != a,
}
