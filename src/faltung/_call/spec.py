"""What a call means: its arguments checked, and turned into a window for each axis and a result type.

This needs only shapes and types, so it serves lazy and traced arrays as well as those in memory.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from faltung._call.options import Options, choice, integer, number, pad_pairs, per_axis, type_name
from faltung._call.separable import factors_of
from faltung._core import devices, dtypes
from faltung._core.method import FAMILIES
from faltung._core.problem import BOUNDARIES, Axis

# Keeps every position in a padded axis, and their products with a step, far inside 64 bits.
_LONGEST_AXIS = 2**48


class Meta(NamedTuple):
    """An argument's shape and type."""

    shape: tuple[int, ...]
    dtype: str


def meta(argument: str, value: Any) -> Meta:
    """The shape and type of an array of any library, a `Separable`, a list or a number."""
    if factors := factors_of(value):
        types = {meta(argument, factor).dtype for factor in factors}
        return Meta(value.shape, types.pop() if len(types) == 1 else _promoted(types))
    if not hasattr(value, "dtype"):
        value = as_numpy(argument, value)
    return Meta(tuple(value.shape), type_name(value.dtype, argument))


def as_numpy(argument: str, value: Any) -> Any:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{argument} is not an array of numbers: {error}") from None


def _promoted(types: set[str]) -> str:
    name = np.result_type(*("float32" if name == "bfloat16" else name for name in types)).name
    # NumPy takes uint64 with a signed type to float64, but sums of integers are exact modulo 2^64.
    return "int64" if name == "float64" and all(map(dtypes.is_integer, types)) else name


class Spec(NamedTuple):
    """Axes are the result's. It has more than x where a bank of kernels adds leading ones."""

    windows: tuple[Axis, ...]  # one for each axis of the result, without steps
    axes: tuple[int, ...]  # the filtered ones, in the order given
    weight_axes: tuple[int, ...]  # the axis that each dimension of the weights lies along
    dtype: str
    integral: bool  # data, weights and every later step keep to integers
    is_complex: bool  # the sums are
    cval: complex  # 0 where no boundary uses it

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(window.outputs for window in self.windows)


def resolve(x: Meta, weights: Meta, scale: Meta, bias: Meta, out: Meta | None, options: Options) -> Spec:
    """Raises ValueError or TypeError for arguments that make no sense together."""
    options = options.frozen()
    _check_choices(options)
    axes, weight_axes, rank = _place_weights(x.shape, weights.shape, options.axes)
    lengths = (1,) * (rank - len(x.shape)) + x.shape
    sizes = dict(zip(weight_axes, weights.shape, strict=True))
    filtered = _windows([lengths[a] for a in axes], [sizes[a] for a in axes], options)
    windows = tuple(
        filtered[axes.index(a)] if a in axes else _batch(lengths[a], sizes.get(a, 1), x, weights)
        for a in range(rank)
    )
    per_channel = tuple(1 if a in axes else window.outputs for a, window in enumerate(windows))
    _check_per_channel("scale", scale.shape, per_channel, len(x.shape))
    _check_per_channel("bias", bias.shape, per_channel, len(x.shape))

    cval = number("cval", options.cval)
    if all(window.boundary != "constant" for window in filtered):
        cval = 0
    pooled = any(window.pool > 1 for window in filtered)
    types = x.dtype, weights.dtype, scale.dtype, bias.dtype
    is_complex = any(map(dtypes.is_complex, types)) or cval.imag != 0
    integral = (
        all(map(dtypes.is_integer, types))
        and not is_complex
        and cval.real % 1 == 0
        and not (pooled and options.pool_op == "mean")
        and options.nan == "propagate"
    )
    if is_complex and options.activation == "relu":
        raise TypeError('activation is "relu", which needs real values; complex ones take None or "abs"')
    complex_result = is_complex and options.activation != "abs"
    if complex_result and pooled and options.pool_op == "max":
        raise TypeError('pool_op is "max", which needs real values; complex ones take "mean"')
    dtype = _result_type(x.dtype, out, options, integral, complex_result, is_complex)
    spec = Spec(windows, axes, weight_axes, dtype, integral, is_complex, cval if is_complex else cval.real)
    if out is not None and out.shape != spec.shape:
        raise ValueError(f"out has shape {out.shape}; it takes the result's shape, {spec.shape}")
    return spec


def _check_choices(options: Options) -> None:
    choice("op", options.op, ("correlate", "convolve"))
    choice("nan", options.nan, ("propagate", "omit"))
    choice("activation", options.activation, (None, "relu", "abs"))
    choice("pool_op", options.pool_op, ("max", "mean"))
    choice("method", options.method, ("auto", *FAMILIES))
    if options.device is not None:
        devices.checked(options.device)
    if options.workers is not None:
        integer("workers", options.workers, 1)


def _place_weights(
    x: tuple[int, ...], weights: tuple[int, ...], axes: Any
) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """The filtered axes, the axis of each dimension of the weights, and the result's rank."""
    if 0 in weights:
        raise ValueError(f"weights has shape {weights}; it takes at least one value")
    if axes is None:
        if len(weights) != len(x):
            raise ValueError(
                f"axes is None, with weights of shape {weights} and x of shape {x}; unless their ranks are "
                "equal it takes the axes to filter, so that channels are not mixed"
            )
        axes = tuple(range(len(x)))
    given = [integer("axes", axis) for axis in (axes if isinstance(axes, tuple) else (axes,))]
    if any(not -len(x) <= axis < len(x) for axis in given) or len({a % len(x) for a in given}) < len(given):
        raise ValueError(f"axes is {axes!r}; it takes distinct axes of x, which has {len(x)}")
    rank = max(len(x), len(weights))
    placed = tuple(axis % len(x) + rank - len(x) for axis in given)
    weight_axes = placed if len(weights) == len(placed) else tuple(range(rank - len(weights), rank))
    if not set(placed) <= set(weight_axes):
        raise ValueError(
            f"weights has shape {weights}; for axes={axes!r} it takes {len(placed)} dimensions, or enough to "
            f"cover those axes when aligned from the right with x of shape {x}"
        )
    return placed, weight_axes, rank


def _windows(lengths: Sequence[int], sizes: Sequence[int], options: Options) -> list[Axis]:
    count = len(lengths)
    positive = partial(integer, least=1)
    modes = per_axis("mode", options.mode, count, partial(choice, allowed=("same", "valid", "full")))
    boundaries = per_axis("boundary", options.boundary, count, partial(choice, allowed=BOUNDARIES))
    strides = per_axis("stride", options.stride, count, positive)
    dilations = per_axis("dilation", options.dilation, count, positive)
    pools = per_axis("pool", 1 if options.pool is None else options.pool, count, positive)
    if options.pad is not None and set(modes) - {"same"}:
        raise ValueError(f"pad is {options.pad!r} and mode is {options.mode!r}; give one or the other")
    pads = None if options.pad is None else pad_pairs(options.pad, count, options.crop)

    windows = []
    for index, (length, taps) in enumerate(zip(lengths, sizes, strict=True)):
        halo = (taps - 1) * dilations[index]
        left, right = pads[index] if pads else _padding(modes[index], options.op, halo)
        positions = length + left + right - halo
        cause = f"pad is {options.pad!r}" if pads else f"mode is {modes[index]!r}"
        if length == 0 and positions > 0:
            raise ValueError(f"x is empty along a filtered axis and {cause}; it takes at least one sample")
        if length > 0 and positions <= 0 and not options.crop:
            raise ValueError(
                f"{cause}, which leaves no results: the weights span {halo + 1} samples along an axis where "
                f"x has {length}; it takes more padding or smaller weights"
            )
        if max(length + left + right, halo) > _LONGEST_AXIS:
            raise ValueError(
                f"{cause} and dilation is {options.dilation!r}; a padded axis takes 2**48 samples"
            )
        sums = max(0, -(-positions // strides[index]))
        stride = strides[index] if sums > 1 else 1
        outputs = sums // pools[index]
        windows.append(
            Axis(length, outputs, taps, left, stride, dilations[index], boundaries[index], pools[index])
        )
    return windows


def _padding(mode: str, op: str, halo: int) -> tuple[int, int]:
    if mode == "same":
        left = (halo + 1) // 2 if op == "correlate" else halo // 2
        return left, halo - left
    return (halo, halo) if mode == "full" else (0, 0)


def _batch(length: int, kernels: int, x: Meta, weights: Meta) -> Axis:
    if 1 not in (length, kernels) and length != kernels:
        raise ValueError(
            f"weights has shape {weights.shape}; on the axes that are not filtered it takes lengths that "
            f"broadcast with x of shape {x.shape}"
        )
    length = kernels if length == 1 else length
    return Axis(length, length)


def _check_per_channel(argument: str, shape: tuple[int, ...], full: tuple[int, ...], x_rank: int) -> None:
    fits = all(n in (1, most) for n, most in zip(reversed(shape), reversed(full), strict=False))
    if shape and not (fits and x_rank <= len(shape) <= len(full)):
        raise ValueError(
            f"{argument} has shape {shape}; it takes a scalar, or an array of x's rank with length 1 on the "
            f"filtered axes, such as {full}"
        )


def _result_type(
    x_type: str, out: Meta | None, options: Options, integral: bool, complex_result: bool, is_complex: bool
) -> str:
    if options.dtype is not None:
        dtype, argument = type_name(options.dtype), "dtype"
        if out is not None and out.dtype != dtype:
            raise TypeError(f"out has type {out.dtype} and dtype is {dtype}; they take the same type")
    elif out is not None:
        dtype, argument = out.dtype, "out's type"
    elif is_complex:
        return dtypes.complex_of(dtypes.float_for(x_type)) if complex_result else dtypes.float_for(x_type)
    elif dtypes.is_integer(x_type):
        return "int64" if integral else dtypes.float_for(x_type)
    else:
        return x_type
    if complex_result and not dtypes.is_complex(dtype):
        raise TypeError(f"{argument} is {dtype}; a complex result takes complex64 or complex128")
    if options.nan == "omit" and dtypes.is_integer(dtype):
        raise TypeError(f'{argument} is {dtype}; nan="omit" takes a floating result, which can hold NaN')
    return dtype
