// The hot loop of every direct and separable kernel.
//
// A thread owns a block of sums. It reads each row of samples under that block once, in 16-byte chunks, and
// feeds it to every row of sums that needs it. Everything is unrolled, so a weight that came as a kernel
// parameter is an operand of the multiply-add and takes neither a register nor a load.

#pragma once

#include "frame.cuh"

// One dimension of a thread's work. `lead` samples come before the first that it needs.
template <int sums_, int taps_ = 1, int stride_ = 1, int dilation_ = 1, int lead_ = 0>
struct Sweep {
  static constexpr int sums = sums_, taps = taps_, stride = stride_, dilation = dilation_, lead = lead_;
  static constexpr int span = lead + (sums - 1) * stride + (taps - 1) * dilation + 1;
};

template <class T, int rows, int columns>
struct Block {
  T at[rows][columns];

  template <class Visit>
  DEVICE static void for_each(Visit visit) {
#pragma unroll
    for (int row = 0; row < rows; ++row) {
#pragma unroll
      for (int column = 0; column < columns; ++column) visit(row, column);
    }
  }

  DEVICE void operator+=(const Block& other) {
    for_each([&](int row, int column) { at[row][column] = at[row][column] + other.at[row][column]; });
  }

  DEVICE bool is_finite() const {
    T poison = {};
    for_each([&](int row, int column) { poison = poison + at[row][column]; });
    return ::is_finite(poison);
  }

  // From shared memory, whose rows lie `pitch` apart.
  template <int pitch>
  DEVICE static Block read(const T* corner) {
    Block block;
    for_each([&](int row, int column) {
      block.at[row][column] = packed<chunk>(corner + row * pitch + column / chunk * chunk).at[column % chunk];
    });
    return block;
  }

  // Copies the block into shared memory, whose rows lie `pitch` apart.
  template <int pitch>
  DEVICE void write(T* corner) const {
#pragma unroll
    for (int row = 0; row < rows; ++row) {
#pragma unroll
      for (int column = 0; column < columns; column += chunk) {
        Packed<T, chunk> values;
#pragma unroll
        for (int i = 0; i < chunk; ++i) values.at[i] = at[row][column + i];
        packed<chunk>(corner + row * pitch + column) = values;
      }
    }
  }
};

// The samples of one row that a thread's sums read.
template <class Across>
struct ChunkedRow {
  static constexpr int chunks = ceil_div(Across::span, chunk);
  Packed<Accumulator, chunk> line[chunks];

  DEVICE explicit ChunkedRow(const Accumulator* first) {
#pragma unroll
    for (int i = 0; i < chunks; ++i) line[i] = packed<chunk>(first + i * chunk);
  }

  DEVICE Accumulator under(int sum, int tap) const {
    const int sample = Across::lead + sum * Across::stride + tap * Across::dilation;
    return line[sample / chunk].at[sample % chunk];
  }
};

template <bool skip_zeros, class T>
DEVICE T add_term(Weight weight, T sample, T sum) {
  return skip_zeros && is_zero(weight) ? sum : multiply_add(weight, sample, sum);
}

// Adds `weights`, stored row by row, applied to the samples from `corner` on, whose rows lie `pitch` apart.
// One row and one column of them may be known to be zero.
template <class Down, class Across, int pitch, bool skip_zeros = false, int zero_row = -1,
          int zero_column = -1>
DEVICE void accumulate(Block<Accumulator, Down::sums, Across::sums>& sums, const Accumulator* corner,
                       const Weight* weights) {
#pragma unroll
  for (int row = 0; row < Down::span; ++row) {
    const ChunkedRow<Across> samples(corner + row * pitch);
#pragma unroll
    for (int sum_row = 0; sum_row < Down::sums; ++sum_row) {
      const int reach = row - sum_row * Down::stride, tap_row = reach / Down::dilation;
      if (reach < 0 || reach % Down::dilation != 0 || tap_row >= Down::taps) continue;
#pragma unroll
      for (int tap = 0; tap < Across::taps; ++tap) {
        const Weight weight = weights[tap_row * Across::taps + tap];
        if (tap_row == zero_row || tap == zero_column || (skip_zeros && is_zero(weight))) continue;
#pragma unroll
        for (int column = 0; column < Across::sums; ++column) {
          Accumulator& sum = sums.at[sum_row][column];
          sum = multiply_add(weight, samples.under(column, tap), sum);
        }
      }
    }
  }
}

// The same without weights, for a maximum or minimum. Each row's extrema serve all the rows of results that
// take it.
template <class Down, class Across, int pitch, class Join>
DEVICE auto extrema(const Accumulator* corner, Join join) {
  Block<Accumulator, Down::sums, Across::sums> found;
#pragma unroll
  for (int row = 0; row < Down::span; ++row) {
    const ChunkedRow<Across> samples(corner + row * pitch);
#pragma unroll
    for (int column = 0; column < Across::sums; ++column) {
      Accumulator across = samples.under(column, 0);
#pragma unroll
      for (int tap = 1; tap < Across::taps; ++tap) across = join(across, samples.under(column, tap));
#pragma unroll
      for (int own = 0; own < Down::sums; ++own) {
        Accumulator& result = found.at[own][column];
        if (own <= row && row < own + Down::taps) result = own == row ? across : join(result, across);
      }
    }
  }
  return found;
}
