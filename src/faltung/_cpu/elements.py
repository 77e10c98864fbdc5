"""Between the types that arrays hold and the types that sums run in, a vector at a time.

A complex vector has its real and imaginary parts interleaved, as in memory. The 16-bit floats are converted
with integer operations, which every processor has.
"""

from faltung._core import dtypes
from faltung._core.problem import SNAP
from faltung._cpu.builder import Value

_STORED_AS = {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}
_HALF_SHIFT = 13  # mantissa bits that float32 has beyond float16's
_HALF_INFINITY, _HALF_NAN, _HALF_SIGN = 0x7C00, 0x7E00, 0x8000
_HALF_REBIAS = 127 - 15


def stored_dtype(dtype: str) -> str:
    """The machine type of an element, or of each part of a complex one."""
    return _STORED_AS.get(dtype) or dtypes.real_of(dtype)


def part_count(dtype: str) -> int:
    return 2 if dtypes.is_complex(dtype) else 1


def interleaved(parts: list[Value]) -> Value:
    count, lanes = len(parts), parts[0].lanes
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [a.shuffled(range(2 * a.lanes), b) for a, b in pairs]
    return parts[0].shuffled(lane + part * lanes for lane in range(lanes) for part in range(count))


def separated(vector: Value, count: int) -> list[Value]:
    """The inverse of `interleaved`."""
    return [vector.shuffled(range(part, vector.lanes, count)) for part in range(count)]


def gather(addresses: list[Value], dtype: str) -> Value:
    """The elements at the addresses, as one load would give them if they were adjacent."""
    stored = stored_dtype(dtype)
    offsets = range(0, dtypes.ITEMSIZE[dtype], dtypes.ITEMSIZE[stored])
    return addresses[0].code.vector([(at + offset).load(stored) for at in addresses for offset in offsets])


def widened(stored: Value, dtype: str, lane_dtype: str) -> Value:
    """Elements of `dtype`, as they were loaded, converted to `lane_dtype`."""
    if dtype == "bool":
        stored = (stored != 0).to("int32")
    elif dtype == "bfloat16":
        stored = (stored.to("uint32") << 16).view("float32")
    elif dtype == "float16":
        stored = _from_half(stored.to("uint32"))
    return stored.to(lane_dtype)


def narrowed(value: Value, dtype: str, rounding: str) -> Value:
    """Results as elements of `dtype`, ready to be stored."""
    if dtype == "bool":
        return (value != 0).to("uint8")
    if dtype == "bfloat16":
        return _to_bfloat(value.to("float32")).to("uint16")
    if dtype == "float16":
        return _to_half(value.to("float32")).to("uint16")
    if not dtypes.is_integer(dtype):
        return value.to(stored_dtype(dtype))
    if rounding == "wrap":
        return _wrapped(value, dtype) if value.is_float else value.to(dtype)
    return _saturated(value, dtype)


def _from_half(bits: Value) -> Value:
    size = bits & (_HALF_SIGN - 1)
    normal = (size << _HALF_SHIFT) + (_HALF_REBIAS << 23)
    subnormal = (size.view("int32").to("float32") * 2.0**-24).view("uint32")
    special = (size << _HALF_SHIFT) | 0x7F800000
    wide = (size >= _HALF_INFINITY).select(special, (size < 1 << 10).select(subnormal, normal))
    return (wide | (bits & _HALF_SIGN) << 16).view("float32")


def _to_half(value: Value) -> Value:
    size = abs(value)
    normal = _rounded_shift(size.view("uint32") - (_HALF_REBIAS << 23), _HALF_SHIFT).min(_HALF_INFINITY)
    subnormal = (size.min(1) * 2.0**24).intrinsic("rint").to("int32").view("uint32")
    half = (value != value).select(_HALF_NAN, (size < 2.0**-14).select(subnormal, normal))
    return half | (value.view("uint32") >> 16) & _HALF_SIGN


def _to_bfloat(value: Value) -> Value:
    return (value != value).select(0x7FC0, _rounded_shift(value.view("uint32"), 16))


def _rounded_shift(bits: Value, count: int) -> Value:
    """bits / 2**count, to the nearest integer and half to even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _wrapped(value: Value, dtype: str) -> Value:
    code, snap = value.code, SNAP[value.dtype]
    result = code.variable(code.constant(0, dtype, value.lanes))
    # Where the slack is under half a level, snapping is truncating a value stretched by it.
    for is_large in code.branches((~(abs(value) < min(0.5 / snap, 2.0**30))).any()):
        result.value = (_low_bits(_snapped(value)) if is_large else (value * (1 + snap)).to("int32")).to(
            dtype
        )
    return result.value


def _snapped(value: Value) -> Value:
    nearest = value.intrinsic("rint")
    is_close = abs(nearest - value) <= abs(value) * SNAP[value.dtype]
    return is_close.select(nearest, value.intrinsic("trunc"))


def _low_bits(integral: Value) -> Value:
    """Floats that hold integers, modulo 2^64; 0 for NaN and the infinities."""
    code = integral.code
    result = code.variable(code.constant(0, "int64", integral.lanes))
    # Only 32-bit integers have a vector conversion on every processor.
    for is_large in code.branches((~(abs(integral) < 2.0**31)).any()):
        if is_large:
            rest = integral - (integral * 2.0**-64).intrinsic("rint") * 2.0**64
            result.value = (rest == rest).select((rest < 2.0**63).select(rest, -rest), 0).to("int64")
        else:
            result.value = integral.to("int32").to("int64")
    return result.value


def _saturated(value: Value, dtype: str) -> Value:
    least, most = dtypes.limits(dtype)
    if not value.is_float:
        return value.max(least).min(min(most, dtypes.limits("int64")[1])).to(dtype)
    if least < 0:
        value = (value == value).select(value, 0)
    integral = value.max(least).intrinsic("rint")
    if dtypes.ITEMSIZE[dtype] <= 2:
        return integral.min(most).to("int32").to(dtype)
    return (integral < float(most + 1)).select(_low_bits(integral).to(dtype), most)
