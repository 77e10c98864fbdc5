"""A convolution of any types as a sum of real ones in float64: by parts if complex, by limbs if exact."""

from collections.abc import Iterator
from itertools import product
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from faltung._core import dtypes
from faltung._core.guard import largest_exact_scale
from faltung._cpu.elements import part_count
from faltung._cpu.fft.partitioned.records import Term, float_field
from faltung._cpu.fft.reductions import Array

_WORD_BITS = 64


class Types(NamedTuple):
    x: str
    out: str
    is_exact: bool  # samples and weights are integers

    @property
    def total(self) -> str:
        """The type that the terms are added in."""
        return "int64" if self.is_exact and dtypes.is_integer(self.out) else "float64"


def terms(types: Types, kernels: Array) -> tuple[list[Array], list[tuple[Term[int], int]]]:
    """Stacks of real kernels; and each term, with the index of its stack."""
    return _by_limbs(types, kernels) if types.is_exact else _by_parts(types, kernels)


def _by_parts(types: Types, kernels: Array) -> tuple[list[Array], list[tuple[Term[int], int]]]:
    parts = [kernels.real, kernels.imag] if kernels.dtype.kind == "c" else [kernels]
    pairs, size = product(range(part_count(types.x)), range(len(parts))), dtypes.ITEMSIZE[types.x] // 2
    found = [(Term(a * size, 0, 0, a ^ b, float_field(-1 if a & b else 1)), b) for a, b in pairs]
    return [part.astype(np.float64) for part in parts], found


def _by_limbs(types: Types, kernels: Array) -> tuple[list[Array], list[tuple[Term[int], int]]]:
    """Limbs have their number's sign, so that a small one has zeros for its upper limbs."""
    sizes = np.where(kernels < 0, -kernels.astype(np.uint64), kernels.astype(np.uint64))
    x_bits, weight_bits = dtypes.limits(types.x)[1].bit_length(), max(int(sizes.max()).bit_length(), 1)
    x_bits += dtypes.limits(types.x)[0] < 0

    def cuts() -> Iterator[tuple[list[Array], list[tuple[Term[int], int]]]]:
        for width in sorted({ceil(weight_bits / count) for count in range(1, 9)}, reverse=True):
            shifts = range(0, weight_bits, width)
            limbs = [(sizes >> shift & 2**width - 1) * np.where(kernels < 0, -1.0, 1.0) for shift in shifts]
            gain = max(float(np.abs(limb).sum(-1).max()) for limb in limbs)
            # With no more bits than this in a sample, the noise can be rounded away.
            if (spare := int(log2(largest_exact_scale("float64") / max(gain, 1)))) > 0:
                pairs = product(range(0, x_bits, spare), enumerate(shifts))
                found = ((a, index, _factor(types, a + b)) for a, (index, b) in pairs)
                yield (
                    limbs,
                    [(Term(0, a, 2**spare - 1, 0, factor), index) for a, index, factor in found if factor],
                )

    return min(cuts(), key=lambda cut: len(cut[1]))


def _factor(types: Types, shift: int) -> int:
    """2^shift, as a word. An integer's is modulo 2^64."""
    if types.total == "float64":
        return float_field(2.0**shift)
    return (2**shift + 2 ** (_WORD_BITS - 1)) % 2**_WORD_BITS - 2 ** (_WORD_BITS - 1)
