"""LLVM's IR, as text. llvmlite's own builder takes as long to write a routine as LLVM does to compile it."""

import ctypes
import struct
from functools import cache

from faltung._core.dtypes import ITEMSIZE

FLOATS = {"float32": "float", "float64": "double"}


def bits(dtype: str) -> int:
    """There are also unsigned integers of any width, with a bit for each lane of a vector."""
    return 1 if dtype == "bool" else 8 * ITEMSIZE[dtype] if dtype in ITEMSIZE else int(dtype[len("uint") :])


@cache
def type_of(dtype: str, lanes: int) -> str:
    """Types that LLVM cannot compute with are integers of their size."""
    scalar = FLOATS.get(dtype) or f"i{bits(dtype)}"
    return f"<{lanes} x {scalar}>" if lanes else scalar


def suffix(dtype: str, lanes: int) -> str:
    """Of the name of an intrinsic for this type."""
    return f"{f'v{lanes}' if lanes else ''}{'f' if dtype in FLOATS else 'i'}{bits(dtype)}"


def literal(number: float, dtype: str, lanes: int) -> str:
    if dtype in FLOATS:  # either kind is written as the bits of a double
        exact = ctypes.c_float(number).value if dtype == "float32" else number
        scalar = f"0x{struct.pack('>d', exact).hex()}"
    else:
        scalar = str(int(number))
    return f"splat ({type_of(dtype, 0)} {scalar})" if lanes else scalar


class Function:
    """Its instructions go in the order written, and it gives an i64."""

    def __init__(self, name: str, types: list[str], linkage: str = "") -> None:
        self.name = name
        self.arguments = [f"%a{index}" for index in range(len(types))]
        arguments = ", ".join(map(" ".join, zip(types, self.arguments, strict=True)))
        self._entry = [f'define {linkage} i64 @"{name}"({arguments}) nounwind {{']
        self._body: list[str] = []
        self._labels = 0
        self.do = self._body.append  # an instruction without a result

    def compute(self, instruction: str) -> str:
        """Gives the name of its result."""
        name = f"%v{len(self._body)}"
        self._body.append(f"{name} = {instruction}")
        return name

    def allocate(self, what: str) -> str:
        """Gives a pointer into the stack frame."""
        name = f"%s{len(self._entry)}"
        self._entry.append(f"{name} = alloca {what}")
        return name

    def label(self) -> str:
        self._labels += 1
        return f"b{self._labels}"

    def end_block(self, terminator: str, following: str) -> None:
        self._body.append(f"{terminator}\n{following}:")

    def __str__(self) -> str:
        return "\n".join([*self._entry, *self._body, "unreachable\n}"])
