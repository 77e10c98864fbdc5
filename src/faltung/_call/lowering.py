"""From a checked call and its arrays' layouts to the canonical problem, in dense and in separable form."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.kind import Layout
from faltung._call import precision
from faltung._call.given import Given, Resident
from faltung._call.options import Options
from faltung._call.separable import factorize, outer
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._core.problem import Operand, Operands, Problem, packed_steps, simplified


class Form(NamedTuple):
    """One way to state a call. The operands are built only for the form that wins."""

    problem: Problem
    operands: Callable[[], Operands]


def memory_order(spec: Spec, x: Layout) -> list[int]:
    """The result's axes, outermost first, as x stores them. Broadcast axes keep their place."""
    steps = _steps(spec, x)
    order = list(range(len(steps)))
    moving = [axis for axis in order if steps[axis]]
    for place, axis in zip(moving, sorted(moving, key=lambda axis: -abs(steps[axis])), strict=True):
        order[place] = axis
    return order


def _steps(spec: Spec, layout: Layout) -> list[int]:
    """The steps of an array broadcast against the result."""
    own = [step if length > 1 else 0 for length, step in zip(layout.shape, layout.steps, strict=True)]
    return [0] * (len(spec.windows) - len(own)) + own


class Lowering:
    def __init__(
        self, spec: Spec, options: Options, x: Layout, weights: Sequence[Given], scale: Given, bias: Given
    ) -> None:
        self._spec, self._options, self._x = spec, options, x
        self._weights, self._scale, self._bias = weights, scale, bias
        self.order = memory_order(spec, x)
        self._real, self._whole = precision.sum_type(spec, x.dtype, weights, scale, bias)
        self._omit = options.nan == "omit"
        self._sum_type = dtypes.complex_of(self._real) if spec.is_complex or self._omit else self._real
        self.finished_type = self._real if self._omit else self._sum_type

    def forms(self, out_steps: Sequence[int] | None, x_aligned: bool, out_aligned: bool) -> Iterator[Form]:
        """The dense form, then the separable one if there is one. Resident factors have only the latter."""
        spec, options = self._spec, self._options
        scale, scale_steps = self._per_channel(self._scale)
        bias, bias_steps = self._per_channel(self._bias)
        x_steps, out_steps = _steps(spec, self._x), out_steps or self._packed(spec.shape)
        cval = self._cval()

        def form(steps: Sequence[int], separable: bool, weights: Callable[[], tuple[Operand, ...]]) -> Form:
            axes = simplified(
                spec.windows[axis]._replace(
                    x_step=x_steps[axis],
                    out_step=out_steps[axis] if spec.shape[axis] > 1 else 0,
                    tap_step=steps[axis] if axis in spec.axes else 0,
                    kernel_step=0 if axis in spec.axes else steps[axis],
                    scale_step=scale_steps[axis],
                    bias_step=bias_steps[axis],
                )
                for axis in self.order
            )
            problem = Problem(
                axes,
                self._x.dtype,
                self._weight_type(),
                self._sum_type,
                spec.dtype,
                separable=separable,
                resident=isinstance(self._weights[0], Resident),
                whole=self._whole and not self._omit,
                mask_nan=self._omit,
                renormalize=self._omit,
                affine=not (_is_constant(scale, 1) and _is_constant(bias, 0)),
                activation=options.activation,
                pool_op=options.pool_op if any(axis.pool > 1 for axis in axes) else "max",
                rounding=self._rounding(),
                x_aligned=x_aligned,
                out_aligned=out_aligned,
            )
            return Form(problem, lambda: Operands(weights(), cval, scale, bias))

        first = self._weights[0]
        if isinstance(first, Resident):
            addresses, steps = self._resident_weights()
            yield form(steps, len(addresses) > 1, lambda: addresses)
            return
        yield form(self._packed_weight_steps(), False, lambda: (self._dense(),))
        if options.method in ("auto", "separable") and (factors := self._factors()):
            yield form([int(axis in spec.axes) for axis in range(len(x_steps))], True, lambda: factors)

    def _packed(self, shape: Sequence[int], order: Sequence[int] | None = None) -> list[int]:
        """By axis, the steps of an array of this shape stored in `order`; zero where its length is 1."""
        order = self.order if order is None else order
        steps = dict(zip(order, packed_steps(shape[axis] for axis in order), strict=True))
        return [steps[axis] if length > 1 else 0 for axis, length in enumerate(shape)]

    def _rounding(self) -> str:
        if not dtypes.is_integer(self._spec.dtype):
            return "saturate"
        modular = self._spec.integral and dtypes.ITEMSIZE[self._spec.dtype] == 8
        return "wrap" if modular else self._options.rounding

    def _cval(self) -> complex:
        cval = self._spec.cval
        if self._omit:
            return 0 if cval != cval else complex(cval.real, 1)
        return (int(cval.real) + 2**63) % 2**64 - 2**63 if self._sum_type == "int64" else cval

    def _per_channel(self, values: Given) -> tuple[Operand, list[int]]:
        if isinstance(values, Resident):
            return values.address, _steps(self._spec, values.layout)
        shape = (1,) * (len(self.order) - values.ndim) + values.shape
        stored = values.reshape(shape).transpose(self.order).astype(self.finished_type, order="C")
        return stored.ravel(), self._packed(shape)

    def _weight_type(self) -> str:
        if isinstance(first := self._weights[0], Resident):
            return first.layout.dtype
        is_complex = any(np.iscomplexobj(weights) for weights in self._weights)
        return self._sum_type if is_complex else self._real

    def _resident_weights(self) -> tuple[tuple[int, ...], list[int]]:
        """Addresses and steps. A convolution reads its weights backwards."""
        spec = self._spec
        steps, addresses = [0] * len(self.order), {}
        axes = iter(spec.weight_axes)
        for part in self._weights:
            assert isinstance(part, Resident)
            address, axis = part.address, 0
            for length, step, axis in zip(part.shape, part.layout.steps, axes, strict=False):
                if axis in spec.axes and self._options.op == "convolve":
                    address += (length - 1) * step * dtypes.ITEMSIZE[part.layout.dtype]
                    step = -step
                steps[axis] = step if length > 1 else 0
            addresses[axis] = address
        axes_in_order = [axis for axis in self.order if axis in addresses] or addresses
        return tuple(addresses[axis] for axis in axes_in_order), steps

    def _weight_order(self) -> list[int]:
        """The axes as host weights are stored: kernels first, then taps."""
        return sorted(self.order, key=lambda axis: axis in self._spec.axes)

    def _packed_weight_steps(self) -> list[int]:
        sizes = (size for part in self._weights for size in part.shape)
        size_along = dict(zip(self._spec.weight_axes, sizes, strict=True))
        return self._packed(
            [size_along.get(axis, 1) for axis in range(len(self.order))], self._weight_order()
        )

    def _oriented(self, weights: Given, axes: Sequence[int]) -> NDArray[Any]:
        """Host weights, whose dimensions lie along `axes`, as a correlation's and in storage order."""
        assert not isinstance(weights, Resident)
        if weights.dtype.kind in "biu":
            weights = weights.astype(np.int64 if self._whole else np.float64)
        if self._options.op == "convolve":
            weights = np.flip(weights, tuple(i for i, axis in enumerate(axes) if axis in self._spec.axes))
        else:
            weights = weights.conj()
        return np.transpose(weights, [axes.index(axis) for axis in self._weight_order() if axis in axes])

    def _oriented_factors(self) -> list[NDArray[Any]]:
        placed = dict(zip(self._spec.weight_axes, self._weights, strict=True))
        factors = (self._oriented(placed[axis], [axis]) for axis in self.order if axis in placed)
        return [f if f.dtype.kind == "i" else f.astype(np.result_type(f, np.float64)) for f in factors]

    def _dense(self) -> NDArray[Any]:
        if len(self._weights) > 1:
            weights = outer(self._oriented_factors())
        else:
            weights = self._oriented(self._weights[0], self._spec.weight_axes)
        return np.array(weights, self._weight_type(), order="C").ravel()

    def _factors(self) -> tuple[NDArray[Any], ...] | None:
        """A factor for each axis of more than one tap, if there are several such axes and one kernel."""
        taps = [self._spec.windows[axis].taps for axis in self.order if self._spec.windows[axis].taps > 1]
        if len(taps) < 2 or prod(prod(part.shape) for part in self._weights) != prod(taps):
            return None
        if len(self._weights) > 1:
            stated = self._oriented_factors()
            factors = [factor for factor in stated if factor.size > 1]
            factors[-1] = factors[-1] * prod(factor for factor in stated if factor.size == 1)
        else:
            dense = self._oriented(self._weights[0], self._spec.weight_axes).reshape(taps)
            factors = list(factorize(dense, self._real) or ())
        if factors and not self._whole:
            factors = _balanced(factors)
        if not factors or (self._real == "float32" and not all(map(precision.survives_float32, factors))):
            return None
        return tuple(np.array(factor, self._weight_type()) for factor in factors)


def _is_constant(operand: Operand, value: int) -> bool:
    return not isinstance(operand, int) and operand.size == 1 and operand[0] == value


def _balanced(factors: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Moves powers of two into the last factor, so that no earlier pass can overflow or underflow."""
    *others, last = (factor.astype(np.result_type(factor, np.float64)) for factor in factors)
    with np.errstate(all="ignore"):
        # A factor that sums to 1, but for rounding, stays as it is.
        powers = [np.ldexp(1.0, np.frexp(np.abs(factor).sum() * (1 - 2**-21))[1]) for factor in others]
        return [factor / power for factor, power in zip(others, powers, strict=True)] + [last * prod(powers)]
