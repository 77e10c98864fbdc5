// How weights reach the hot loop.
//
// A small kernel from the host travels as a kernel parameter: constant memory, with no symbol for concurrent
// calls to fight over. Any other is read from global memory into shared memory, once for each tile.

#pragma once

#include "frame.cuh"

// Factors are stored end to end, each padded to a multiple of this so that it can be read in chunks.
constexpr int weights_per_chunk = 16 / sizeof(Weight);

template <int count>
struct alignas(16) TapsByValue {
  StoredWeight values[count];
};

template <int count>
using TapsArgument = Either<Config::weights_by_value, TapsByValue<count>, Weights>;

template <int count>
using StagedTaps =
    Packed<Weight, Config::weights_by_value ? weights_per_chunk : round_up(count, weights_per_chunk)>;

// The weight at a tap of the kernel that serves `origin`; zero beyond the kernel's edge.
DEVICE Weight weight_at(const Problem& problem, const Weights& weights, const Position& origin, Index plane,
                        Index row, Index column) {
  const Axis &depth = problem.axes[depth_axis], &down = problem.axes[row_axis],
             &across = problem.axes[column_axis];

  const Index tap = plane * depth.tap_step + row * down.tap_step + column * across.tap_step;
  const StoredWeight* stored = weights.arrays[0] + (offset_of<&Axis::kernel_step>(problem, origin) + tap);
  return (row < down.taps) & (column < across.taps) ? convert<Weight>(*stored) : Weight{};
}

// ---- A whole dense kernel ----

DEVICE Index dense_tap_count(const Problem& problem) {
  return problem.axes[depth_axis].taps * problem.axes[row_axis].taps * problem.axes[column_axis].taps;
}

// By the tap's number in C order.
DEVICE Weight weight_at(const Problem& problem, const Weights& weights, const Position& origin, Index tap) {
  const Index rows = problem.axes[row_axis].taps, columns = problem.axes[column_axis].taps;
  return weight_at(problem, weights, origin, tap / columns / rows, tap / columns % rows, tap % columns);
}

template <int count>
DEVICE Weights locate(const TapsByValue<count>& taps) {
  return {{taps.values}};
}

DEVICE const Weights& locate(const Weights& weights) { return weights; }

// The weights in C order, for the hot loop. Staged ones need a barrier before they are read.
template <int planes, int rows, int columns, class Argument>
DEVICE const Weight* dense_taps(const Problem& problem, const Argument& taps, const Position& origin,
                                Weight* staged) {
  if constexpr (Config::weights_by_value) {
    return taps.values;
  } else {
    for (int n = threadIdx.x; n < planes * rows * columns; n += threads_per_tile) {
      staged[n] = weight_at(problem, taps, origin, n / (rows * columns), n / columns % rows, n % columns);
    }
    return staged;
  }
}
