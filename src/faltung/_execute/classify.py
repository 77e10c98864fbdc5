"""A call's values: the few traits that planning needs, and then the buffers that the chosen problem reads."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.adapter import Layout
from faltung._call.filter import DEFAULT_OPERANDS, Filter
from faltung._call.operands import DeviceArray, Operand, as_operand, dtype_of
from faltung._call.separable import outer
from faltung._core import dtypes
from faltung._core.problem import Buffer, Problem, Values
from faltung._execute import precision
from faltung._execute.factors import balanced, factorize
from faltung._execute.lowering import Placement, Traits, memory_order, operand_dtype, weight_order


class Classified:
    def __init__(self, filter: Filter, x: Layout) -> None:
        spec = self._spec = filter.spec
        self.order = memory_order(spec, x)
        self.weights = [as_operand("weights", factor) for factor in filter.weights]
        operands = {name: as_operand(name, each) for name, each in filter.operands.items()}
        real, self._exact = precision.accumulator(spec, x.dtype, self.weights, operands)
        inputs, omits = filter.dtypes(x), spec.nan != "propagate"
        acc_dtype = dtypes.complex_of(real) if omits or spec.is_complex(inputs) else real

        # Kernels take all of the operands or none, which keeps their number down.
        is_identity = all(_is_constant(each, DEFAULT_OPERANDS[name]) for name, each in operands.items())
        defaults = () if is_identity else DEFAULT_OPERANDS.items()
        self.operands = {name: operands.get(name, np.asarray(default)) for name, default in defaults}

        self._host = [each for each in self.weights if not isinstance(each, DeviceArray)]
        is_complex = any(each.dtype.kind == "c" for each in self._host)
        self._weight_dtype = (
            dtype_of(self.weights[0]) if not self._host else acc_dtype if is_complex else real
        )
        self._factors = (
            self._found_factors(real) if self._host and spec.method not in ("direct", "fft") else None
        )
        self._cval = _loaded_cval(spec.cval, acc_dtype, omits)
        self.traits = Traits(
            self._weight_dtype,
            acc_dtype,
            self._rounding(inputs),
            separable=self._factors is not None,
            exact_integer=self._exact and not omits,
            finite_weights=all(np.isfinite(each).all() for each in self._host)
            and np.inf not in precision.extreme_products(self.weights),
            zero_cval=self._cval == 0,
        )

    @property
    def placements(self) -> tuple[tuple[Placement, ...], tuple[tuple[str, Placement], ...]]:
        """Of the weights, and of the operands."""
        operands = tuple([(name, _placement(each)) for name, each in self.operands.items()])
        return tuple(map(_placement, self.weights)), operands

    def values(self, problem: Problem) -> Values:
        weights = (
            self._addresses()
            if problem.device_weights
            else (problem.separable and self._factors) or self._dense()
        )
        return Values(weights, self._cval, {name: self._packed(each) for name, each in self.operands.items()})

    def _rounding(self, inputs: Sequence[str]) -> str:
        spec = self._spec
        if not dtypes.is_integer(spec.dtype):
            return "saturate"
        return "wrap" if dtypes.ITEMSIZE[spec.dtype] == 8 and spec.is_integral(inputs) else spec.rounding

    def _packed(self, operand: Operand) -> Buffer:
        if isinstance(operand, DeviceArray):
            return operand.address
        aligned = operand.reshape((1,) * (len(self.order) - operand.ndim) + operand.shape)
        return (
            aligned.transpose(self.order)
            .astype(operand_dtype(self._spec, self.traits.acc_dtype), "C")
            .ravel()
        )

    def _addresses(self) -> tuple[Buffer, ...]:
        """Of the first tap in each array of weights on a GPU, which in a convolution is the array's last."""
        spec, axes, found = self._spec, iter(self._spec.weight_axes), {}
        for factor in self.weights:
            assert isinstance(factor, DeviceArray)
            address, axis = factor.address, 0
            for length, step, axis in zip(factor.shape, factor.layout.steps, axes, strict=False):
                if spec.flip and axis in spec.axes:
                    address += (length - 1) * step * dtypes.ITEMSIZE[factor.dtype]
            found[axis] = address
        return tuple(found[axis] for axis in [axis for axis in self.order if axis in found] or found)

    def _oriented(self, weights: NDArray[Any], axes: Sequence[int]) -> NDArray[Any]:
        """Host weights, whose dimensions lie along `axes`, as a plain correlation's and in storage order."""
        spec = self._spec
        if weights.dtype.kind in "biu":
            weights = weights.astype(np.int64 if self._exact else np.float64)
        if spec.flip and axes:
            weights = weights[tuple([slice(None, None, -1 if axis in spec.axes else 1) for axis in axes])]
        if spec.conjugate:
            weights = weights.conj()
        return weights.transpose(
            [axes.index(axis) for axis in weight_order(spec, self.order) if axis in axes]
        )

    def _stated_factors(self) -> list[NDArray[Any]]:
        placed = dict(zip(self._spec.weight_axes, self._host, strict=True))
        factors = (self._oriented(placed[axis], [axis]) for axis in self.order if axis in placed)
        return [f if f.dtype.kind == "i" else f.astype(np.result_type(f, np.float64)) for f in factors]

    def _dense(self) -> tuple[Buffer]:
        if len(self._host) > 1:
            weights = outer(self._stated_factors())
        else:
            weights = self._oriented(self._host[0], self._spec.weight_axes)
        return (np.array(weights, self._weight_dtype, order="C").ravel(),)

    def _found_factors(self, real: str) -> tuple[Buffer, ...] | None:
        """A factor for each axis of more than one tap, if there are several such axes and one kernel."""
        taps = [count for axis in self.order if (count := self._spec.windows[axis].taps) > 1]
        if len(taps) < 2 or prod(each.size for each in self._host) != prod(taps):
            return None
        if len(self._host) > 1:
            stated = self._stated_factors()
            factors = [factor for factor in stated if factor.size > 1]
            factors[-1] = factors[-1] * prod(factor for factor in stated if factor.size == 1)
        else:
            dense = self._oriented(self._host[0], self._spec.weight_axes).reshape(taps)
            factors = list(factorize(dense, real) or ())
        if factors and not self._exact:
            factors = balanced(factors)
        if not factors or (real == "float32" and not all(map(precision.survives_float32, factors))):
            return None
        return tuple(np.array(factor, self._weight_dtype) for factor in factors)


def _placement(operand: Operand) -> Placement:
    return operand.layout if isinstance(operand, DeviceArray) else operand.shape


def _is_constant(operand: Operand, value: int) -> bool:
    return not isinstance(operand, DeviceArray) and operand.size == 1 and operand.item() == value


def _loaded_cval(cval: complex, acc_dtype: str, omits: bool) -> complex:
    if omits:
        return 0 if cval != cval else complex(cval.real, 1)
    return (int(cval.real) + 2**63) % 2**64 - 2**63 if acc_dtype == "int64" else cval
