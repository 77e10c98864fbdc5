"""Weights and other operands, whatever their library: their dtype, where they lie, and their values."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._arrays import adapter_of, as_numpy
from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.options import dtype_name
from faltung._core import dtypes

# Longer host values are hashed by a sample of their elements.
_HASHED_BYTES = 4096
_SAMPLED_ELEMENTS = 64


class Meta(NamedTuple):
    """Stands in for an array where only shape and dtype are read."""

    shape: tuple[int, ...]
    dtype: str


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex)


def dtype_of(value: Any, argument: str = "x") -> str:
    """Of an array, or of one of Python's own numbers. Raises if there is no kernel for it."""
    return dtype_name(value.dtype if hasattr(value, "dtype") else np.dtype(type(value)), argument)


def common_dtype(names: Iterable[str]) -> str:
    """That of the product of factors."""
    if len(distinct := set(names)) == 1:
        return distinct.pop()
    name = np.result_type(*("float32" if name == "bfloat16" else name for name in distinct)).name
    # NumPy takes uint64 with a signed type to float64, but sums of integers are exact modulo 2^64.
    return "int64" if name == "float64" and all(map(dtypes.is_integer, distinct)) else name


class DeviceArray(NamedTuple):
    """An array in a GPU's memory. Kernels read it when they run; the host never does."""

    address: int
    layout: Layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> str:
        return self.layout.dtype


Operand: TypeAlias = NDArray[Any] | DeviceArray


def device_adapter(value: Any) -> ArrayAdapter | None:
    """The adapter of an array in a GPU's memory; None for anything else."""
    adapter = adapter_of(value)
    return adapter if adapter and not adapter.on_host(value) else None


def on_device(value: Any) -> bool:
    return device_adapter(value) is not None


def to_host(argument: str, value: Any) -> NDArray[Any]:
    """The values of any array, list or number, in a dtype that NumPy can compute with."""
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError(f"{argument} has masked values; it takes plain ones, such as {argument}.filled(0)")
    if adapter := adapter_of(value):
        adapter.check_constant(argument, value)
    values = adapter.to_host(value) if adapter else as_numpy(argument, value)
    return values.astype(np.float32) if dtypes.name_of(values.dtype) == "bfloat16" else values


def as_operand(argument: str, value: Any) -> Operand:
    if type(value) is np.ndarray and value.dtype.kind != "V":  # as bfloat16's is
        return value
    if adapter := device_adapter(value):
        return DeviceArray(adapter.address(value), adapter.layout(value))
    return to_host(argument, value)


class LongContent:
    """The fingerprint of a long host array. It reads the array itself until `keep` makes a copy.

    So a look-up costs one comparison, which is several times as fast as copying or hashing every byte.
    """

    __slots__ = ("_content", "_form", "_hash")

    def __init__(self, array: NDArray[Any]) -> None:
        self._form = array.shape, array.strides, array.dtype
        self._content: Any = array.ravel("K")  # which copies only an array that has gaps or runs backwards
        self._hash = hash(self._content[:: array.size // _SAMPLED_ELEMENTS | 1].tobytes())

    def keep(self) -> "LongContent":
        self._content = self._content.tobytes()
        return self

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LongContent) or self._form != other._form:
            return False
        kept, either = (self, other) if type(self._content) is bytes else (other, self)
        return kept._content.startswith(either._content)  # unlike `==`, this reads an array in place


def fingerprint(argument: str, value: Any, borrow: bool = False) -> Hashable:
    """Equal for operands that one launch serves: host values by content, device arrays by place.

    With `borrow`, it is good for a look-up, but a `LongContent` must be told to `keep` before it is stored.
    """
    cls: Any = type(value)
    if cls is np.ndarray:
        if value.nbytes <= _HASHED_BYTES:
            return value.shape, value.dtype, value.tobytes()
        return LongContent(value) if borrow else LongContent(value).keep()
    if cls is int or cls is float:
        return cls, value
    if adapter := device_adapter(value):
        adapter.check_constant(argument, value)
        return adapter.key(value), adapter.address(value)
    return fingerprint(argument, to_host(argument, value), borrow)


def form(value: Any) -> Hashable:
    """Equal for operands that differ only in their values and addresses."""
    cls: Any = type(value)
    if cls is np.ndarray:
        return value.shape, value.dtype
    if cls is float:
        return cls
    adapter = device_adapter(value)
    return adapter.key(value) if adapter else form(to_host("weights", value))
