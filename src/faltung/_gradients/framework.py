"""What the derivative rules need of a framework, and the plain forms in which they restate a call."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from faltung._call.filter import Filter
from faltung._call.operands import dtype_of, is_number
from faltung._call.spec import Spec
from faltung._core import dtypes

P = ParamSpec("P")
R = TypeVar("R")


class GradientSpec(NamedTuple):
    """What is static in a weight gradient."""

    spec: Spec  # of a plain correlation, whose dtype is that of the sums and of the gradient
    shape: tuple[int, ...]  # the weights', at the rank of x and g


class Framework(Protocol):
    """Operations that the framework records, so that it can differentiate, batch and compile them."""

    xp: Any  # the module with `where`, `exp`, `flip`, `maximum`, `concatenate` and their like

    def filter(self, filter: Filter, x: Any) -> Any: ...

    def weight_gradient(self, gradient: GradientSpec, x: Any, g: Any) -> Any: ...

    def is_unrecorded(self, *arrays: Any) -> bool:
        """Whether the arrays are in memory, and a kernel may work on them behind the framework's back."""

    def cast(self, values: Any, dtype: str, beside: Any) -> Any:
        """An array or a number as the framework's array of this dtype, on the device of `beside`."""

    def memory_order(self, array: Any) -> tuple[int, ...]:
        """The array's axes as it stores them, outermost first."""

    def add_at(self, array: Any, index: tuple[slice, ...], values: Any) -> Any:
        """The array with `values` added to a part of it. The original may be changed."""


def check_differentiable(spec: Spec) -> None:
    if spec.omits_nan:
        raise TypeError(
            f'nan is "{spec.nan}", but the call was recorded without gradients; record it with them'
        )
    if dtypes.is_integer(spec.dtype):
        raise TypeError(f"the result has type {spec.dtype}; a gradient takes a floating or complex dtype")


def memoized(derive: Callable[P, R]) -> Callable[P, R]:
    """Caches a function of specs and shapes alone. A call may take longer than a small kernel."""
    cached: Callable[..., R] = lru_cache(maxsize=256)(derive)

    @wraps(derive)
    def lookup(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return cached(*arguments, **keywords)
        except TypeError:  # a symbolic length has no hash
            return derive(*arguments, **keywords)

    return lookup


def sums_of(filter: Filter, x: Any) -> Filter:
    """The filter's sums and nothing after them, in the dtype that derivatives are computed in too."""
    return Filter(_sums(filter.spec, *filter.dtypes(x)), filter.weights)


@memoized
def _sums(spec: Spec, *inputs: str) -> Spec:
    real = dtypes.float_for(spec.dtype, spec.dtype if dtypes.is_integer(inputs[0]) else inputs[0])
    sums = spec.sums(dtypes.complex_of(real) if spec.is_complex(inputs) else real)
    return sums._replace(nan="propagate", method="direct" if spec.method == "direct" else "auto")


def with_unit_weight(framework: Framework, spec: Spec, x: Any, **operands: Any) -> Any:
    """x under a single weight of 1, made on its device: Inductor's CUDA graphs cannot hold host tensors."""
    one = framework.cast(1, "float32", x).reshape((1,) * len(spec.weight_axes))
    return framework.filter(Filter(spec, (one,), operands), x)


def of_rank(array: Any, rank: int) -> Any:
    """An array with leading axes of length 1, up to this rank. A number stays as it is."""
    missing = 0 if is_number(array) else rank - len(array.shape)
    return array.reshape((1,) * missing + tuple(array.shape)) if missing else array


def operands_of_rank(filter: Filter) -> dict[str, Any]:
    return {name: of_rank(each, len(filter.spec.windows)) for name, each in filter.operands.items()}


def summed_to(array: Any, shape: Sequence[int]) -> Any:
    """The adjoint of broadcasting an array of this shape."""
    if array.shape == shape:
        return array
    padded = (1,) * (array.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, length in enumerate(padded) if length != array.shape[axis])
    return (array.sum(axes, keepdims=True) if axes else array).reshape(tuple(shape))


def as_gradient_of(framework: Framework, primal: Any, gradient: Any, beside: Any) -> Any:
    """`gradient` in the shape and dtype of `primal`, on the device of `beside`."""
    dtype = dtype_of(primal)
    if dtypes.is_complex(dtype_of(gradient)) and not dtypes.is_complex(dtype):
        gradient = gradient.real
    return framework.cast(summed_to(gradient, primal.shape), dtype, beside)
