"""A masked array's result is masked where it is NaN. Each tile does its share, while that is cached."""

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import CACHE_LINE, Code, Value
from faltung._cpu.tile import ROWS_AHEAD

_LANES = 32


def emit_mask_row(code: Code, dtype: str) -> None:
    """A result's mask lies `origin` beyond its address over its size."""
    first, count, step, origin, row_step = code.arguments(5)
    size = ITEMSIZE[dtype]

    def mask_of(result: Value) -> Value:
        return origin + (result >> size.bit_length() - 1)

    def write(index: Value, lanes: int) -> None:
        at = first + index * step
        ahead = at + ROWS_AHEAD * row_step
        for each in (mask_of(ahead), *(ahead + line for line in range(0, lanes * size, CACHE_LINE))):
            each.prefetch()
        results = at.load(dtype, lanes)
        mask_of(at).store((results != results).to("uint8"))

    for by_vectors in code.branches((step == size) & (count >= _LANES)):
        for index in code.covering(count, _LANES) if by_vectors else code.range(0, count):
            write(index, _LANES if by_vectors else 0)
    code.finish()
