// A tap block: the taps that the direct kernel unrolls. Sums that come out not finite are made again.

#pragma once

#include "repair.cuh"

using Down = Sweep<rows_per_thread, Config::tap_block_rows, Config::row_stride, Config::row_dilation>;
using Across = Sweep<columns_per_thread, Config::tap_block_columns, Config::column_stride,
                     Config::column_dilation * channels, Config::lead>;

constexpr int pitch = Config::patch_columns, tap_block_size = Down::taps * Across::taps;

// A block of sums, and whether one that is not finite may be so by overflow alone.
struct PartialSums {
  Sums sums = {};
  bool may_overflow = false;
};

// In float32, 2^23 such sums can be added up without overflow.
template <class T>
DEVICE bool is_moderate(T sum) {
  if constexpr (is_complex<T>) {
    return is_moderate(sum.re) & is_moderate(sum.im);
  } else {
    return elementwise::abs(sum) <= T(sizeof(T) == 4 ? 0x1p104 : is_integer<T> ? 0 : 0x1p992);
  }
}

// A tap block that came out not finite, again from its patch, with zero weights (and padding) skipped. This
// spares data with holes the far slower `resum`, which is left with true overflow. A result adds up at most
// `count` tap blocks.
OUT_OF_LINE void redo_tap_block(PartialSums& partial, const Accumulator* corner, const Weight* weights,
                                Index count) {
  using Row = Sweep<Down::sums, 1, Down::stride>;
  Sums sums = {};
#pragma unroll 1
  for (int row = 0; row < Down::taps; ++row) {
    accumulate<Row, Across, pitch, true>(sums, corner + row * Down::dilation * pitch,
                                         weights + row * Across::taps);
  }
  RealOf<Weight> gain = 0;
#pragma unroll 4
  for (int tap = 0; tap < tap_block_size; ++tap)
    gain += is_finite(weights[tap]) ? elementwise::abs(weights[tap]) : 0;
  const auto most_sample = largest_safe_sample(double(gain) * count);
  bool may_overflow = false;
#pragma unroll 1
  for (int row = 0; row < Down::span; ++row) {
#pragma unroll 4
    for (int column = 0; column < Across::span; column += chunk) {
      const Packed<Accumulator, chunk> samples = packed<chunk>(corner + row * pitch + column);
#pragma unroll
      for (int i = 0; i < chunk; ++i) may_overflow |= is_finite_beyond(samples.at[i], most_sample);
    }
  }
  partial = {sums, may_overflow};
}
