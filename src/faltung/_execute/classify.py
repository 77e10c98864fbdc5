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
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._core.problem import Buffer, Problem, Values
from faltung._execute import precision
from faltung._execute.factors import balanced, factorize
from faltung._execute.lowering import Placement, Structure, Traits, memory_order, operand_dtype, weight_order
from faltung._execute.rounding import rounded

_DEFAULTS = {name: np.asarray(default) for name, default in DEFAULT_OPERANDS.items()}
# Narrower boxes cost less as any other weights, and smaller arrays less than planning for a box.
_LEAST_BOX_TAPS, _LEAST_BOX_RESULTS = 9, 1 << 12


class Classifier:
    """What a call's spec, and the shapes and dtypes of its arrays, settle for any values."""

    def __init__(self, filter: Filter, x: Layout) -> None:
        spec = self.spec = filter.spec
        self.order = memory_order(spec, x)
        weights = [as_operand("weights", factor) for factor in filter.weights]
        operands = [dtype_of(as_operand(name, each)) for name, each in filter.operands.items()]
        self._inputs, self._weight_dtypes = filter.dtypes(x), list(map(dtype_of, weights))
        self.accumulator = precision.Accumulator(spec, x.dtype, self._weight_dtypes, operands)
        self.on_host = not any(isinstance(each, DeviceArray) for each in weights)

        # Weights may factor if there is one kernel, with several axes of more than one tap.
        self.taps = [count for axis in self.order if (count := spec.windows[axis].taps) > 1]
        is_one_kernel = prod(filter.weight_shape) == prod(self.taps)
        is_wanted = self.on_host and spec.method not in ("direct", "fft")
        self.may_factor = is_wanted and is_one_kernel and len(self.taps) > 1

        is_wide = max(self.taps, default=0) >= _LEAST_BOX_TAPS and prod(spec.shape) >= _LEAST_BOX_RESULTS
        self.may_be_box = self.on_host and is_one_kernel and is_wide

        stored = weight_order(spec, self.order)
        self.orientations = [_orientation(spec, axes, stored) for axes in filter.factor_axes]
        self._traits: dict[tuple[str, bool, bool, bool, bool], tuple[Traits, complex]] = {}

    def traits(
        self, real: str, exact: bool, separable: bool, finite: bool, box: bool
    ) -> tuple[Traits, complex]:
        """For values of which this much is known; and cval, as the prologue leaves it."""
        if known := self._traits.get(key := (real, exact, separable, finite, box)):
            return known
        spec, omits = self.spec, self.spec.omits_nan
        acc_dtype = dtypes.complex_of(real) if omits or spec.is_complex(self._inputs) else real
        host_dtype = acc_dtype if any(map(dtypes.is_complex, self._weight_dtypes)) else real
        cval = _loaded_cval(spec.cval, acc_dtype, omits)
        traits = Traits(
            host_dtype if self.on_host else self._weight_dtypes[0],
            acc_dtype,
            self._rounding(),
            separable=separable,
            exact_integer=exact and not omits,
            finite_weights=finite,
            zero_cval=cval == 0,
            box=box,
        )
        return self._traits.setdefault(key, (traits, cval))

    def _rounding(self) -> str:
        spec = self.spec
        if not dtypes.is_integer(spec.dtype):
            return "saturate"
        return (
            "wrap" if dtypes.ITEMSIZE[spec.dtype] == 8 and spec.is_integral(self._inputs) else spec.rounding
        )


class Classified:
    def __init__(self, classifier: Classifier, filter: Filter) -> None:
        self._classifier = classifier
        self.weights: list[Any] = [as_operand("weights", factor) for factor in filter.weights]
        self.operands: dict[str, Operand] = {}
        given = filter.operands and {name: as_operand(name, each) for name, each in filter.operands.items()}
        real, self._exact = classifier.accumulator.choose(self.weights, given)
        # Kernels take all of the operands or none, which keeps their number down.
        if given and not all(_is_constant(each, DEFAULT_OPERANDS.get(name)) for name, each in given.items()):
            self.operands = {**_DEFAULTS, **given}
        self._factors = self._found_factors(real) if classifier.may_factor else None
        finite = not classifier.on_host or precision.is_finite(self.weights)
        box = classifier.may_be_box and finite and self._is_box()
        self.traits, self._cval = classifier.traits(real, self._exact, self._factors is not None, finite, box)

    def structure(
        self, x: Layout, out: Layout | None = None, aligned: tuple[bool, bool] = (True, True)
    ) -> Structure:
        spec = self._classifier.spec
        operands = tuple([(name, _placement(each)) for name, each in self.operands.items()])
        weights = tuple(map(_placement, self.weights))
        return Structure(
            spec if spec.cval == 0 else spec._replace(cval=0),
            x,
            out,
            *aligned,
            weights,
            operands,
            self.traits,
        )

    def _is_box(self) -> bool:
        factors = self._factors or (self.weights if len(self._classifier.taps) == 1 else [])
        return bool(factors) and all(
            each.item(0) == each.item(-1) != 0 and (each == each.item(0)).all() for each in factors
        )

    def values(self, problem: Problem) -> Values:
        dtype = self.traits.weight_dtype
        narrowed = (
            rounded
            if problem.finite_weights
            else lambda weights, dtype, taps: weights.astype(dtype, "C").ravel()
        )
        if problem.device_weights:
            weights = self._addresses()
        elif problem.separable and self._factors:
            weights = tuple([narrowed(factor, dtype, factor.size) for factor in self._factors])
        else:
            dense = outer(self._stated_factors()) if len(self.weights) > 1 else self._oriented(0)
            weights = (flat := narrowed(dense, dtype, problem.taps),)
            if not (problem.finite_weights or dtypes.is_complex(dtype) or problem.upsamples):
                _keep_only_nan(flat.reshape(-1, problem.taps))
        operands: Any = self.operands and {name: self._packed(each) for name, each in self.operands.items()}
        return Values(weights, self._cval, operands)

    def _packed(self, operand: Operand) -> Buffer:
        if isinstance(operand, DeviceArray):
            return operand.address
        spec, order = self._classifier.spec, self._classifier.order
        aligned = operand.reshape((1,) * (len(order) - operand.ndim) + operand.shape)
        return aligned.transpose(order).astype(operand_dtype(spec, self.traits.acc_dtype), "C").ravel()

    def _addresses(self) -> tuple[Buffer, ...]:
        """Of the first tap in each array of weights on a GPU, which in a convolution is the array's last."""
        spec, found = self._classifier.spec, {}
        axes = iter(spec.weight_axes)
        for factor in self.weights:
            address, axis = factor.address, 0
            for length, step, axis in zip(factor.shape, factor.layout.steps, axes, strict=False):
                if spec.flip and axis in spec.axes:
                    address += (length - 1) * step * dtypes.ITEMSIZE[factor.dtype]
            found[axis] = address
        return tuple(found[axis] for axis in [a for a in self._classifier.order if a in found] or found)

    def _oriented(self, factor: int) -> NDArray[Any]:
        """One array of host weights, as a plain correlation's and in storage order."""
        weights, (flips, transposition) = self.weights[factor], self._classifier.orientations[factor]
        kind = weights.dtype.kind
        if kind in "biu":
            weights = weights.astype(np.int64 if self._exact else np.float64)
        elif kind == "c" and self._classifier.spec.conjugate:
            weights = np.asarray(weights.conj())
        weights = weights[flips] if flips else weights
        return weights.transpose(transposition) if transposition else weights

    def _stated_factors(self) -> list[NDArray[Any]]:
        axes = self._classifier.spec.weight_axes
        factors = (self._oriented(axes.index(axis)) for axis in self._classifier.order if axis in axes)
        return [f if f.dtype.kind == "i" else f.astype(np.result_type(f, np.float64)) for f in factors]

    def _found_factors(self, real: str) -> list[NDArray[Any]] | None:
        """A factor for each axis of more than one tap, if the weights have them."""
        if len(self.weights) > 1:
            stated = self._stated_factors()
            factors = [factor for factor in stated if factor.size > 1]
            factors[-1] = factors[-1] * prod(factor for factor in stated if factor.size == 1)
        else:
            factors = list(factorize(self._oriented(0).reshape(self._classifier.taps), real) or ())
        if factors and not self._exact:
            factors = balanced(factors)
        if not factors or (real == "float32" and not all(map(precision.survives_float32, factors))):
            return None
        return factors


def _orientation(spec: Spec, axes: Sequence[int], stored: Sequence[int]) -> tuple[Any, list[int] | None]:
    """The index that flips weights along these axes, and the transposition that stores them, if any."""
    flips = tuple([slice(None, None, -1 if axis in spec.axes else 1) for axis in axes]) if spec.flip else ()
    transposition = [axes.index(axis) for axis in stored if axis in axes]
    return flips, transposition if transposition != sorted(transposition) else None


def _keep_only_nan(kernels: NDArray[Any]) -> None:
    """One NaN weight makes every result NaN. Zeros in the others' place cost nothing, however many."""
    spoiled = np.isnan(kernels).any(1)
    kernels[spoiled, 0], kernels[spoiled, 1:] = np.nan, 0


def _placement(operand: Operand) -> Placement:
    return operand.layout if isinstance(operand, DeviceArray) else operand.shape


def _is_constant(operand: Operand, value: int | None) -> bool:
    return not isinstance(operand, DeviceArray) and operand.size == 1 and operand.item() == value


def _loaded_cval(cval: complex, acc_dtype: str, omits: bool) -> complex:
    if omits:
        return 0 if cval != cval else complex(cval.real, 1)
    return (int(cval.real) + 2**63) % 2**64 - 2**63 if acc_dtype == "int64" else cval
