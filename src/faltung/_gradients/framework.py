"""What the derivative rules need of a framework, and the plain forms in which they restate a call."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from faltung._call.filter import Filter
from faltung._call.options import Options
from faltung._call.separable import Separable
from faltung._call.spec import Spec, meta
from faltung._core import dtypes
from faltung._core.problem import Axis
from faltung._gradients.lags import Lags


class Framework(Protocol):
    """Operations that the framework records, so that it can differentiate, batch and compile them."""

    xp: Any  # the module with `where`, `flip`, `moveaxis`, `concatenate` and `broadcast_to`

    def filter(self, filter: Filter, x: Any) -> Any: ...

    def lags(self, lags: Lags, x: Any, g: Any) -> Any: ...

    def is_unrecorded(self, *arrays: Any) -> bool:
        """Whether the arrays are in memory, and a kernel may work on them behind the framework's back."""

    def cast(self, values: Any, dtype: str, beside: Any) -> Any:
        """An array or a number as the framework's array of this type, on the device of `beside`."""

    def spread(self, array: Any, distances: Sequence[int]) -> Any:
        """The elements moved that far apart along each axis, with zeros between them."""

    def add_at(self, array: Any, index: tuple[slice, ...], values: Any) -> Any:
        """The array with `values` added to a part of it. The original may be changed."""


def assembled(arrays: Sequence[Any], options: Options) -> Filter:
    """The inverse of `Filter.arrays`."""
    *parts, scale, bias = arrays
    return Filter(Separable(*parts) if len(parts) > 1 else parts[0], scale, bias, options)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex)


def check_differentiable(filter: Filter, spec: Spec) -> None:
    if filter.options.nan == "omit":
        raise TypeError('nan is "omit", but the call was recorded without gradients; record it with them')
    if dtypes.is_integer(spec.dtype):
        raise TypeError(f"the result has type {spec.dtype}; a gradient takes a floating or complex dtype")


def wide_type(spec: Spec, x: Any) -> str:
    """The type of the sums, which derivatives are computed in too."""
    x_type = meta("x", x).dtype
    types = [spec.dtype] if dtypes.is_integer(x_type) else [spec.dtype, x_type]
    real = "float64" if "float64" in map(dtypes.float_for, types) else "float32"
    return dtypes.complex_of(real) if spec.is_complex else real


def plain_options(filter: Filter, spec: Spec, x: Any) -> Options:
    """The call's sums and nothing after them, for an x of the result's rank."""
    method = "direct" if filter.options.method == "direct" else "auto"
    options = Options(
        filter.options.op, cval=spec.cval, dtype=wide_type(spec, x), method=method, crop=True
    )._replace(device=filter.options.device, workers=filter.options.workers)
    return along(options, spec.windows, spec.axes)


def along(options: Options, windows: Sequence[Axis], axes: Iterable[int]) -> Options:
    """The options that give exactly the sums of these windows, along `axes` alone."""
    axes = tuple(axes)
    chosen = [windows[axis] for axis in axes]
    return options._replace(
        axes=axes,
        pad=tuple((window.left, reach(window) - window.length) for window in chosen) or None,
        boundary=tuple(window.boundary for window in chosen),
        stride=tuple(window.stride for window in chosen),
        dilation=tuple(window.dilation for window in chosen),
    )


def reach(window: Axis) -> int:
    """The position after the last that any sum reads."""
    return (window.sums - 1) * window.stride + window.extent - window.left


def of_rank(array: Any, rank: int) -> Any:
    """The array with leading axes of length 1, up to this rank."""
    missing = rank - len(array.shape)
    return array.reshape((1,) * missing + tuple(array.shape)) if missing else array


def summed_to(array: Any, shape: Sequence[int]) -> Any:
    """The adjoint of broadcasting an array of this shape."""
    padded = (1,) * (array.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, length in enumerate(padded) if length != array.shape[axis])
    return (array.sum(axes, keepdims=True) if axes else array).reshape(tuple(shape))


def as_gradient_of(framework: Framework, primal: Any, gradient: Any, beside: Any) -> Any:
    """`gradient` in the shape and type of `primal`, on the device of `beside`."""
    shape, dtype = meta("x", primal)
    if dtypes.is_complex(meta("x", gradient).dtype) and not dtypes.is_complex(dtype):
        gradient = gradient.real
    return framework.cast(summed_to(gradient, shape), dtype, beside)


def unit_weight(framework: Framework, rank: int, beside: Any) -> Any:
    """A kernel of a single 1, on the device of `beside`: Inductor's CUDA graphs cannot hold host tensors."""
    return framework.cast(1, "float32", beside).reshape((1,) * rank)
