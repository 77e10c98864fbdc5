"""Element-wise steps, such as those before and after a problem's sums, as a small typed tree.

A new operation is a row here, a function in `_cpu/expression.py` and one in `_gpu/cuda/elementwise.cuh`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from faltung._core.dtypes import complex_of, real_of

# Each operation's dtype, from those of its arguments.
_RESULT_DTYPES: dict[str, Callable[..., str]] = {
    "abs": real_of,
    "relu": real_of,
    "multiply_add": lambda factor, value, term: value,
    "isnan": lambda value: "bool",
    "nan_where": lambda condition, value: value,
    # To omit NaN, a sample carries its share of the weight: it becomes x + 1j, or 0 if it is missing. Under
    # real weights, a sum's real part over its imaginary part is then the mean of the samples present.
    "mask_nan": complex_of,
    "renormalize": real_of,
}


class Expression(NamedTuple):
    name: str  # of the operation; or, without arguments, of an input
    dtype: str
    arguments: tuple["Expression", ...] = ()

    def nodes(self) -> Iterator["Expression"]:
        for argument in self.arguments:
            yield from argument.nodes()
        yield self

    @property
    def inputs(self) -> dict[str, str]:
        """Their dtypes by name, from left to right."""
        return {node.name: node.dtype for node in self.nodes() if not node.arguments}

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})" if self.arguments else self.name


def applied(operation: str, *arguments: Expression) -> Expression:
    return Expression(operation, _RESULT_DTYPES[operation](*(each.dtype for each in arguments)), arguments)


def uses(expression: Expression | None, operation: str) -> bool:
    return expression is not None and any(node.name == operation for node in expression.nodes())
