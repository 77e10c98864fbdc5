"""The one repair routine: sums that came out non-finite are summed again in float64.

The hot loop multiplies unconditionally, in the sums' own type. It may have overflowed on the way, met a zero
weight with a NaN, or lost an infinity in its partial sums. Here zero weights are skipped, and the total is a
float64.
"""

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import Code, Value
from faltung._cpu.compensated import CompensatedSum
from faltung._cpu.records import Column, Plane


def emit_repair(code: Code, lane_dtype: str) -> None:
    """Takes the step between a column's samples, and a summed `Plane`. Finite sums keep their bits."""
    tap_step, *fields = code.arguments(1 + len(Plane._fields))
    plane = Plane(*fields)
    lanes = code.lanes(lane_dtype)
    for row in code.range(0, plane.rows):
        for offset in code.covering(plane.width.max(code.vector_bytes), code.vector_bytes):
            target = plane.target + row * plane.target_step + offset
            sums = target.load(lane_dtype, lanes)
            with code.when((~sums.is_finite()).any()):
                source = plane.source + row * plane.source_step + offset
                wide = _float64_sums(plane, source, tap_step, lane_dtype)
                target.store(sums.is_finite().select(sums, wide.to(lane_dtype)))
    code.finish()


def _float64_sums(plane: Plane[Value], source: Value, tap_step: Value, lane_dtype: str) -> Value:
    code, lanes = source.code, source.code.lanes(lane_dtype)
    zero = code.constant(0, "float64", lanes)
    total, next_weight = CompensatedSum(zero), code.variable(plane.weights)
    for index in code.range(0, plane.column_count):
        column, subtotal = plane.columns.record(Column, index), code.variable(zero)
        for tap in code.range(0, column.height):
            weight = next_weight.value.load(lane_dtype).to("float64")
            next_weight.value += ITEMSIZE[lane_dtype]
            with code.when(weight != 0):
                samples = (source + column.offset + tap * tap_step).load(lane_dtype, lanes)
                subtotal.value = subtotal.value.plus_product(samples.to("float64"), weight)
        total.add(subtotal.value)
    return total.value
