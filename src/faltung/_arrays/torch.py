"""PyTorch tensors, on the CPU or on a GPU."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from faltung._arrays import numpy
from faltung._arrays.adapter import ArrayAdapter, Layout, contexts
from faltung._core.method import Context


def strides_in(order: Sequence[int], shape: Sequence[int]) -> list[int]:
    """The strides of a packed tensor whose axes lie in `order`, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * torch.sym_max(shape[axis], 1)
    return strides


def carries_derivative(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    if forward_ad._current_level < 0:
        return False
    # torch.func's wrappers cannot all be asked for their tangent.
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return is_wrapped or forward_ad.unpack_dual(tensor).tangent is not None


class PyTorch(ArrayAdapter):
    name = "a PyTorch tensor"
    array_type = torch.Tensor

    def key(self, array: torch.Tensor) -> Hashable:
        return array.shape, array.stride(), array.dtype, array.device, array.is_conj(), array.is_neg()

    def layout(self, array: torch.Tensor) -> Layout:
        if array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"a tensor is on {array.device}; it takes one on the CPU or on an NVIDIA GPU")
        dtype = str(array.dtype).removeprefix("torch.")
        return Layout(tuple(array.shape), array.stride(), dtype, str(array.device))

    address = staticmethod(torch.Tensor.data_ptr)  # type: ignore[assignment]

    def allocator(
        self, shape: Sequence[int], order: Sequence[int], dtype: str, device: str
    ) -> Callable[[], Any]:
        strides, element = tuple(strides_in(order, shape)), getattr(torch, dtype)
        return partial(torch.empty_strided, tuple(shape), strides, dtype=element, device=torch.device(device))

    def context(self, device: str, workers: int | None) -> Callable[[], Context]:
        if device == "cpu":
            return numpy.ADAPTER.context(device, workers)
        place = torch.device(device)
        # What torch.compile's own launchers call. `torch.cuda.current_stream` takes several microseconds.
        current_stream, index = torch._C._cuda_getCurrentRawStream, place.index

        def scratch(size: int) -> tuple[int, object]:
            memory = torch.empty(size, dtype=torch.uint8, device=place)
            return memory.data_ptr(), memory

        context, is_capturing = contexts(scratch), torch._C._cuda_isCurrentStreamCapturing
        return lambda: context(current_stream(index), is_capturing())

    def copy(self, array: torch.Tensor, dtype: str | None = None) -> torch.Tensor:
        return array.detach().to(getattr(torch, dtype) if dtype else array.dtype, copy=True)

    def to_host(self, array: torch.Tensor) -> NDArray[Any]:
        """bfloat16, which NumPy lacks, comes as float32."""
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def from_host(self, values: NDArray[Any], device: str) -> torch.Tensor:
        return torch.from_numpy(np.array(values, values.dtype.newbyteorder("="))).to(device)

    def on_host(self, array: torch.Tensor) -> bool:
        return array.is_cpu

    def is_plain(self, array: torch.Tensor) -> bool:
        return not (array.is_conj() or array.is_neg())

    def note_written(self, array: torch.Tensor) -> None:
        """So that a backward pass which saved the old values says so."""
        torch.autograd.graph.increment_version(array)

    def check_constant(self, argument: str, array: torch.Tensor) -> None:
        if carries_derivative(array):
            raise TypeError(
                f"{argument} requires a gradient, which would be lost: only a direct call with a tensor as x "
                f"has one. Here it takes {argument}.detach()"
            )


ADAPTER = PyTorch()
