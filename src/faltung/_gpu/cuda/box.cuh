// Box sums, at the same cost for any width. Nothing is subtracted, so a NaN or an outlier stays in its
// windows.
//
// The windows of a run of results share their middle, which is made of whole runs whose totals are known:
//
//     | leaving | total | total | rest | entering |
//         ^-------------------------------^           a window: a suffix, the middle, and a prefix
//
// A block marches down the rows, a run at a time. Each thread sums its own column from global memory, then a
// run along one of the rows from shared memory, and then finishes its own column's results.

#include "formula.cuh"

constexpr int run = Config::run, pitch = threads_per_tile + 1;  // the padding spreads the rows over the banks
constexpr int tile_runs = threads_per_tile / run;
constexpr bool sums_down = is_filtered(row_axis), sums_across = is_filtered(column_axis);

using Run = Accumulator[run];
using Runs = Accumulator[source_count][run];

struct alignas(16) Gains {
  Accumulator per_unit, times[sum_count], over[sum_count];
};

struct alignas(16) Shared {
  Accumulator lines[source_count][sums_across ? run * pitch : 1];
  Accumulator totals[source_count][sums_across ? threads_per_tile : 1];
  // For each column, the totals of the last few runs that have entered.
  Accumulator ring[source_count][Config::ring_runs][sums_down ? threads_per_tile : 1];
};

// Turns the leaving samples into the sums of their windows.
DEVICE void slide(Run& leaving, Accumulator middle, const Run& entering) {
#pragma unroll
  for (int i = run - 2; i >= 0; --i) leaving[i] += leaving[i + 1];
#pragma unroll
  for (int i = 0; i < run; ++i) leaving[i] += middle, middle += entering[i];
}

DEVICE Accumulator total_of(const Run& samples) {
  Accumulator halves[2] = {};
#pragma unroll
  for (int i = 0; i < run; ++i) halves[i % 2] += samples[i];
  return halves[0] + halves[1];
}

// A thread's column of the tile. A single line has no rows, so those of its tiles are pieces of it.
class Column {
 public:
  DEVICE Column(const Problem& problem, const Arrays& arrays, const Gains& gains, const Position& origin,
                int width)
      : problem(problem), arrays(arrays), gains(gains), origin(origin), width(width) {
    first = origin;
    first.along[depth_axis] -= problem.axes[depth_axis].left;
    first.along[row_axis] -= problem.axes[row_axis].left;
    element = origin.along[column_axis] + threadIdx.x - problem.axes[column_axis].left * channels;
    move_to(first, element);
    is_cval = move_inside(first, problem, depth_axis) | move_inside(first, problem, column_axis);
  }

  // The sources of `count` rows from `row` on, and zeros for the rest of a run.
  DEVICE void load(Runs& samples, int row, int count = run) const {
    const Index top = first.along[row_axis] + row;
    if (Config::folds || top < 0 || top + run > problem.axes[row_axis].length)
      return load<true>(samples, row, count);
    load<false>(samples, row, count);
  }

  DEVICE void store(const Runs& sums, int row) const {
    Elements<run> elements = {};
    const auto for_places = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < run; ++i) {
        Position at = origin;
        const Index column =
            origin.along[column_axis] + threadIdx.x + (Config::folds ? (row + i) * width : 0);
        at.along[row_axis] += Config::folds ? 0 : row + i;
        move_to(at, column);
        if (at.along[row_axis] < problem.axes[row_axis].outputs &&
            column < problem.axes[column_axis].outputs * channels)
          visit(i, at);
      }
    };
    for_places([&](int i, const Position& at) { elements.load<Config::operand_arrays>(i, arrays, at); });
    for_places([&](int i, const Position& at) {
      Accumulator own[sum_count];
#pragma unroll
      for (int n = 0; n < sum_count; ++n) {
        own[n] = sums[Config::sum_source(n)][i] * gains.times[n];
        if (Config::sum_is_mean(n)) own[n] /= gains.over[n];
      }
      elements.finish(i, arrays, own);
      elements.store<Config::output_arrays>(i, arrays, at);
    });
  }

 private:
  const Problem& problem;
  const Arrays& arrays;
  const Gains& gains;
  const Position& origin;
  const int width;
  Position first;
  Index element;
  bool is_cval;

  template <bool at_edge>
  DEVICE void load(Runs& samples, int row, int count) const {
    Position places[run];
    bool are_cval[run];
#pragma unroll
    for (int i = 0; i < run; ++i) {
      Position& at = places[i] = first;
      if constexpr (Config::folds) {
        move_to(at, element + (row + i) * width);
        are_cval[i] = move_inside(at, problem, column_axis);
      } else {
        at.along[row_axis] += row + i;
        are_cval[i] = is_cval | (at_edge && move_inside(at, problem, row_axis));
      }
    }
    Elements<run> elements = {};
#pragma unroll
    for (int i = 0; i < run; ++i) {
      if (i < count) elements.load<Config::sampled_arrays>(i, arrays, places[i]);
    }
#pragma unroll
    for (int i = 0; i < run; ++i) {
      const auto sources = elements.sources(i, arrays, are_cval[i]);
#pragma unroll
      for (int n = 0; n < source_count; ++n) samples[n][i] = i < count ? sources.at[n] * gains.per_unit : 0;
    }
  }
};

// The sums down a column. Its first `whole` steps only fill the ring.
class Descent {
 public:
  DEVICE Descent(const Column& column, int taps) : column(column), taps(taps), whole(taps / run - 1) {
    Runs samples;
#pragma unroll 1
    for (int step = 0; step < whole; ++step) {
      column.load(samples, taps - (whole - step) * run);
      remember(samples);
    }
  }

  DEVICE void sum(Runs& sums, int row) {
    Runs entering;
    Accumulator middles[source_count];
    column.load(entering, row + run, taps % run);
#pragma unroll
    for (int n = 0; n < source_count; ++n) middles[n] = total_of(entering[n]);
    column.load(sums, row);
    column.load(entering, row + taps);
#pragma unroll
    for (int n = 0; n < source_count; ++n) {
#pragma unroll 4
      for (int each = 0; each < whole; ++each)
        middles[n] += shared_memory<Shared>().ring[n][each][threadIdx.x];
      slide(sums[n], middles[n], entering[n]);
    }
    remember(entering);
  }

 private:
  const Column& column;
  const int taps, whole;
  int oldest = 0;

  DEVICE void remember(const Runs& samples) {
#pragma unroll
    for (int n = 0; n < source_count; ++n)
      shared_memory<Shared>().ring[n][oldest][threadIdx.x] = total_of(samples[n]);
    oldest = oldest + 1 < whole ? oldest + 1 : 0;
  }
};

// Replaces each thread's column of sums by the sums along the rows from there on, as far as the tile is wide.
DEVICE void sum_across(Runs& sums, int taps, int width) {
  Shared& shared = shared_memory<Shared>();
  const int number = threadIdx.x / run, first = number / channels * channels * run + number % channels;
  const auto sample = [&](int n, int i) -> Accumulator& {
    return shared.lines[n][threadIdx.x % run * pitch + first + i * channels];
  };
  const auto for_all = [&](auto visit) {
#pragma unroll
    for (int n = 0; n < source_count * run; ++n) visit(n / run, n % run);
  };
  for_all([&](int n, int i) { shared.lines[n][i * pitch + threadIdx.x] = sums[n][i]; });
  __syncthreads();
  if (number < tile_runs / channels * channels) {
    for_all([&](int n, int i) { sums[n][i] = sample(n, i); });
#pragma unroll
    for (int n = 0; n < source_count; ++n) shared.totals[n][threadIdx.x] = total_of(sums[n]);
  }
  __syncthreads();
  if (first < width) {
#pragma unroll
    for (int n = 0; n < source_count; ++n) {
      Accumulator middle = 0;
#pragma unroll 4
      for (int each = 1; each < taps / run; ++each)
        middle += shared.totals[n][threadIdx.x + each * channels * run];
#pragma unroll 4
      for (int i = taps / run * run; i < taps; ++i) middle += sample(n, i);
      Run entering = {};
#pragma unroll
      for (int i = 0; i < run - 1; ++i) entering[i] = sample(n, taps + i);
      slide(sums[n], middle, entering);
    }
  }
  __syncthreads();  // the sums take the samples' places
  if (first < width) for_all([&](int n, int i) { sample(n, i) = sums[n][i]; });
  __syncthreads();
  for_all([&](int n, int i) { sums[n][i] = shared.lines[n][i * pitch + threadIdx.x]; });
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    box(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
        const __grid_constant__ Arrays arrays, const __grid_constant__ Gains gains) {
  const Position origin = tiling.origin(blockIdx.x);
  const int width = tiling.axes[column_axis].advance.value / (Config::folds ? run : 1);
  const int rows =
      results_from(problem, row_axis, origin.along[row_axis], tiling.axes[row_axis].advance.value);
  const Column column(problem, arrays, gains, origin, width);
  Descent descent(column, sums_down ? problem.axes[row_axis].taps : 0);
#pragma unroll 1
  for (int row = 0; row < rows; row += run) {
    Runs sums;
    if constexpr (sums_down) {
      descent.sum(sums, row);
    } else {
      column.load(sums, row);
    }
    if constexpr (sums_across) sum_across(sums, problem.axes[column_axis].taps, width);
    if (int(threadIdx.x) < width) column.store(sums, row);
  }
}
