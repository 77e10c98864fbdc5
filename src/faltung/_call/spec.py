"""A resolved call, without its arrays: a window for each axis, and the settings, all checked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from faltung._core import dtypes
from faltung._core.axis import Axis
from faltung._core.planner import BidName


class Spec(NamedTuple):
    """Axes are the result's. It has more than x where a bank of kernels adds leading ones."""

    windows: tuple[Axis, ...]  # one for each axis of the result, without steps
    axes: tuple[int, ...]  # the filtered ones, in the order given
    weight_axes: tuple[int, ...]  # the axis that each dimension of the weights lies along
    dtype: str
    flip: bool = False  # the weights are read backwards
    conjugate: bool = True  # the weights are
    cval: complex = 0  # 0 where no boundary uses it
    nan: str = "propagate"  # or "omit", or "keep"
    activation: str | None = None
    pool_op: str = "max"
    rounding: str = "saturate"
    wide: bool = False
    fade_exception: bool = False
    method: str | BidName = "auto"
    device: str | None = None
    workers: int | None = None
    reduction: str = "add"
    is_mean: bool = False  # NaN is omitted, and the results are divided by the sum of the weights

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([window.outputs for window in self.windows])

    @property
    def sums_shape(self) -> tuple[int, ...]:
        """Before pooling."""
        return tuple([window.sums for window in self.windows])

    @property
    def op(self) -> str:
        return "convolve" if self.flip else "correlate"

    @property
    def omits_nan(self) -> bool:
        return self.nan != "propagate"

    @property
    def centres(self) -> list[int]:
        """By axis, where in its window a result lies: on its own sample, in mode "same"."""
        return [(window.extent - self.flip) // 2 for window in self.windows]

    @property
    def upsamples(self) -> bool:
        return any(window.up > 1 for window in self.windows)

    def pools_by(self, pool_op: str) -> bool:
        return self.pool_op == pool_op and any(window.pool > 1 for window in self.windows)

    def is_complex(self, inputs: Iterable[str]) -> bool:
        """Whether the sums are, for arrays of these dtypes."""
        return self.cval.imag != 0 or any(map(dtypes.is_complex, inputs))

    def is_integral(self, inputs: Iterable[str]) -> bool:
        """Whether every step keeps to integers, for arrays of these dtypes."""
        is_exact = not self.omits_nan and self.activation != "silu" and not self.pools_by("mean")
        return is_exact and self.cval.imag == self.cval.real % 1 == 0 and all(map(dtypes.is_integer, inputs))

    def check_out(self, shape: tuple[int, ...], dtype: str) -> None:
        if dtype != self.dtype:
            raise TypeError(f"out has type {dtype} and dtype is {self.dtype}; they take the same type")
        if shape != self.shape:
            raise ValueError(f"out has shape {shape}; it takes the result's shape, {self.shape}")

    def along(self, windows: Mapping[int, Axis], shape: Sequence[int]) -> "Spec":
        """The same settings for these windows. The other axes of `shape` become batch axes."""
        every = tuple([windows.get(axis) or Axis(length, length) for axis, length in enumerate(shape)])
        return self._replace(windows=every, axes=tuple(windows), weight_axes=tuple(windows))

    def sums(self, dtype: str) -> "Spec":
        """The call up to its sums."""
        windows = tuple([window.unpooled for window in self.windows])
        return self._replace(windows=windows, dtype=dtype, activation=None, rounding="saturate")

    def after_sums(self) -> "Spec":
        """The rest of the call, for a single weight of one."""
        rest = self.along({axis: self.windows[axis].pooling for axis in self.axes}, self.sums_shape)
        return rest._replace(cval=0, nan="propagate", method="auto")
