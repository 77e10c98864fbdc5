"""From `--kernel` to weights that fit the input: a name, numbers, a text matrix or a file of any format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung import kernels
from faltung._call.separable import Separable, factors_of
from faltung._files import formats, limits, text
from faltung._files.contents import Contents
from faltung._files.formats.names import format_of, located

_USAGE = "sobel[:AXIS], laplace, gaussian:SIGMA[:ORDER], gabor:FREQUENCY[,THETA], box:SIZE or disk:RADIUS"
# Of sigma or size. A separable kernel is never multiplied out, so the limit on weights does not bound it.
_WIDEST = 2**17
# In cycles a sample. Its Gabor filter is within the limit on weights.
_LOWEST_FREQUENCY = 0.0005


class Kernel(NamedTuple):
    weights: Any
    op: str = "convolve"  # the default
    is_sound: bool = False


def load(given: str, source: Contents, axes: tuple[int, ...], up: Any = 1) -> Kernel:
    name, _, argument = given.partition(":")
    if name.lower() in _NAMED:
        try:
            return Kernel(_NAMED[name.lower()](argument, len(axes)), "correlate")
        except ValueError as error:
            raise ValueError(f"--kernel is {given!r}: {error}") from None
    path = Path(given)
    if text.is_inline(given):
        return Kernel(_from_matrix(given, text.inline(given), axes))
    if not located(path).file.exists():
        raise FileNotFoundError(f"--kernel is {given!r}, which is no file; it also takes numbers, {_USAGE}")
    if format_of(path) is None:
        return Kernel(_from_matrix(given, text.read(path), axes))
    with formats.opened(path) as kernel:
        limits.check_samples(f"the kernel {path}", kernel.shape, limits.MOST_WEIGHTS)
        if kernel.rate and source.rate and isinstance(up, int) and kernel.rate != source.rate * up:
            raise ValueError(
                f"the kernel {path} has a sample rate of {kernel.rate} Hz and the input {source.rate * up} Hz"
                f"{' after --up' * (up != 1)}; resample one of them with --rate"
            )
        return Kernel(_from_file(given, kernel, source, axes), is_sound=kernel.rate is not None)


def normalized(kernel: Kernel, axes: tuple[int, ...]) -> Kernel:
    """With each channel's weights summing to 1."""
    if isinstance(kernel.weights, Separable):
        factors = factors_of(kernel.weights)
        return kernel._replace(weights=Separable(*(_of_unit_sum(factor, None) for factor in factors)))
    return kernel._replace(
        weights=_of_unit_sum(kernel.weights, axes if kernel.weights.ndim > len(axes) else None)
    )


def _of_unit_sum(weights: NDArray[Any], taps: tuple[int, ...] | None) -> NDArray[Any]:
    weights = weights.astype(np.result_type(weights, np.float64))
    total = weights.sum(taps, keepdims=True)
    if not (np.abs(total) > 1e-9 * np.abs(weights).sum(taps, keepdims=True)).all():
        raise ValueError("--normalize divides by the sum of the weights, and this kernel's is zero")
    return weights / total


def _widths(argument: str, kind: Callable[[str], Any]) -> Any:
    """One number, or one for each axis."""
    try:
        values = [kind(each) for each in argument.split(",")]
    except ValueError:
        raise ValueError(f"it takes {_USAGE}") from None
    if max(values) > _WIDEST:
        raise ValueError(f"the limit is {_WIDEST}")
    return values[0] if len(values) == 1 else values


def _laplace(argument: str, rank: int) -> Any:
    if argument:
        raise ValueError(f"it takes {_USAGE}")
    return kernels.laplace(ndim=rank)


def _gaussian(argument: str, rank: int) -> Any:
    sigma, has_order, order = argument.partition(":")
    return kernels.gaussian(_widths(sigma, float), ndim=rank, order=_widths(order, int) if has_order else 0)


def _gabor(argument: str, rank: int) -> Any:
    values = np.atleast_1d(_widths(argument, float)).tolist()
    if len(values) > 2:
        raise ValueError(f"it takes {_USAGE}")
    if rank != 2:
        raise ValueError(f"it filters two axes, and the input is filtered along {rank}; see --axes")
    if 0 < values[0] < _LOWEST_FREQUENCY:
        raise ValueError(f"the lowest frequency is {_LOWEST_FREQUENCY}")
    return kernels.gabor(*values)


def _disk(argument: str, rank: int) -> Any:
    radius = _widths(argument, float)
    if isinstance(radius, float) and radius > 0:
        limits.check_samples("it", [2 * int(radius) + 1] * rank, limits.MOST_WEIGHTS)
    return kernels.disk(radius, ndim=rank)


_NAMED: dict[str, Callable[[str, int], Any]] = {
    "sobel": lambda argument, rank: kernels.sobel(_widths(argument or "-1", int), ndim=rank),
    "laplace": _laplace,
    "gaussian": _gaussian,
    "gabor": _gabor,
    "box": lambda argument, rank: kernels.box(_widths(argument, int), ndim=rank),
    "disk": _disk,
}


def _from_matrix(given: str, matrix: NDArray[np.float64], axes: tuple[int, ...]) -> NDArray[Any]:
    """Whole numbers become integers, with which the sums of wide integers are exact."""
    is_integral = (matrix == np.rint(matrix)).all() and np.abs(matrix).max() < 2**53
    return _of_rank(given, matrix.astype(np.int64) if is_integral else matrix, axes)


def _of_rank(given: str, weights: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
    """The weights with a dimension for each filtered axis. A single row or column will do for one axis."""
    fitted = weights if weights.ndim == len(axes) else np.atleast_1d(weights.squeeze())
    if fitted.ndim != len(axes):
        raise ValueError(
            f"the kernel {given} has shape {weights.shape}, and the input is filtered along {len(axes)} "
            f"of its axes, {','.join(map(str, axes))}; it takes a kernel of that rank, or other --axes"
        )
    return fitted


def _from_file(given: str, kernel: Contents, source: Contents, axes: tuple[int, ...]) -> NDArray[Any]:
    weights, shape = np.array(kernel.without_alpha[...]), source.without_alpha.shape
    if kernel.channel_axis is not None:
        channels = np.moveaxis(weights, kernel.channel_axis, 0)
        if (channels == channels[0]).all() and (len(channels) == 1 or kernel.rate is None):
            return _of_rank(given, channels[0], axes)
        return _per_channel(given, np.stack([_of_rank(given, each, axes) for each in channels]), source, axes)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    if (
        kernel.is_unlabelled
        and weights.ndim == len(shape)
        and all(weights.shape[a] in (1, shape[a]) for a in others)
    ):
        return weights
    return _of_rank(given, weights, axes)


def _per_channel(given: str, channels: NDArray[Any], source: Contents, axes: tuple[int, ...]) -> NDArray[Any]:
    """A kernel for each channel, aligned with the input. A mono sound may fan out to any number."""
    axis, shape = source.channel_axis, source.without_alpha.shape
    count = 1 if axis is None else shape[axis]
    if axis is None or axis in axes or (count != len(channels) and not (count == 1 and source.rate)):
        raise ValueError(
            f"the kernel {given} has {len(channels)} channels and the input {count}; "
            "it takes one channel, or one for each of the input's"
        )
    padded = channels.reshape(channels.shape + (1,) * (len(shape) - channels.ndim))
    return np.moveaxis(padded, range(channels.ndim), (axis, *axes))
