// A thread's sums that are not finite, again, where a partial sum may have overflowed.
//
// They are made straight from global memory, in float64 and with zero weights skipped. Holes spoil their
// neighbours too, so a chunk of adjacent sums goes at a time, and a factor's line serves every row of them.

#pragma once

#include "finish.cuh"
#include "patch.cuh"

// Whether a part of it is finite, and larger than the limit.
template <class T>
DEVICE bool is_finite_beyond(T value, RealOf<T> limit) {
  if constexpr (is_complex<T>) {
    return is_finite_beyond(value.re, limit) | is_finite_beyond(value.im, limit);
  } else {
    return is_finite(value) & (elementwise::abs(value) > limit);
  }
}

// No sum of samples up to this size overflows, under weights that amplify them by at most `gain`. It leaves
// room for rounding, and for the parts of complex products.
DEVICE RealOf<Accumulator> largest_safe_sample(double gain) {
  using Size = RealOf<Accumulator>;
  return Size((sizeof(Size) == 4 ? 0x1p124 : 0x1p1020) / (gain < 1 ? 1 : gain));
}

class Resum {
 public:
  static constexpr int rows =
      Config::separable && Config::row_stride * Config::row_dilation == 1 ? least(rows_per_thread, 4) : 1;
  using Totals = Block<Wide, rows, chunk>;

  // For the sums from this row and column of the tile on.
  DEVICE Resum(const Input* x, const Problem& problem, const Weights& weights, const Position& origin,
               int row, int column)
      : x(x), problem(problem), weights(weights), origin(origin) {
    first_row = (origin.along[row_axis] + row) * Config::row_stride - axis(row_axis).left;
    first_column =
        (origin.along[column_axis] + column) * Config::column_stride - axis(column_axis).left * channels;
  }

  // Stops once every total that is `wanted`, a bit for each, has become NaN.
  DEVICE void add_to(Totals& totals, uint32 wanted) const {
    const Index kernel = offset_of<&Axis::kernel_step>(problem, origin);
#pragma unroll 1
    for (Index depth = 0; depth < axis(depth_axis).taps && wanted; ++depth) {
      const Plane plane(x, problem, origin, depth * axis(depth_axis).dilation);
      const Factor outer = factor<depth_axis>(depth);
#pragma unroll 1
      for (Index down = 0; down < axis(row_axis).taps + rows - 1 && wanted && !is_zero(outer); ++down) {
        const Line line = sum_line(
            plane, down, kernel + depth * axis(depth_axis).tap_step + down * axis(row_axis).tap_step);
#pragma unroll 1
        for (int row = 0; row < rows; ++row) {
          const Factor inner =
              is_inside(down - row, axis(row_axis).taps) ? factor<row_axis>(down - row) : Factor{};
          if (is_zero(inner)) continue;
#pragma unroll
          for (int i = 0; i < chunk; ++i) {
            Wide& total = totals.at[row][i];
            total = Config::separable ? multiply_add(outer * inner, line.at[i], total) : total + line.at[i];
            if (is_nan(total)) wanted &= ~(1u << row * chunk + i);
          }
        }
      }
    }
  }

 private:
  using Factor = WideOf<Weight>;
  using Line = Packed<Wide, chunk>;

  const Input* const x;
  const Problem& problem;
  const Weights& weights;
  const Position& origin;
  Index first_row, first_column;

  DEVICE const Axis& axis(int number) const { return problem.axes[number]; }

  template <int number>
  DEVICE Factor factor(Index tap) const {
    if constexpr (Config::separable && is_filtered(number))
      return convert<Factor>(
          convert<Weight>(weights.arrays[filtered_before(number)][tap * axis(number).tap_step]));
    return convert<Factor>(1);
  }

  // One row of samples, under the columns' factor or the row of the kernel that starts at `first_weight`.
  DEVICE Line sum_line(const Plane& plane, Index down, Index first_weight) const {
    const Axis& across = axis(column_axis);
    const Index row = resolve(axis(row_axis), first_row + down * Config::row_dilation);
    const Input* samples = plane.samples + row * axis(row_axis).x_step;
    const bool is_blank = plane.blank || row == outside;
    Line line = {};
#pragma unroll 2
    for (Index tap = 0; tap < across.taps; ++tap) {
      const Factor weight =
          Config::separable
              ? factor<column_axis>(tap)
              : convert<Factor>(convert<Weight>(weights.arrays[0][first_weight + tap * across.tap_step]));
#pragma unroll
      for (int i = 0; i < chunk; ++i) {
        const RowPlace place(across,
                             first_column + i * Config::column_stride + tap * across.dilation * channels);
        const Accumulator sample =
            is_blank || place.blank ? problem.cval : loaded(problem, samples[place.offset]);
        if (!is_zero(weight)) line.at[i] = multiply_add(weight, convert<Wide>(sample), line.at[i]);
      }
    }
    return line;
  }
};

OUT_OF_LINE void resum(Sums& sums, const Input* x, const Problem& problem, Weights weights, Position origin) {
  constexpr int chunks = columns_per_thread / chunk, count = Resum::rows * chunk;
#pragma unroll 1
  for (int part = 0; part < rows_per_thread / Resum::rows * chunks; ++part) {
    const int row = part / chunks * Resum::rows, column = part % chunks * chunk;
    if (own_row() + row >= tile_rows || own_column() + column >= tile_columns) continue;
    const auto sum = [&](int n) -> Accumulator& { return sums.at[row + n / chunk][column + n % chunk]; };
    uint32 wanted = 0;
#pragma unroll 1
    for (int n = 0; n < count; ++n) wanted |= uint32(!is_finite(sum(n))) << n;
    Resum::Totals totals = {};
    Resum(x, problem, weights, origin, own_row() + row, own_column() + column).add_to(totals, wanted);
    for (; wanted; wanted &= wanted - 1) {
      const int n = __ffs(wanted) - 1;
      sum(n) = convert<Accumulator>(totals.at[n / chunk][n % chunk]);
    }
  }
}

DEVICE void repair(Sums& sums, const Input* x, const Problem& problem, Weights weights, Position origin) {
  if (Config::exact_integer || problem.weights_are_safe || sums.is_finite()) return;
  // Only this copy goes to local memory, and the registers of `sums` are free during the call.
  Sums copy = sums;
  resum(copy, x, problem, weights, origin);
  sums = copy;
}
