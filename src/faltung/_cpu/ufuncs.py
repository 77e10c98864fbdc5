"""NumPy's own inner loops, called from a routine: they are vectorised, and LLVM's `exp` is not."""

import ctypes

import llvmlite.binding as llvm
import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import UFUNCS
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Value

_SYMBOL = "faltung_ufuncs"


class _Ufunc(ctypes.Structure):
    """How `PyUFuncObject` begins, in NumPy's C ABI."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
    )


# Compiled routines outlive a process, so they find their loops in this table, by a place that is fixed.
_DTYPES = [name for name in ITEMSIZE if "16" not in name or "int" in name]
_PLACES = {
    key: place for place, key in enumerate((name, dtype) for name in sorted(UFUNCS) for dtype in _DTYPES)
}
_table = (ctypes.c_int64 * 2 * len(_PLACES))()


def _link() -> None:
    characters = {dtype: np.dtype(dtype).char for dtype in _DTYPES}
    for name in UFUNCS:
        ufunc = getattr(np, name)
        fields, types = _Ufunc.from_address(id(ufunc)), ufunc.types
        for dtype, character in characters.items():
            if (signature := f"{character * ufunc.nin}->{character}") in types:
                index = types.index(signature)
                _table[_PLACES[name, dtype]][:] = [
                    fields.functions[index],
                    fields.data[index] if fields.data else 0,
                ]
    llvm.add_symbol(_SYMBOL, ctypes.addressof(_table))


jit.link_when_named(_SYMBOL, _link)


def call(name: str, *arguments: Value) -> Value:
    """Of vectors of one type, which the result has too."""
    code, dtype, lanes = arguments[0].code, arguments[0].dtype, arguments[0].lanes
    # Buffers that touch would count as overlapping, and get a scalar loop.
    buffers = [code.stack(lanes * ITEMSIZE[dtype] + 2 * code.vector_bytes) for _ in range(len(arguments) + 1)]
    for buffer, argument in zip(buffers, arguments, strict=False):
        buffer.store(argument)
    record = code.stack((2 * len(buffers) + 1) * WORD)
    record.put_record([*buffers, lanes, *[ITEMSIZE[dtype]] * len(buffers)])
    entry, count = code.symbol(_SYMBOL) + _PLACES[name, dtype] * 2 * WORD, record + len(buffers) * WORD
    entry.load().call(record, count, count + WORD, (entry + WORD).load())
    return buffers[-1].load(dtype, lanes)
