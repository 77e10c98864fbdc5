"""What devices bid for. Every call becomes a `Problem`: a strided correlation, without its values.

x -> prologue -> sums over each `Axis`'s windows -> epilogue -> pool -> rounding or merge -> out
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import frexp, prod
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from faltung._core.axis import Axis
from faltung._core.dtypes import is_integer
from faltung._core.expression import Expression, converted, substituted, uses
from faltung._core.stage import Stage

# Bytes. A problem records whether its arrays start on a multiple of this.
ALIGNMENT = 16


class Input(NamedTuple):
    """What a fused problem's prologue or merge reads, beyond the samples and the results."""

    name: str
    dtype: str
    kind: str  # "number", given as its bits; "scalar", an array of one element; or "array", with out's steps


class Problem(NamedTuple):
    """Its arrays are "x" and "out". Axes run from the largest step through x to the least; none is empty."""

    axes: tuple[Axis, ...]
    x_dtype: str
    # Host weights come as `acc_dtype`, or its real part's type if they are real; device weights as they are.
    weight_dtype: str
    acc_dtype: str  # float32, float64, complex64, complex128, or int64 (modulo 2^64)
    out_dtype: str
    # Of "x", once that has the precision of the sums. On the CPU also of "mask", a bool array with x's steps.
    prologue: Expression | None = None
    epilogue: Expression | None = None  # of "sum", and of operands that all have one dtype
    # Of "result", which the epilogue gives, and of `inputs`. Its dtype is out's, and there is no pool.
    merge: Expression | None = None
    inputs: tuple[Input, ...] = ()  # each call gives them by name, beside "x" and "out"
    pool_op: str = "max"
    # To an integer `out_dtype`. "saturate": round half to even and clip; NaN gives 0. "wrap": take the
    # nearest integer if it is within `SNAP` of the value, else truncate; keep the low bits. bool is `!= 0`.
    rounding: str = "saturate"
    pooled_later: bool = False  # another problem pools or filters these results, so a NaN may hide others
    fade_exception: bool = False  # a smooth fade may have the rounding of its peak, as under a plain FFT
    x_aligned: bool = True
    out_aligned: bool = True
    # All that a method may know of the values when it bids:
    separable: bool = False  # the weights are one 1-D factor for each axis of more than one tap
    device_weights: bool = False  # the weights lie in the device's memory, and are read at each run
    exact_integer: bool = False  # every sum is an integer that `acc_dtype` holds, and must be exact
    finite_weights: bool = True  # as far as the host can tell
    zero_cval: bool = True
    box: bool = False  # the weights are on the host, finite, and all equal
    # How a window's samples are combined: "add", "maximum" or "minimum". An extremum has weights of one, no
    # prologue, epilogue, stride or pool, and any real `acc_dtype` but bool and the 16-bit floats.
    reduction: str = "add"

    @property
    def operands(self) -> dict[str, str]:
        """The dtype of each of the epilogue's operands, by name."""
        inputs = self.epilogue.inputs if self.epilogue else {}
        return {name: dtype for name, dtype in inputs.items() if name != "sum"}

    @property
    def epilogue_dtype(self) -> str:
        return self.epilogue.dtype if self.epilogue else self.acc_dtype

    @property
    def is_fused(self) -> bool:
        """Whether it has steps that only a device's own methods can do."""
        return bool(self.merge or self.inputs)

    def rounded_result(self, sums: str) -> Expression:
        """The epilogue and the rounding, of sums that have this name."""
        leaf = Expression("sum", self.acc_dtype)
        (result,) = substituted([self.epilogue or leaf], {leaf: Expression(sums, self.acc_dtype)})
        if not is_integer(self.out_dtype) or self.out_dtype == "bool" or self.is_extremum:
            return converted(result, self.out_dtype)
        if self.rounding == "wrap" and self.exact_integer and not self.operands:  # there is nothing to snap
            return converted(converted(result, "int64"), self.out_dtype)
        return converted(result, self.out_dtype, self.rounding)

    @property
    def stores_sums(self) -> bool:
        """Whether the sums are the results, as they are."""
        return not self.epilogue and self.pool == 1 and self.out_dtype == self.acc_dtype

    @property
    def taps(self) -> int:
        return prod(axis.taps for axis in self.axes)

    @property
    def samples(self) -> int:
        return prod(axis.length for axis in self.axes if axis.x_step)

    @property
    def sums(self) -> int:
        return prod(axis.sums for axis in self.axes)

    @property
    def outputs(self) -> int:
        return prod(axis.outputs for axis in self.axes)

    @property
    def pool(self) -> int:
        """Sums in one pooling window."""
        return prod(axis.pool for axis in self.axes)

    @property
    def is_extremum(self) -> bool:
        return self.reduction != "add"

    @property
    def upsamples(self) -> bool:
        return any(axis.up > 1 for axis in self.axes)

    @property
    def phases(self) -> int:
        return prod(axis.phases for axis in self.axes)

    @property
    def kernels(self) -> int:
        """How many different kernels the weights hold."""
        return prod(axis.outputs for axis in self.axes if axis.kernel_step)

    @property
    def kernels_spanned(self) -> int:
        """The kernels from its first to its last in the weights. A slab of a bank may skip some of them."""
        return sum((axis.outputs - 1) * axis.kernel_step for axis in self.axes) // self.taps + 1

    @property
    def mask_nan(self) -> bool:
        return uses(self.prologue, "mask_nan")

    @property
    def renormalize(self) -> bool:
        return uses(self.epilogue, "renormalize")

    @property
    def omits_nan(self) -> bool:
        return self.mask_nan or self.renormalize

    @property
    def weights_may_cancel(self) -> bool:
        """Whether NaN is omitted under weights that may have both signs."""
        return uses(self.epilogue, "weight_used")


@dataclass(frozen=True)
class Upsampling:
    """How a device is offered a problem with `up`. So its methods for a bare `Problem` never meet one."""

    correlation: Problem


@dataclass(frozen=True)
class Extremum:
    """How a device is offered a maximum or minimum, which its methods for sums must not meet."""

    window: Problem


@dataclass(frozen=True)
class BoxSums:
    """How a device is offered a filter of equal weights, for the methods that take any width at one cost."""

    stage: Stage


@dataclass(frozen=True)
class WeightGradient:
    """Each tap's samples in "x", summed against "g", which is not conjugated.

    "g" lies where the correlation's result would, and "out" where its weights would.
    """

    correlation: Problem


@dataclass(frozen=True)
class Unpool:
    """Overwrites "x", the sums of a max pool, with their gradient. "g" lies where the pool's result would."""

    pooling: Problem


AnyProblem: TypeAlias = Problem | Upsampling | Extremum | BoxSums | WeightGradient | Unpool | Stage

# The relative error that "wrap" forgives, so that a sum of thirds does not truncate to the integer below.
SNAP = {"float32": 2.0**-19, "float64": 2.0**-46}

# A flat host array, or the address of an array in the device's memory. The problem's steps index either.
Buffer: TypeAlias = NDArray[Any] | int


class Values(NamedTuple):
    """What a problem leaves out, other than its arrays. A buffer may go on beyond what the steps reach.

    Host weights are C-contiguous: kernels first, then taps, each in the order of the problem's axes.
    """

    weights: tuple[Buffer, ...] = ()  # one buffer, or the factors in the order of their axes
    cval: complex = 0  # as the prologue leaves it
    operands: Mapping[str, Buffer] = {}


def gain_exponent(gain: float) -> int:
    """Of the least power of two that is no less than a factor's sum of sizes, but for its rounding."""
    return frexp(gain * (1 - 2**-21))[1]
