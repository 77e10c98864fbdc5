"""Races against eager PyTorch. Every result and gradient is first held to PyTorch's own, in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.nn import functional
from torch.utils.dlpack import from_dlpack

import faltung
from faltung._bench.case import Case
from faltung._bench.check import Reference
from faltung._bench.harness import Harness
from faltung._bench.peers import pytorch
from faltung._bench.race import Contender, race, reweighting
from faltung._bench.result import COPY, Result, WrongResult
from faltung._call.separable import factors_of

# From a tuple of tensors to the result, then any gradients.
Step: TypeAlias = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]

# Relative, in the L2 norm. A rounding may hand a window's whole gradient to another of its sums.
_RESULT_ERROR, _GRADIENT_ERROR = 1e-5, 5e-3
_BFLOAT_ERROR = 2.0**-9  # rounding a result alone makes most of this
_CHECKED_CHANNELS = 13
_SSIM_WINDOW = faltung.kernels.gaussian(1.5, ndim=2, radius=5)
_SSIM_FLOORS = 0.01**2, 0.03**2


def call(harness: Harness, case: Case) -> Result:
    """The same small call on a tensor, and on the device's own kind of array."""
    arrays = case.inputs(harness)
    check, run = Reference(harness, case, arrays[0]).check, partial(faltung.correlate, weights=case.weights)
    on_tensors = Contender("faltung", run, arrays, lambda y: check(harness.xp.from_dlpack(y)), from_dlpack)
    return race(harness, on_tensors, [Contender("own array", run, arrays, check)])


def ssim(harness: Harness, shape: tuple[int, ...]) -> Result:
    bell = torch.tensor(factors_of(_SSIM_WINDOW)[0], device=harness.name).repeat(shape[1], 1, 1, 1)
    bells = {dtype: bell.to(dtype) for dtype in (torch.float32, torch.float64)}

    def by_conv2d(x: torch.Tensor) -> torch.Tensor:
        across = functional.conv2d(x, bells[x.dtype], groups=shape[1])
        return functional.conv2d(across, bells[x.dtype].mT, groups=shape[1])

    def step(blur: Callable[[Any], Any], inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        loss = _ssim_loss(blur, *inputs)
        return loss, *torch.autograd.grad(loss, inputs[0])

    noise, target = _random(harness, [shape, shape])
    inputs = (target + noise).mul_(0.2).add_(0.5).requires_grad_(), target.mul_(0.2).add_(0.5)
    ours = partial(faltung.correlate, weights=_SSIM_WINDOW, axes=(2, 3), mode="valid")
    return _race(harness, partial(step, ours), partial(step, by_conv2d), inputs)


def _ssim_loss(blur: Callable[[Any], Any], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    mean_x, mean_y = blur(x), blur(y)
    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    variances, covariance = blur(x * x) + blur(y * y) - squares, blur(x * y) - product
    c1, c2 = _SSIM_FLOORS
    return 1 - ((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))).mean()


def layer(harness: Harness, shape: tuple[int, ...], trains: bool) -> Result:
    channels = shape[1]

    def fused(x: Any, weights: Any, bias: Any) -> Any:
        return faltung.correlate(x, weights, axes=(2, 3), bias=bias, activation="relu", pool=2)

    def eager(x: Any, weights: Any, bias: Any) -> Any:
        sums = functional.conv2d(x, weights[:, None], bias.flatten(), padding=3, groups=channels)
        return functional.max_pool2d(sums.relu_(), 2)

    def step(forward: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        *leaves, g = inputs
        y = forward(*leaves)
        return (y, *torch.autograd.grad(y, leaves, g)) if trains else (y,)

    pooled = (*shape[:2], shape[2] // 2, shape[3] // 2)
    *leaves, g = _random(harness, [shape, (channels, 7, 7), (1, channels, 1, 1), pooled])
    inputs = *(leaf.requires_grad_(trains) for leaf in leaves), g
    return _race(harness, partial(step, fused), partial(step, eager), inputs)


def depthwise(harness: Harness, shape: tuple[int, ...], taps: int, channels_last: bool) -> Result:
    """A kernel for each channel, all in bfloat16."""
    channels = shape[1]

    def ours(x: Any, weights: Any) -> Any:
        return faltung.correlate(x, weights, axes=(2, 3))

    def by_conv2d(x: Any, weights: Any) -> Any:
        return functional.conv2d(x, weights[:, None], padding=taps // 2, groups=channels)

    x, weights = (each.bfloat16() for each in _random(harness, [shape, (channels, taps, taps)]))
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    pytorch.configure(harness)
    ends = [0, -1]
    expected = by_conv2d(x[ends].double().contiguous(), weights.double())

    def contender(name: str, forward: Callable[[Any, Any], Any], allowed: float) -> Contender:
        def check(y: torch.Tensor) -> None:
            if not (error := float((y[ends] - expected).norm() / expected.norm())) <= allowed:
                raise WrongResult(f"the result is off by {error:.1e}")

        return Contender(name, lambda x: forward(x, weights), [x], check)

    return race(
        harness,
        contender("faltung", ours, _BFLOAT_ERROR),
        [Contender(COPY, torch.clone, [x])],
        [contender("PyTorch conv2d", by_conv2d, 10 * _BFLOAT_ERROR)],
    )


def long_layer(harness: Harness, shape: tuple[int, int, int]) -> Result:
    """A causal convolution whose kernel, one for each channel, is as long as the sequence."""
    _, channels, length = shape

    def ours(x: Any, weights: Any) -> Any:
        return faltung.convolve(x, weights, axes=(2,), pad=(length - 1, 0))

    def by_fft(x: Any, weights: Any) -> Any:
        spectra = torch.fft.rfft(x, 2 * length) * torch.fft.rfft(weights, 2 * length)
        return torch.fft.irfft(spectra, 2 * length)[..., :length]

    def some_channels(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[..., :: max((channels - 1) // _CHECKED_CHANNELS, 1), :]

    inputs = _random(harness, [shape, (channels, length), shape])
    return _training(harness, ours, by_fft, "fft", inputs, some_channels)


def strided_bank(harness: Harness, shape: tuple[int, int], bank: tuple[int, int], stride: int) -> Result:
    """Every filter of a bank on every signal of a batch, as at the front of a speech model."""

    def ours(x: Any, weights: Any) -> Any:
        return faltung.correlate(x, weights, axes=(2,), mode="valid", stride=stride)

    def by_conv1d(x: Any, weights: Any) -> Any:
        return functional.conv1d(x, weights[:, None], stride=stride)

    (signals, length), (filters, taps) = shape, bank
    inputs = _random(harness, [(signals, 1, length), bank, (signals, filters, (length - taps) // stride + 1)])
    return _training(harness, ours, by_conv1d, "conv1d", inputs)


def _training(
    harness: Harness,
    ours: Callable[[Any, Any], Any],
    theirs: Callable[[Any, Any], Any],
    function: str,
    inputs: Sequence[torch.Tensor],
    part: Callable[[torch.Tensor], torch.Tensor] = torch.Tensor.detach,
) -> Result:
    """Forward and backward from x, weights and the result's gradient, with new weights at each step.

    Only `part` of each tensor is checked, which must depend on the same part of the inputs alone.
    """

    def step(forward: Callable[[Any, Any], Any], inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        leaves = [each.detach().requires_grad_() for each in inputs[:2]]
        y = forward(*leaves)
        return y, *torch.autograd.grad(y, leaves, inputs[2])

    pytorch.configure(harness)
    expected = step(theirs, [part(each).double() for each in inputs])

    def contender(name: str, forward: Callable[[Any, Any], Any]) -> Contender:
        def check(outcome: Sequence[torch.Tensor]) -> None:
            _check(expected, _RESULT_ERROR, [part(each) for each in outcome])

        return Contender(name, partial(step, forward), [inputs], check, renew=reweighting())

    copy = Contender(COPY, torch.clone, inputs[:1])
    return race(harness, contender("faltung", ours), [copy], [contender(f"PyTorch {function}", theirs)])


def _random(harness: Harness, shapes: Sequence[tuple[int, ...]]) -> list[torch.Tensor]:
    generator = torch.Generator(harness.name).manual_seed(0)
    return [torch.randn(shape, generator=generator, device=harness.name) for shape in shapes]


def _race(harness: Harness, ours: Step, theirs: Step, inputs: Sequence[torch.Tensor]) -> Result:
    pytorch.configure(harness)
    expected = theirs([each.detach().double().requires_grad_(each.requires_grad) for each in inputs])
    check = partial(_check, expected, _GRADIENT_ERROR)
    return race(
        harness,
        Contender("faltung", ours, [inputs], check),
        [Contender(COPY, torch.clone, [inputs[0].detach()])],
        [Contender("PyTorch conv2d", theirs, [inputs], check)],
    )


@torch.no_grad()
def _check(expected: Sequence[torch.Tensor], gradient_error: float, outcome: Sequence[torch.Tensor]) -> None:
    for index, (actual, wanted) in enumerate(zip(outcome, expected, strict=True)):
        error = float((actual - wanted).norm() / wanted.norm())
        if np.isnan(error) or error > (gradient_error if index else _RESULT_ERROR):
            raise WrongResult(f"{'a gradient' if index else 'the result'} is off by {error:.1e}")
