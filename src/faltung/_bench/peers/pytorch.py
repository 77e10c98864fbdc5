"""PyTorch's depthwise convolutions, with cuDNN's autotuning on and TF32 off."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from faltung._bench.case import Case
from faltung._bench.harness import Harness
from faltung._bench.peers.offer import Offer

# Beyond this autotuning takes many seconds, and an FFT peer is far ahead.
_MOST_PRODUCTS = 1e10


def configure(harness: Harness) -> None:
    """Gives cuDNN its best case in full float32."""
    if harness.is_gpu:
        if not torch.cuda.is_available():
            raise ImportError("this build of PyTorch cannot use the GPU")
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False


def version(harness: Harness) -> str:
    configure(harness)
    return str(torch.__version__)


def offers(case: Case, harness: Harness) -> Iterator[Offer]:
    rank = len(case.filtered)
    if rank > 3 or case.products > _MOST_PRODUCTS:
        return
    convolve, max_pool = (getattr(torch.nn.functional, f"{name}{rank}d") for name in ("conv", "max_pool"))
    order = (*case.batch, *case.filtered)
    back = np.argsort(order).tolist()
    batch = [case.windows[axis].positions for axis in case.batch]
    windows = [case.windows[axis] for axis in case.filtered]
    lengths = [window.length for window in windows]
    crop = (..., *(slice(-(-window.positions // window.stride)) for window in windows))
    float_dtype, dtype = getattr(torch, case.float_dtype.name), getattr(torch, case.dtype)

    passes = []
    for index, kernel in enumerate(case.passes):
        taps = [kernel.shape[axis] for axis in case.filtered]
        each = np.broadcast_to(kernel.conj().transpose(order), (*batch, *taps)).reshape(-1, 1, *taps)
        acts = [len(case.passes) == 1 or index == axis for axis in range(rank)]
        strides = [case.stride if act else 1 for act in acts]
        pads = [window.left * act for window, act in zip(windows, acts, strict=True)]
        passes.append((from_dlpack(harness.xp.array(each, order="C")), strides, pads))

    def call(x: Any) -> Any:
        y = x.permute(order).to(float_dtype).expand(*batch, *lengths).reshape(1, -1, *lengths)
        for weights, strides, pads in passes:
            y = convolve(y, weights, None, strides, pads, 1, y.shape[1])
        y = max_pool(y[crop], case.pool) if case.pool else y[crop]
        y = y.reshape(*batch, *y.shape[2:]).permute(back)
        return (y.round_() if case.is_integer else y).to(dtype)

    def call_on_image(x: Any) -> Any:
        """The same where nothing needs arranging, since each step above costs microseconds."""
        weights, strides, pads = passes[0]
        return convolve(x[None], weights, None, strides, pads)[0]

    is_plain = not (batch or case.pool or case.is_integer) and len(passes) == 1
    is_plain &= all(window.left == window.right for window in windows)
    yield Offer(f"conv{rank}d", call_on_image if is_plain else call, "constant", from_dlpack)
