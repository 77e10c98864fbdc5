"""Checks a call's arguments, and turns them into a `Filter`. This happens once, on the way in.

It needs only shapes and dtypes, so it serves lazy and traced arrays as well as those in memory.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from faltung._arrays import as_array
from faltung._call.filter import Filter, Origin
from faltung._call.operands import Meta, common_dtype, dtype_of
from faltung._call.options import (
    Options,
    choice,
    device_name,
    dtype_name,
    integer,
    number,
    pad_pairs,
    per_axis,
)
from faltung._call.separable import factors_of
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._core.axis import BOUNDARIES, Axis
from faltung._core.cache import LRUCache
from faltung._core.method import FAMILIES
from faltung._core.planner import BidName

# Keeps every position in a padded axis, and their products with a step, far inside 64 bits.
_LONGEST_AXIS = 2**48
_MODES = ("same", "valid", "full", "causal")

_origins: LRUCache[Origin] = LRUCache(512)
_NO_OPERANDS: dict[str, Any] = {}


class Call(NamedTuple):
    """The arguments of `resolve` after x and out, for a front end that keeps them."""

    options: Options
    weights: Any
    scale: Any = 1
    bias: Any = 0


def resolve(
    x: Any, out: Any, options: tuple[Any, ...], weights: Any, scale: Any = 1, bias: Any = 0
) -> Filter:
    """`options` are the first fields of `Options`. Bad arguments raise ValueError or TypeError."""
    key: tuple[Any, ...]
    factors: tuple[Any, ...]
    if type(weights) is np.ndarray:
        factors, key = (weights,), (options, x.shape, x.dtype, weights.shape, weights.dtype)
    else:
        factors, key = (), (options, x.shape, x.dtype)
        for factor in factors_of(weights):
            factor = factor if type(factor) is np.ndarray else as_array("weights", factor)
            factors += (factor,)
            key += factor.shape, factor.dtype
    operands = _NO_OPERANDS
    if type(scale) is not int or scale != 1 or type(bias) is not int or bias != 0:
        operands = {}
        for name, value, default in ("scale", scale, 1), ("bias", bias, 0):
            cls = type(value)
            if cls is float or cls is complex or (cls is int and abs(value) < 2**63):
                if cls is not int or value != default:
                    operands[name] = value
                    key += name, cls
            else:
                operands[name] = value = as_array(name, value)
                key += name, value.shape, value.dtype
    if out is not None:
        if not hasattr(out, "dtype"):
            raise TypeError(f"out is a {type(out).__name__}; it takes an array of the same kind as x")
        key += "out", out.shape, out.dtype
    try:
        origin = _origins[key]
    except TypeError:  # a list, or a symbolic length
        origin = None
    if origin is None or not (origin.options is options or origin.spellings.include(options)):
        origin = _resolved(key, x, out, factors, operands)
    return Filter(origin.spec, factors, operands, origin)


def _resolved(key: tuple[Any, ...], *arrays: Any) -> Origin:
    """For a call that the cache did not have as it was spelled."""
    given = key[0] if isinstance(key[0], Options) else Options(*key[0])
    options = given.frozen()
    # A list has no hash, and a tensor's is its identity, while its values may change.
    is_constant = _hash(given) == _hash(options)
    key = key if is_constant else (options, *key[1:])
    if _hash(key) is None:
        return Origin(options, _spec(options, *arrays))
    origin = _origins[key]
    if origin is None:
        origin = _origins.put(key, Origin(given if is_constant else options, _spec(options, *arrays)), 1)
    elif is_constant or not origin.spellings.include(options):
        _spec(options, *arrays)  # raises, unless this spelling is as good
        origin.spellings.add(given if is_constant else options)
    return origin


def _hash(value: Any) -> int | None:
    try:
        return hash(value)
    except TypeError:
        return None


def _meta(argument: str, value: Any) -> Meta:
    return Meta(tuple(getattr(value, "shape", ())), dtype_of(value, argument))


def _spec(options: Options, x: Any, out: Any, factors: Sequence[Any], operands: Mapping[str, Any]) -> Spec:
    x, out = _meta("x", x), None if out is None else _meta("out", out)
    factors = [_meta("weights", each) for each in factors]
    operands = {name: _meta(name, each) for name, each in operands.items()}
    weights = Meta(sum((each.shape for each in factors), ()), common_dtype(each.dtype for each in factors))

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
    for name, operand in operands.items():
        _check_per_channel(name, operand.shape, per_channel, len(x.shape))
    cval = number("cval", options.cval)
    spec = Spec(
        windows,
        axes,
        weight_axes,
        x.dtype,
        flip=options.op == "convolve",
        conjugate=options.op == "correlate",
        cval=(cval if cval.imag else cval.real) if any(w.boundary == "constant" for w in filtered) else 0,
        nan=options.nan,
        activation=options.activation,
        pool_op=options.pool_op,
        rounding=options.rounding,
        wide=options.wide,
        fade_exception=options.fade_exception,
        method=options.method,
        device=None if options.device is None else device_name(options.device),
        workers=None if options.workers is None else integer("workers", options.workers, 1),
        reduction=options.reduction,
    )
    inputs = [each.dtype for each in (x, weights, *operands.values())]
    spec = spec._replace(dtype=_result_dtype(spec, inputs, out, options))
    if out is not None:
        spec.check_out(*out)
    return spec


def _check_choices(options: Options) -> None:
    choice("op", options.op, ("correlate", "convolve"))
    choice("nan", options.nan, ("propagate", "omit", "keep"))
    choice("activation", options.activation, (None, "relu", "abs", "silu"))
    choice("pool_op", options.pool_op, ("max", "mean"))
    if not isinstance(options.method, BidName):
        choice("method", options.method, ("auto", *FAMILIES))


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
    listed = axes if isinstance(axes, tuple) else (axes,)
    if any(isinstance(axis, str) for axis in listed):
        raise TypeError(f"axes is {axes!r}; it takes integers, or names where x is an xarray.DataArray")
    given = [integer("axes", axis) for axis in listed]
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
    modes = per_axis("mode", options.mode, count, partial(choice, allowed=_MODES))
    boundaries = per_axis("boundary", options.boundary, count, partial(choice, allowed=BOUNDARIES))
    strides = per_axis("stride", options.stride, count, positive)
    dilations = per_axis("dilation", options.dilation, count, positive)
    ups = per_axis("up", options.up, count, positive)
    pools = per_axis("pool", 1 if options.pool is None else options.pool, count, positive)
    if options.pad is not None and set(modes) - {"same"}:
        raise ValueError(f"pad is {options.pad!r} and mode is {options.mode!r}; give one or the other")
    pads = None if options.pad is None else pad_pairs(options.pad, count, options.crop)

    windows = []
    for index, (length, taps, up) in enumerate(zip(lengths, sizes, ups, strict=True)):
        halo = (taps - 1) * dilations[index]
        left, right = pads[index] if pads else _padding(modes[index], options.op, halo, up)
        if options.nan == "keep":
            is_same = modes[index] == "same" and (left, right) == _padding("same", options.op, halo, up)
            _check_own_samples(options, is_same, stride=strides[index], up=up, pool=pools[index])
        own = (length - 1) * up + 1
        positions = own + left + right - halo
        cause = f"pad is {options.pad!r}" if pads else f"mode is {modes[index]!r}"
        if length == 0 and positions > 0:
            raise ValueError(f"x is empty along a filtered axis and {cause}; it takes at least one sample")
        if length > 0 and positions <= 0 and not options.crop:
            raise ValueError(
                f"{cause}, which leaves no results: the weights span {halo + 1} samples along an axis where "
                f"x has {own}; it takes more padding or smaller weights"
            )
        if max(own + left + right, halo, up) > _LONGEST_AXIS:
            raise ValueError(
                f"{cause}, up is {options.up!r} and dilation is {options.dilation!r}; a padded axis takes "
                "2**48 samples"
            )
        # Any longer stride gives the same single sum, and might not fit an index.
        stride = strides[index] if strides[index] < positions else max(positions, 1)
        window = Axis(length, 0, taps, left, stride, dilations[index], boundaries[index], pools[index], up=up)
        windows.append(window.padded(right))
    return windows


def _check_own_samples(options: Options, is_same: bool, **steps: int) -> None:
    """That along one axis each result has a sample of its own, whose NaN it can keep."""
    faults = [name for name, step in steps.items() if step > 1]
    if not is_same:
        faults.insert(0, "mode" if options.pad is None else "pad")
    if faults:
        raise ValueError(
            f'{faults[0]} is {getattr(options, faults[0])!r}; nan="keep" takes mode "same" with no stride, '
            'up or pool, so that each result has a sample of its own. nan="omit" takes any'
        )


def _padding(mode: str, op: str, halo: int, up: int) -> tuple[int, int]:
    if mode == "causal":
        return halo, up - 1
    if mode == "same":
        left = (halo + 1) // 2 if op == "correlate" else halo // 2
        return left, halo - left + up - 1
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


def _result_dtype(spec: Spec, inputs: Sequence[str], out: Meta | None, options: Options) -> str:
    """`inputs` are the dtypes of x, and then of the other arrays."""
    x_dtype, is_complex = inputs[0], spec.is_complex(inputs)
    if is_complex and spec.activation in ("relu", "silu"):
        raise TypeError(
            f'activation is "{spec.activation}", which needs real values; complex ones take None or "abs"'
        )
    complex_result = is_complex and spec.activation != "abs"
    if complex_result and spec.pools_by("max"):
        raise TypeError('pool_op is "max", which needs real values; complex ones take "mean"')
    if options.dtype is not None:
        dtype, argument = dtype_name(options.dtype), "dtype"
    elif out is not None:
        dtype, argument = out.dtype, "out's type"
    elif is_complex:
        return dtypes.complex_of(dtypes.float_for(x_dtype)) if complex_result else dtypes.float_for(x_dtype)
    elif dtypes.is_integer(x_dtype):
        return "int64" if spec.is_integral(inputs) else dtypes.float_for(x_dtype)
    else:
        return x_dtype
    if complex_result and not dtypes.is_complex(dtype):
        raise TypeError(f"{argument} is {dtype}; a complex result takes complex64 or complex128")
    if spec.omits_nan and dtypes.is_integer(dtype):
        raise TypeError(
            f'{argument} is {dtype}; nan="{spec.nan}" takes a floating result, which can hold NaN'
        )
    return dtype
