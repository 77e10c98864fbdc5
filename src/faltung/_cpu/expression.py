"""Writes the code of an expression. A value is a list of vectors: its real part, and any imaginary part."""

from collections.abc import Callable, Mapping
from math import inf, nan
from typing import TypeAlias

from faltung._core.expression import Expression
from faltung._cpu.builder import Value

Parts: TypeAlias = list[Value]


def evaluate(expression: Expression, inputs: Mapping[str, Parts]) -> Parts:
    if not expression.arguments:
        return inputs[expression.name]
    return _OPERATIONS[expression.name](*(evaluate(each, inputs) for each in expression.arguments))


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


_OPERATIONS: dict[str, Callable[..., Parts]] = {
    "abs": modulus,
    "relu": lambda value: [(value[0] < 0).select(0, value[0])],
    "multiply_add": multiply_add,
    "isnan": lambda value: [value[0] != value[0]],
    "nan_where": lambda condition, value: [condition[0].select(nan, value[0])],
    "mask_nan": _mask_nan,
    "renormalize": lambda sums: [sums[0] / sums[1]],
}
