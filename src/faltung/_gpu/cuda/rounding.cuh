// From a sum to an integer result, by wrapping or by saturating.

#pragma once

#include "numbers.cuh"

// Wrapping truncates, unless the value is an integer but for rounding error; then it keeps the low bits.
template <class Real>
constexpr Real snap = sizeof(Real) == 4 ? 0x1p-19 : 0x1p-46;

template <class To, class Real>
OUT_OF_LINE To wrapped_large(Real value) {
  const Real near = rint(value);
  const double integer = fabs(value - near) <= snap<Real> * fabs(value) ? near : trunc(value);
  if (fabs(integer) < 0x1p63) return To(int64(integer));
  if (!is_finite(integer)) return 0;
  return To(uint64(integer - 0x1p64 * floor(integer * 0x1p-64)));
}

// While the slack is under half a level, stretching by it does the same in one conversion.
template <class Real>
DEVICE bool is_small(Real size) {
  return size < Real(0x1p18);
}

template <class To, class Real>
DEVICE To wrapped_small(Real value) {
  return To(int(value * (1 + snap<Real>)));
}

template <class To, class Real>
DEVICE To wrapped(Real value) {
  return is_small(fabs(value)) ? wrapped_small<To>(value) : wrapped_large<To>(value);
}

template <class To, class From>
DEVICE To saturated(From value) {
  constexpr bool is_signed = To(-1) < 0;
  constexpr To high = To(~0ull >> (64 - 8 * sizeof(To) + is_signed)), low = is_signed ? -high - 1 : 0;
  if constexpr (is_integer<From>) {
    return sizeof(To) == 8 ? To(value) : To(clamp<int64>(value, low, high));
  } else if constexpr (is_same<From, float> && sizeof(To) <= 2) {
    return round_and_saturate<To>(value);
  } else {
    const double integer = rint(value);
    return is_nan(integer) ? 0 : integer <= double(low) ? low : integer >= double(high) ? high : To(integer);
  }
}
