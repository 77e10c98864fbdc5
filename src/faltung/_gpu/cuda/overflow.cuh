// Ruling out overflow, so that a sum that is not finite can stand as it is.
//
// If no weight or sample is huge, a sum of at most 2^12 products is moderate: in float32 each is at most 2^92.
// And 2^23 moderate sums can be added up without overflow.

#pragma once

#include "stencil.cuh"

template <class T>
DEVICE bool is_huge(T value) {
  if constexpr (is_complex<T>) {
    return is_huge(value.re) || is_huge(value.im);
  } else {
    return is_finite(value) && elementwise::abs(value) > T(sizeof(T) == 4  ? 0x1p46
                                                           : is_integer<T> ? 0
                                                                           : 0x1p490);
  }
}

template <class T>
DEVICE bool is_moderate(T sum) {
  if constexpr (is_complex<T>) {
    return is_moderate(sum.re) & is_moderate(sum.im);
  } else {
    return elementwise::abs(sum) <= T(sizeof(T) == 4 ? 0x1p104 : is_integer<T> ? 0 : 0x1p992);
  }
}

template <int rows, int columns>
DEVICE bool are_moderate(const Block<Accumulator, rows, columns>& sums) {
  bool all = true;
  sums.for_each([&](int row, int column) { all &= is_moderate(sums.at[row][column]); });
  return all;
}

// Among those that `accumulate` reads from this corner.
template <class Down, class Across, int pitch>
DEVICE bool any_huge_sample(const Accumulator* corner) {
  bool found = false;
#pragma unroll 1
  for (int row = 0; row < Down::span; ++row) {
#pragma unroll 4
    for (int column = 0; column < Across::span; column += chunk) {
      const Packed<Accumulator, chunk> samples = packed<chunk>(corner + row * pitch + column);
#pragma unroll
      for (int i = 0; i < chunk; ++i) found |= is_huge(samples.at[i]);
    }
  }
  return found;
}
