// How the samples of a stage's source are combined: added, or by their maximum or minimum. An extremum is NaN
// if any sample is. `source` is known once loops are unrolled, so only one case is compiled.

#pragma once

#include "formula.cuh"

enum class Reduction { add, maximum, minimum };

DEVICE constexpr Reduction reduction_of(int source) { return Reduction(Config::source_reduction(source)); }
DEVICE constexpr bool is_added(int source) { return reduction_of(source) == Reduction::add; }

template <class T>
DEVICE T combine(int source, T a, T b) {
  return is_added(source) ? T(a + b) : extremum(reduction_of(source) == Reduction::maximum, a, b);
}

// What changes nothing that it is combined with.
template <class T = Accumulator>
DEVICE T neutral(int source) {
  const bool is_maximum = reduction_of(source) == Reduction::maximum;
  if (is_added(source)) return 0;
  if constexpr (is_integer<T>) {
    constexpr T highest = ~0ull >> (64 - 8 * sizeof(T) + (T(-1) < 0));
    return is_maximum ? ~highest : highest;
  } else {
    return is_maximum ? -infinity<T>() : infinity<T>();
  }
}
