"""The arithmetic of a transform, on a tile that lies as a plane of real parts and a plane of imaginary ones.

A block of `radix * m` points is a polynomial modulo `t^(radix * m) - c`. A pass splits it into its remainders
modulo `t^m - w * u^k`, where `w^radix = c` and `u^radix = 1`:

    remainder[k] = sum over j of  u^(j * k) * w^j * part[j]

The twiddles `w^j` are the same all along a block, so a pass is plain vector arithmetic while `m` is a vector
or more. Shorter parts are left to the inner pass, which shuffles them into vectors of their own first.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import Code, Operand, Value

# x86 shuffles quickly within groups of this size, and moves whole groups between them.
_SHUFFLE_BYTES = 16
# The inner pass takes this many vectors of each plane at a time. More would not stay in 16 registers.
INNER_VECTORS = 4


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def plus_product(self, other: "Complex", factor: Operand) -> "Complex":
        return Complex(self.real.plus_product(other.real, factor), self.imag.plus_product(other.imag, factor))

    def times(self, real: Value, imag: Value) -> "Complex":
        return Complex(
            (-(self.imag * imag)).plus_product(self.real, real),
            (self.real * imag).plus_product(self.imag, real),
        )

    def times_i(self) -> "Complex":
        return Complex(-self.imag, self.real)

    def swapped(self) -> "Complex":
        """i times the conjugate. Between two swaps a product or a transform acts as its conjugate would."""
        return Complex(self.imag, self.real)


def emit_pass(code: Code, real: str, radix: int, forward: bool) -> None:
    """Splits each block from `start` to `end`, or joins it again, to `radix` times its size.

    A block's parts are `part_bytes` long, of which it takes the first `width`. Its twiddles are the next in a
    table that repeats.
    """
    start, end, plane_bytes, part_bytes, first_entry, table, table_end, width = code.arguments(8)
    entry = code.variable(first_entry)
    for block in code.range(start, end, radix * part_bytes):
        twiddles = [
            Complex(*code.matched(*twiddle, lanes=code.lanes(real)))
            for twiddle in _read(entry.value, radix - 1, real, 0)
        ]
        entry.value += 2 * (radix - 1) * ITEMSIZE[real]
        entry.value = (entry.value == table_end).select(table, entry.value)
        for address in code.range(block, block + width, code.vector_bytes):
            places = _Places([address + j * part_bytes for j in range(radix)], plane_bytes, real)
            places.store((_split if forward else _joined)(places.load(), twiddles))
    code.finish()


def emit_fold(code: Code, real: str, forward: bool) -> None:
    """Splits real values modulo `t^(2m) - 1` into their remainders modulo `t^m + 1` and `t^m - 1`, or joins.

    It takes the first `width` bytes of each half. A join divides the second by `divisor` first.
    """
    start, half_bytes, width, divisor = code.arguments(4)
    for address in code.range(start, start + width, code.vector_bytes):
        places = address, address + half_bytes
        a, b = (at.load(real, code.lanes(real)) for at in places)
        b = b if forward else b * (1 / divisor.to(real))
        for at, value in zip(places, (a - b, a + b) if forward else (b + a, b - a), strict=True):
            at.store(value)
    code.finish()


def inner_splits(vector_bytes: int, real: str) -> list[tuple[int, int]]:
    """The radix of each split inside a vector, and the lanes in each of its parts."""
    groups, lanes = vector_bytes // _SHUFFLE_BYTES, _SHUFFLE_BYTES // ITEMSIZE[real]
    return [(groups, lanes)] * (groups > 1) + [(lanes, 1)]


def emit_inner_pass(code: Code, real: str, forward: bool = True) -> None:
    """The splits inside vectors, the product with a spectrum's conjugate, and the joins that undo them.

    With no spectrum it stops half way, and so makes one. If not `forward`, it has only the joins.
    """
    start, end, plane_bytes, spectrum, first_entry, table, table_end, _ = code.arguments(8)
    entry = code.variable(first_entry)

    def at(address: Value) -> _Places:
        return _Places([address + row * code.vector_bytes for row in range(INNER_VECTORS)], plane_bytes, real)

    def twiddles(address: Value, radix: int) -> list[Complex]:
        return _read(address, radix - 1, real, code.lanes(real))

    def joined(points: list[Complex], splits: list[tuple[slice, int, int, Value]]) -> list[Complex]:
        for rows, radix, part, again in reversed(splits):
            points[rows] = _transposed(_joined(points[rows], twiddles(again, radix)), part)
        return points

    for address in code.range(start, end, INNER_VECTORS * code.vector_bytes):
        points, splits = at(address).load(), []
        for radix, part in inner_splits(code.vector_bytes, real):
            for first in range(0, INNER_VECTORS, radix):
                rows = slice(first, first + radix)
                splits.append((rows, radix, part, entry.value))
                if forward:
                    points[rows] = _split(_transposed(points[rows], part), twiddles(entry.value, radix))
                entry.value += 2 * (radix - 1) * code.vector_bytes
        entry.value = (entry.value == table_end).select(table, entry.value)
        if not forward:
            at(address).store(joined(points, splits))
            continue
        for has_spectrum in code.branches(spectrum != 0):
            results = points
            if has_spectrum:
                factors = at(spectrum + (address - start)).load()
                products = [a.times(b.real, -b.imag) for a, b in zip(points, factors, strict=True)]
                results = joined(products, splits)
            at(address).store(results)
    code.finish()


class _Places(NamedTuple):
    """The addresses of some vectors' real parts."""

    addresses: list[Value]
    plane_bytes: Value
    real: str

    def load(self) -> list[Complex]:
        lanes = self.plane_bytes.code.lanes(self.real)
        return [
            Complex(at.load(self.real, lanes), (at + self.plane_bytes).load(self.real, lanes))
            for at in self.addresses
        ]

    def store(self, points: Sequence[Complex]) -> None:
        for at, point in zip(self.addresses, points, strict=True):
            at.store(point.real)
            (at + self.plane_bytes).store(point.imag)


def _read(entry: Value, count: int, real: str, lanes: int) -> list[Complex]:
    """Twiddles are read again for the way back, since keeping them would push points out of registers."""
    size = max(lanes, 1) * ITEMSIZE[real]
    values = [(entry + index * size).load(real, lanes, volatile=True) for index in range(2 * count)]
    return list(map(Complex, values[::2], values[1::2]))


def _split(parts: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
    return _dft(_twiddled(parts, twiddles))


def _joined(remainders: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
    parts = _twiddled(_dft([each.swapped() for each in remainders]), twiddles)
    return [each.swapped() for each in parts]


def _twiddled(points: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
    return [points[0], *(point.times(*twiddle) for point, twiddle in zip(points[1:], twiddles, strict=True))]


def _dft(points: Sequence[Complex]) -> list[Complex]:
    """Of two or four points, or of an odd number."""
    if len(points) % 2:
        return _odd_dft(points)
    evens, odds = _dft(points[::2]), _dft(points[1::2])
    odds[1:] = [each.times_i() for each in odds[1:]]
    return [*map(Complex.plus, evens, odds), *map(Complex.minus, evens, odds)]


def _root(power: int, order: int) -> complex:
    """A root of unity. Every point meets these, so an error in their last bit would add up pass by pass."""
    return complex(np.exp(2j * np.arccos(np.longdouble(-1)) * (power % order) / order))


def _odd_dft(points: Sequence[Complex]) -> list[Complex]:
    """Points j and -j meet conjugate factors, so their sum takes the cosine and their difference the sine."""
    count, first = len(points), points[0]
    pairs = [(points[j].plus(points[-j]), points[j].minus(points[-j])) for j in range(1, count // 2 + 1)]
    results = [reduce(Complex.plus, (total for total, _ in pairs), first)] * count
    for k in range(1, count // 2 + 1):
        results[k] = first
        for j, (total, _) in enumerate(pairs, 1):
            results[k] = results[k].plus_product(total, _root(j * k, count).real)
        results[-k] = results[k]
        for j, (_, difference) in enumerate(pairs, 1):
            sine = _root(j * k, count).imag
            results[k] = results[k].plus_product(difference.times_i(), sine)
            results[-k] = results[-k].plus_product(difference.times_i(), -sine)
    return results


def _transposed(points: Sequence[Complex], unit: int) -> list[Complex]:
    return list(map(Complex, *(_zipped(plane, unit) for plane in zip(*points, strict=True))))


def _zipped(rows: Sequence[Value], unit: int) -> list[Value]:
    """Transposes each square that the rows form of cells `unit` lanes wide, by perfect shuffles."""
    count, lanes = len(rows), rows[0].lanes
    picks = [
        [
            square + (half + cell) * unit + lane + other
            for square in range(0, lanes, count * unit)
            for cell in range(count // 2)
            for other in (0, lanes)
            for lane in range(unit)
        ]
        for half in (0, count // 2)
    ]
    for _ in range(count.bit_length() - 1):
        rows = [a.shuffled(pick, b) for a, b in zip(rows, rows[count // 2 :], strict=False) for pick in picks]
    return list(rows)
