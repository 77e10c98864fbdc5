// The store step, for one sum: the epilogue; pooling; and rounding to the result's type.

#pragma once

#include "problem.cuh"

using Result = Config::Result;

// The generated `Config::epilogue`, with the values that its operands have in one channel.
struct Epilogue {
  Config::OperandValue operands[greatest(Config::operand_count, 1)];

  // For the channel that `position` lies in.
  DEVICE Epilogue(const Problem& problem, const Position& position) {
#pragma unroll
    for (int i = 0; i < Config::operand_count; ++i) {
      const Operand& operand = problem.operands[i];
      operands[i] = operand.scalar;
      if (operand.array) {
        Index offset = 0;
#pragma unroll
        for (int axis = 0; axis < rank; ++axis) offset += position.along[axis] * operand.steps[axis];
        operands[i] = operand.array[offset];
      }
    }
  }

  template <class PartialSums>
  DEVICE Result operator()(PartialSums sum) const {
    return Config::epilogue(sum, operands);
  }
};

// ---- Pooling ----

// A window is pooled as `leave(combine(enter(a), enter(b), ...))`, in any order and grouping.
template <class T = Result>
struct Pool {
  using Real = RealOf<T>;

  // A mean's terms are scaled by a power of two, which is exact, so that their sum cannot overflow.
  DEVICE static constexpr Real shrink(int64 size = Config::pool_size) {
    return size <= 1 ? 1 : shrink((size + 1) / 2) / 2;
  }

  DEVICE static T enter(T value) {
    if constexpr (Config::pool_mean) value = value * shrink();
    return value;
  }

  DEVICE static T combine(T a, T b) {
    if constexpr (Config::pool_mean || is_complex<T>) {
      return a + b;
    } else {
      return a > b || is_nan(a) ? a : b;
    }
  }

  DEVICE static T leave(T value) {
    if constexpr (Config::pool_mean) value = value / (Config::pool_size * shrink());
    return value;
  }

  // What leaves any value as it is, when combined with it.
  DEVICE static T neutral() {
    if constexpr (Config::pool_mean || is_complex<T>) {
      return {};
    } else if constexpr (is_integer<T>) {
      return int64(1ull << 63);
    } else {
      return -infinity<Real>();
    }
  }
};

// ---- Rounding ----

template <class To = Output, class From>
DEVICE To rounded(From value) {
  if constexpr (is_same<To, bool>) {
    return !is_zero(value);
  } else if constexpr (!is_integer<To>) {
    return convert<To>(value);
  } else if constexpr (!Config::wraps) {
    return saturated<To>(value);
  } else if constexpr (is_integer<From> || (Config::integer_results && !Config::pool_mean)) {
    return To(int64(value));
  } else {
    return wrapped<To>(value);
  }
}

// Adjacent results, which share one test of their size if they wrap.
template <class To = Output, class From, int count>
DEVICE Packed<To, count> rounded(const Packed<From, count>& values) {
  Packed<To, count> results;
  if constexpr (Config::wraps && is_integer<To> && !is_same<To, bool> && is_same<From, float>) {
    float size = fabs(values.at[0]);
#pragma unroll
    for (int i = 1; i < count; ++i) size += fabs(values.at[i]);
    if (is_small(size)) {
#pragma unroll
      for (int i = 0; i < count; ++i) results.at[i] = wrapped_small<To>(values.at[i]);
      return results;
    }
  }
#pragma unroll
  for (int i = 0; i < count; ++i) results.at[i] = rounded<To>(values.at[i]);
  return results;
}

// ---- Merging ----

// What `Config::merge` reads beside the result that goes to `place`.
DEVICE Inputs inputs_at(const Problem& problem, const Output* place) {
  return Inputs::of<true>(problem, place - reinterpret_cast<const Output*>(problem.fused.out));
}

DEVICE Output stored(Result result, const Inputs& inputs) {
  if constexpr (Config::has_merge) {
    return convert<Output>(Config::merge(result, inputs.bits));
  } else {
    return rounded(result);
  }
}

DEVICE void put(const Problem& problem, Output* place, Result result) {
  *place = stored(result, inputs_at(problem, place));
}
