// The factors of a separable kernel, end to end: depth, rows, columns. An axis of one tap has the factor [1].

#pragma once

#include "taps.cuh"

constexpr int row_factor = round_up(Config::depth_taps, weights_per_chunk);
constexpr int column_factor = row_factor + round_up(Config::row_taps, weights_per_chunk);
constexpr int factor_weights = column_factor + round_up(Config::column_taps, weights_per_chunk);

DEVICE constexpr int factor_start(int axis) {
  return axis == depth_axis ? 0 : axis == row_axis ? row_factor : column_factor;
}

template <class Argument>
DEVICE Weights locate_factors(const Argument& taps) {
  if constexpr (Config::weights_by_value) {
    Weights weights = {};
#pragma unroll
    for (int axis = depth_axis; axis <= column_axis; ++axis) {
      if (is_filtered(axis)) weights.arrays[filtered_before(axis)] = taps.values + factor_start(axis);
    }
    return weights;
  } else {
    return taps;
  }
}

// The factors, for the hot loop. Staged ones need a barrier before they are read.
template <class Argument>
DEVICE const Weight* factor_taps(const Problem& problem, const Argument& taps, Weight* staged) {
  if constexpr (Config::weights_by_value) {
    return taps.values;
  } else {
#pragma unroll
    for (int axis = depth_axis; axis <= column_axis; ++axis) {
      const Axis& along = problem.axes[axis];
      for (int tap = threadIdx.x; tap < along.taps; tap += threads_per_tile) {
        staged[factor_start(axis) + tap] =
            is_filtered(axis) ? convert<Weight>(taps.arrays[filtered_before(axis)][tap * along.tap_step])
                              : convert<Weight>(1);
      }
    }
    return staged;
  }
}
