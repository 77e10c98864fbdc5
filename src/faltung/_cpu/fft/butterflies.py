"""The arithmetic of a transform, on a tile that lies as a plane of real parts and a plane of imaginary ones.

A block of `radix * m` points is a polynomial modulo `t^(radix * m) - c`. A pass splits it into its remainders
modulo `t^m - w * u^k`, where `w^radix = c` and `u^radix = 1`:

    remainder[k] = sum over j of  u^(j * k) * w^j * part[j]

The twiddles `w^j` are the same all along a block, so a pass is plain vector arithmetic while `m` is a vector
or more. The points inside one vector are left to the turn, which transposes a square of vectors first.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import Code, Operand, Value

# x86 shuffles quickly within groups of this size, and moves whole groups between them.
_SHUFFLE_BYTES = 16


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def plus_product(self, other: "Complex", factor: float) -> "Complex":
        return Complex(self.real.plus_product(other.real, factor), self.imag.plus_product(other.imag, factor))

    def times(self, real: Operand, imag: Operand) -> "Complex":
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

    A block's parts are `part_bytes` long. Its twiddles are the next in a table that repeats.
    """
    start, end, plane_bytes, part_bytes, first_entry, table, table_end = code.arguments(7)
    entry = code.variable(first_entry)
    for block in code.range(start, end, radix * part_bytes):
        twiddles = [
            Complex(*code.matched(*twiddle, lanes=code.lanes(real)))
            for twiddle in _read(entry.value, radix - 1, real, 0)
        ]
        entry.value += 2 * (radix - 1) * ITEMSIZE[real]
        entry.value = (entry.value == table_end).select(table, entry.value)
        for address in code.range(block, block + part_bytes, code.vector_bytes):
            places = _Places([address + j * part_bytes for j in range(radix)], plane_bytes, real)
            places.store((_split if forward else _joined)(places.load(), twiddles))
    code.finish()


def emit_turn(code: Code, real: str) -> None:
    """The last pass forward, the product with a spectrum's conjugate, and the first pass back.

    Each lane takes a block as long as a vector. With no spectrum the turn stops half way, and so makes one.
    """
    start, end, plane_bytes, first_spectrum, first_entry, table, table_end = code.arguments(7)
    lanes, entry = code.lanes(real), code.variable(first_entry)

    def square(address: Value) -> _Places:
        return _Places([address + row * code.vector_bytes for row in range(lanes)], plane_bytes, real)

    for address in code.range(start, end, lanes * code.vector_bytes):
        twiddles = entry.value
        entry.value += 2 * (lanes - 1) * code.vector_bytes
        entry.value = (entry.value == table_end).select(table, entry.value)
        points = _split(_transposed(square(address).load()), _read(twiddles, lanes - 1, real, lanes))
        for has_spectrum in code.branches(first_spectrum != 0):
            if not has_spectrum:
                square(address).store(points)
                continue
            factors = square(first_spectrum + (address - start)).load()
            products = [a.times(b.real, -b.imag) for a, b in zip(points, factors, strict=True)]
            square(address).store(_transposed(_joined(products, _read(twiddles, lanes - 1, real, lanes))))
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
    size = max(lanes, 1) * ITEMSIZE[real]
    values = [(entry + index * size).load(real, lanes) for index in range(2 * count)]
    return list(map(Complex, values[::2], values[1::2]))


def _split(parts: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
    return _dft(_twiddled(parts, twiddles))


def _joined(remainders: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
    parts = _twiddled(_dft([each.swapped() for each in remainders]), twiddles)
    return [each.swapped() for each in parts]


def _twiddled(points: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
    return [points[0], *(point.times(*twiddle) for point, twiddle in zip(points[1:], twiddles, strict=True))]


def _dft(points: Sequence[Complex]) -> list[Complex]:
    count = len(points)
    if count % 2:
        return _odd_dft(points)
    evens = _dft(points[::2])
    odds = [_rotated(each, k, count) for k, each in enumerate(_dft(points[1::2]))]
    return [*map(Complex.plus, evens, odds), *map(Complex.minus, evens, odds)]


def _root(power: int, order: int) -> complex:
    """A root of unity. Every point meets these, so an error in their last bit would add up pass by pass."""
    return complex(np.exp(2j * np.arccos(np.longdouble(-1)) * (power % order) / order))


def _rotated(point: Complex, power: int, order: int) -> Complex:
    if 4 * power >= order:
        return _rotated(point, power - order // 4, order).times_i()
    factor = _root(power, order)
    return point.times(factor.real, factor.imag) if power else point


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


def _transposed(points: Sequence[Complex]) -> list[Complex]:
    """Transposes the squares that lie within shuffle groups, and then the square of groups."""
    planes = []
    for plane in zip(*points, strict=True):
        group = _SHUFFLE_BYTES // ITEMSIZE[plane[0].dtype]
        rows = [row for at in range(0, len(plane), group) for row in _zipped(plane[at : at + group], 1)]
        for at in range(group):
            rows[at::group] = _zipped(rows[at::group], group)
        planes.append(rows)
    return list(map(Complex, *planes))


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
