// The operations of `_core/expression.py`. The generated `Config` composes them into functions.

#pragma once

#include "rounding.cuh"

namespace elementwise {

// ---- Conversion ----

// Values of any real type travel as the low bits of a word.
template <class T>
DEVICE T from_bits(uint64 bits) {
  if constexpr (is_same<T, float>) {
    return __uint_as_float(bits);
  } else if constexpr (is_same<T, double>) {
    return __longlong_as_double(bits);
  } else if constexpr (is_integer<T>) {
    return T(Unsigned<sizeof(T)>(bits));
  } else {
    return {uint16(bits)};
  }
}

template <class T>
DEVICE uint64 to_bits(T value) {
  if constexpr (is_same<T, float>) {
    return __float_as_uint(value);
  } else if constexpr (is_same<T, double>) {
    return __double_as_longlong(value);
  } else if constexpr (is_integer<T>) {
    return value;
  } else {
    return value.bits;
  }
}

// As in NumPy, a float that is out of range keeps the low bits of a wider integer.
template <class To, class From>
DEVICE To astype(From value) {
  if constexpr (is_same<From, float16> || is_same<From, bfloat16>) {
    return astype<To>(convert<float>(value));
  } else if constexpr (is_integer<From> || !is_integer<To> || is_same<To, bool>) {
    return convert<To>(value);
  } else if constexpr (is_same<To, uint64>) {
    return value < 0 ? uint64(int64(value)) : uint64(value);
  } else {
    return To(Either < (sizeof(To) < 4) || is_same<To, int32>, int32, int64 > (value));
  }
}

template <class To, class From>
DEVICE To wrap(From value) {
  return wrapped<To>(value);
}

template <class To, class From>
DEVICE To saturate(From value) {
  return saturated<To>(value);
}

// ---- A filter's own steps ----

using ::multiply_add;

template <class T>
DEVICE RealOf<T> abs(T value) {
  if constexpr (is_complex<T>) {
    return ::hypot(value.re, value.im);
  } else if constexpr (is_integer<T>) {
    return value < 0 ? T(-uint64(value)) : value;
  } else {
    return fabs(value);
  }
}

// Lets NaN through, as fmax would not.
template <class T>
DEVICE T relu(T value) {
  return value < 0 ? 0 : value;
}

// To omit NaN, a sample travels with its own share of the weight: as (x, 1), or as (0, 0) if it is missing.
template <class Real>
DEVICE Complex<Real> mask_nan(Real value) {
  return is_nan(value) ? Complex<Real>{0, 0} : Complex<Real>{value, 1};
}

template <class Real>
DEVICE Real renormalize(Complex<Real> sum) {
  return quotient(sum.re, sum.im);
}

template <class Real>
DEVICE Real renormalize(Complex<Real> sum, Real on_zeros) {
  return quotient(sum.re, sum.im + on_zeros);
}

template <class Real>
DEVICE Real weight_used(Complex<Real> sum, Real on_zeros = 0) {
  return sum.im + on_zeros;
}

// ---- NumPy's functions ----

// Integers wrap round, so they are computed without a sign.
template <class T>
using Wrapping = Either<is_integer<T>, uint64, T>;

#define UNARY(name, value) \
  template <class T>       \
  DEVICE T name(T a) {     \
    return T(value);       \
  }
#define BINARY(name, Result, value) \
  template <class T>                \
  DEVICE Result name(T a, T b) {    \
    return Result(value);           \
  }

BINARY(add, T, Wrapping<T>(a) + Wrapping<T>(b))
BINARY(subtract, T, Wrapping<T>(a) - Wrapping<T>(b))
BINARY(divide, T, a / b)

// The compiler's division of floats branches, so several cannot overlap. This one corrects a guess by its
// remainder, which rounds all quotients rightly but those within a millionth of a unit of a tie.
DEVICE float divide(float a, float b) {
  // Halving the divisor's exponent keeps its reciprocal normal, and overflows nothing that would not anyway.
  const float unit = __uint_as_float(0x5f000000 - (__float_as_uint(b) >> 1 & 0x3f800000));
  const float over = a * unit, under = b * unit, reciprocal = rough_reciprocal(under);
  const float guess = over * reciprocal, remainder = fma(-guess, under, over);
  return fabs(remainder) > 0 && is_finite(guess) ? fma(remainder, reciprocal, guess) : guess;
}

BINARY(minimum, T, a < b || a != a ? a : b)
BINARY(maximum, T, a > b || a != a ? a : b)
BINARY(fmin, T, a < b || b != b ? a : b)
BINARY(fmax, T, a > b || b != b ? a : b)
BINARY(arctan2, T, atan2(a, b))
BINARY(bitwise_and, T, (a & b))
BINARY(bitwise_or, T, a | b)
BINARY(bitwise_xor, T, a ^ b)
BINARY(left_shift, T, uint64(b) < 8 * sizeof(T) ? uint64(a) << b : 0)
BINARY(right_shift, T, uint64(b) < 8 * sizeof(T) ? a >> b : -(a < 0))
BINARY(less, bool, a < b)
BINARY(less_equal, bool, a <= b)
BINARY(equal, bool, a == b)
BINARY(not_equal, bool, a != b)
UNARY(negative, -Wrapping<T>(a))
UNARY(absolute, abs(a))
UNARY(sign, a > 0 ? 1 : a < 0 ? T(-1) : a)
UNARY(invert, (is_same<T, bool> ? !a : ~uint64(a)))
UNARY(arcsin, asin(a))
UNARY(arccos, acos(a))
UNARY(arctan, atan(a))
UNARY(arcsinh, asinh(a))
UNARY(arccosh, acosh(a))
UNARY(arctanh, atanh(a))

#undef UNARY
#undef BINARY

using ::cbrt, ::ceil, ::copysign, ::floor, ::hypot, ::rint, ::sqrt, ::trunc;
using ::cos, ::cosh, ::sin, ::sinh, ::tan, ::tanh;
using ::exp, ::exp2, ::expm1, ::log, ::log10, ::log1p, ::log2;

template <class T>
DEVICE bool isnan(T value) {
  return value != value;
}

template <class T>
DEVICE T where(bool condition, T value, T other) {
  return condition ? value : other;
}

template <class T>
DEVICE T multiply(T a, T b) {
  if constexpr (is_integer<T>) {
    return T(uint64(a) * uint64(b));
  } else {
    return rounded_product(a, b);
  }
}

template <class T>
OUT_OF_LINE T any_power(T base, T exponent) {
  if constexpr (is_integer<T>) {
    T result = 1;
    for (; exponent > 0; exponent >>= 1, base = multiply(base, base))
      result = exponent & 1 ? multiply(result, base) : result;
    return result;
  } else {
    return pow(base, exponent);
  }
}

// The exponent comes at run time, so that a new one compiles nothing.
template <class T>
DEVICE T power(T base, T exponent) {
  if constexpr (!is_integer<T>) {
    if (exponent == T(0.5)) return sqrt(base);
  }
  return exponent == 2 ? multiply(base, base) : any_power(base, exponent);
}

template <class T>
DEVICE T fmod(T a, T b) {
  if constexpr (is_integer<T>) {
    return b == 0 || (b < 0 && b == T(-1)) ? 0 : a % b;
  } else {
    return ::fmod(a, b);
  }
}

// It has the divisor's sign.
template <class T>
DEVICE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
DEVICE T floor_divide(T a, T b) {
  const T rest = fmod(a, b), borrow = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (is_integer<T>) {
    return b == 0 ? 0 : b < 0 && b == T(-1) ? negative(a) : T(a / b - borrow);
  } else {
    return b == 0 ? a / b : rint((a - rest) / b) - borrow;
  }
}

}  // namespace elementwise

// The greater or the lesser, or NaN if either is.
template <class T>
DEVICE T extremum(bool is_maximum, T a, T b) {
  if constexpr (is_same<T, float>) return is_maximum ? maximum_or_nan(a, b) : minimum_or_nan(a, b);
  return is_maximum ? elementwise::maximum(a, b) : elementwise::minimum(a, b);
}
