"""Weights, scale and bias as the planner's side sees them: values on the host, or a place on a GPU."""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._arrays import kind_of
from faltung._arrays.kind import Kind, Layout
from faltung._call.separable import Separable, factors_of
from faltung._call.spec import as_numpy

_HASHED_BYTES = 1024


class Resident(NamedTuple):
    """An array in a GPU's memory. Kernels read it when they run; the host never does."""

    address: int
    layout: Layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape


Given: TypeAlias = NDArray[Any] | Resident


def resident_kind(value: Any) -> Kind | None:
    """The adapter of an array in a GPU's memory; None for anything else."""
    kind = kind_of(value)
    return kind if kind and not kind.on_host(value) else None


def is_resident(value: Any) -> bool:
    return resident_kind(value) is not None


def hosted(argument: str, value: Any) -> NDArray[Any]:
    """The values of any array, list or number, in a type that NumPy can compute with."""
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError(f"{argument} has masked values; it takes plain ones, such as {argument}.filled(0)")
    if kind := kind_of(value):
        kind.check_constant(argument, value)
    values = kind.to_host(value) if kind else as_numpy(argument, value)
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values


def copied(argument: str, value: Any) -> Any:
    """A copy on the host of an array, or of a `Separable`."""
    if factors := factors_of(value):
        return Separable(*(copied(argument, factor) for factor in factors))
    return hosted(argument, value).copy()


def given(argument: str, value: Any) -> Given:
    if kind := resident_kind(value):
        return Resident(kind.address(value), kind.layout(value))
    return hosted(argument, value)


def parts(weights: Any) -> tuple[Any, ...]:
    """The arrays that `weights` is made of."""
    return factors_of(weights) or (weights,)


class _LongContent:
    """Bytes that hash by a sample: comparing them all is ten times as fast as hashing them all."""

    __slots__ = ("_content",)

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __hash__(self) -> int:
        return hash(self._content[:: len(self._content) // _HASHED_BYTES | 1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LongContent) and self._content == other._content


def fingerprint(argument: str, value: Any) -> Hashable:
    """Equal for arguments that one prepared call serves: host values by content, resident ones by place."""
    cls: Any = type(value)
    if cls is np.ndarray:
        content = value.tobytes()
        return value.shape, value.dtype, content if len(content) <= _HASHED_BYTES else _LongContent(content)
    if cls is int or cls is float:
        return cls, value
    if cls is Separable:
        return cls, *[fingerprint(argument, factor) for factor in value._factors]
    if kind := resident_kind(value):
        kind.check_constant(argument, value)
        return kind.key(value), kind.address(value)
    if factors := factors_of(value):
        return fingerprint(argument, Separable(*factors))
    return fingerprint(argument, hosted(argument, value))
