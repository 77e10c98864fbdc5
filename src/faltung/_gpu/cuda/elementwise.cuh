// The operations of `_core/expression.py`. The generated `Config` composes them into a prologue and an
// epilogue.

#pragma once

#include "numbers.cuh"

namespace elementwise {

using ::multiply_add;

template <class T>
DEVICE RealOf<T> abs(T value) {
  if constexpr (is_complex<T>) {
    return hypot(value.re, value.im);
  } else if constexpr (is_integer<T>) {
    return value < 0 ? -value : value;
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

}  // namespace elementwise
