// How tiled kernels see a problem: batch axes, then depth, rows and columns.
//
// Interleaved colour adds a last axis of channels. A tile's columns then count elements, not pixels, and
// neighbouring taps lie `channels` columns apart: colour is a dilation along the row.

#pragma once

#include "problem.cuh"

constexpr int channels = Config::channels;
constexpr int column_axis = rank - 1 - (channels > 1), row_axis = column_axis - 1, depth_axis = row_axis - 1;

// Elements of a sum that fill a 16-byte access.
constexpr int chunk = 16 / sizeof(Accumulator);

// A tile's threads form a grid. Where tiles are tiny, a block takes several, one for each threadIdx.y.
constexpr int threads_across = Config::threads_across, threads_down = Config::threads_down;
constexpr int threads_per_tile = threads_across * threads_down;

DEVICE int thread_across() { return threads_down == 1 ? threadIdx.x : threadIdx.x % threads_across; }
DEVICE int thread_down() { return threads_down == 1 ? 0 : threadIdx.x / threads_across; }

DEVICE Index x_column_step(const Problem& problem) {
  return Config::x_dense ? 1 : problem.axes[column_axis].x_step;
}

DEVICE Index out_column_step(const Problem& problem) {
  return Config::out_dense ? 1 : problem.axes[column_axis].out_step;
}

// How many of the `most` results along an axis from `first` on exist.
DEVICE int results_from(const Problem& problem, int axis, Index first, int most) {
  return least<Index>(problem.axes[axis].outputs * (axis == column_axis ? channels : 1) - first, most);
}
