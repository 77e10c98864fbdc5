// A tap block: the taps that the direct kernel unrolls. Sums that come out not finite are made again.

#pragma once

#include "overflow.cuh"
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

// A tap block that came out not finite, again from its patch, with zero weights (and padding) skipped. This
// spares data with holes the far slower `resum`, which is left with true overflow.
OUT_OF_LINE void redo_tap_block(PartialSums& partial, const Accumulator* corner, const Weight* weights) {
  using Row = Sweep<Down::sums, 1, Down::stride>;
  Sums sums = {};
  bool huge = false;
#pragma unroll 1
  for (int row = 0; row < Down::taps; ++row) {
    accumulate<Row, Across, pitch, true>(sums, corner + row * Down::dilation * pitch,
                                         weights + row * Across::taps);
  }
#pragma unroll 4
  for (int tap = 0; tap < tap_block_size; ++tap) huge |= is_huge(weights[tap]);
  partial = {sums, huge || any_huge_sample<Down, Across, pitch>(corner)};
}
