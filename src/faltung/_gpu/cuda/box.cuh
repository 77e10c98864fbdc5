// Box sums, at the same cost for any width. Nothing is subtracted, so a NaN or an outlier stays in its
// windows.
//
// The windows of a run of results share their middle, which is made of whole runs whose totals are known:
//
//     | leaving | total | total | rest | entering |
//         ^-------------------------------^           a window: a suffix, the middle, and a prefix
//
// A block marches down the rows, a run at a time. Each thread sums its own column from global memory, then a
// run along one of the rows from shared memory, and then finishes its own column's results. What it reads
// from global memory is asked for before the barriers, and used after them.

#include "formula.cuh"

constexpr int run = Config::run, pitch = threads_per_tile + 1;  // the padding spreads the rows over the banks
constexpr int tile_runs = threads_per_tile / run;
constexpr bool sums_down = is_filtered(row_axis), sums_across = is_filtered(column_axis);

using Run = Accumulator[run];
using Runs = Accumulator[source_count][run];

struct alignas(16) Gains {
  Accumulator per_unit, times[sum_count], over[sum_count];  // a mean's `times` is 1 / `over`
};

struct alignas(16) Shared {
  Accumulator lines[source_count][sums_across ? run * pitch : 1];
  Accumulator totals[source_count][sums_across ? threads_per_tile : 1];
  // For each column, the totals of the last few whole runs.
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

// One step of Newton's method rounds the quotient rightly, without a division's branch (Markstein, 1990).
DEVICE Accumulator quotient(Accumulator sum, Accumulator over, Accumulator reciprocal) {
  const Accumulator guess = sum * reciprocal;
  return is_finite(guess) ? fma(fma(-guess, over, sum), reciprocal, guess) : guess;
}

// Two runs of a column, which may still be on their way from memory.
struct Fetched {
  Elements<2 * run> elements;
  uint32 are_cval;

  DEVICE void sources(Runs& samples, int which, const Arrays& arrays, const Gains& gains) const {
#pragma unroll
    for (int i = 0; i < run; ++i) {
      const auto sources = elements.sources(which * run + i, arrays, are_cval >> (which * run + i) & 1);
#pragma unroll
      for (int n = 0; n < source_count; ++n) samples[n][i] = sources.at[n] * gains.per_unit;
    }
  }
};

// A thread's column of the tile. A single line has no rows, so those of its tiles are pieces of it.
class Column {
 public:
  DEVICE Column(const Problem& problem, const Arrays& arrays, const Position& origin, int width)
      : problem(problem), arrays(arrays), origin(origin), width(width) {
    first = origin;
    first.along[depth_axis] -= problem.axes[depth_axis].left;
    first.along[row_axis] -= problem.axes[row_axis].left;
    element = origin.along[column_axis] + threadIdx.x - problem.axes[column_axis].left * channels;
    move_to(first, element);
    is_cval = move_inside(first, problem, depth_axis) | move_inside(first, problem, column_axis);
  }

  // The run from `row` on and, if there are sums down the column, the one so many rows further.
  DEVICE Fetched fetch(int row, int further) const {
    const Index top = first.along[row_axis] + row;
    if (Config::folds || top < 0 || top + further + run > problem.axes[row_axis].length)
      return fetch<true>(row, further);
    return fetch<false>(row, further);
  }

  // Results that do not exist take the first one's operands, which spares the loads a branch.
  DEVICE Elements<run> operands(int row) const {
    Elements<run> elements = {};
    for_results(row, [&](int i, const Position& at, bool exists) {
      elements.load<Config::operand_arrays>(i, arrays, exists ? at : origin);
    });
    return elements;
  }

  DEVICE void store(const Runs& sums, Elements<run>& elements, int row, const Gains& gains) const {
#pragma unroll
    for (int i = 0; i < run; ++i) {
      Accumulator own[sum_count];
#pragma unroll
      for (int n = 0; n < sum_count; ++n) {
        const Accumulator sum = sums[Config::sum_source(n)][i];
        own[n] = Config::sum_is_mean(n) ? quotient(sum, gains.over[n], gains.times[n]) : sum * gains.times[n];
      }
      elements.finish(i, arrays, own);
    }
    for_results(row, [&](int i, const Position& at, bool exists) {
      if (exists) elements.store<Config::output_arrays>(i, arrays, at);
    });
  }

 private:
  const Problem& problem;
  const Arrays& arrays;
  const Position& origin;
  const int width;
  Position first;
  Index element;
  bool is_cval;

  template <bool at_edge>
  DEVICE Fetched fetch(int row, int further) const {
    constexpr int count = sums_down ? 2 * run : run;
    Fetched fetched = {{}, is_cval && !Config::folds ? ~0u : 0};
    Position places[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Position& at = places[i] = first;
      if constexpr (Config::folds) {
        move_to(at, element + (row + i) * width);
      } else {
        at.along[row_axis] += row + i % run + i / run * further;
      }
      if (at_edge)
        fetched.are_cval |= uint32(move_inside(at, problem, Config::folds ? column_axis : row_axis)) << i;
    }
#pragma unroll
    for (int i = 0; i < count; ++i) fetched.elements.load<Config::sampled_arrays>(i, arrays, places[i]);
    return fetched;
  }

  template <class Visit>
  DEVICE void for_results(int row, Visit visit) const {
#pragma unroll
    for (int i = 0; i < run; ++i) {
      Position at = origin;
      const Index column = origin.along[column_axis] + threadIdx.x + (Config::folds ? (row + i) * width : 0);
      at.along[row_axis] += Config::folds ? 0 : row + i;
      move_to(at, column);
      visit(i, at,
            (at.along[row_axis] < problem.axes[row_axis].outputs) &
                (column < problem.axes[column_axis].outputs * channels));
    }
  }
};

// The middles of a column's windows. A run that enters ends one whole run, and begins the next with the rest.
class Middles {
 public:
  DEVICE explicit Middles(int taps) : whole(taps / run - 1) {}

  DEVICE Accumulator of(int source) const {
    Accumulator middle = rests[source];
#pragma unroll 4
    for (int each = 0; each < whole; ++each)
      middle += shared_memory<Shared>().ring[source][each][threadIdx.x];
    return middle;
  }

  DEVICE void enter(const Runs& samples) {
#pragma unroll
    for (int n = 0; n < source_count; ++n) {
      Accumulator total = rests[n];
      rests[n] = 0;
#pragma unroll
      for (int i = 0; i < run; ++i) (i < run - Config::row_rest ? total : rests[n]) += samples[n][i];
      shared_memory<Shared>().ring[n][oldest][threadIdx.x] = total;
    }
    oldest = oldest + 1 < whole ? oldest + 1 : 0;
  }

 private:
  const int whole;
  int oldest = 0;
  Accumulator rests[source_count] = {};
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
#pragma unroll
      for (int i = 1; i <= Config::column_rest; ++i) middle += sample(n, taps - i);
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
  const int taps = sums_down ? problem.axes[row_axis].taps : 0;
  const Column column(problem, arrays, origin, width);
  Middles middles(taps);
  Runs sums, entering;
  // Before the first results, rows only enter. Any that come too early have left the ring again by then.
  int row = -ceil_div(taps / run, 2) * 2 * run;
  const auto fetch = [&] { return column.fetch(row < 0 ? row + taps : row, row < 0 ? run : taps); };
  Fetched fetched = fetch();
#pragma unroll 1
  while (row < rows) {
    fetched.sources(sums, 0, arrays, gains);
    if constexpr (sums_down) fetched.sources(entering, 1, arrays, gains);
    const int own_row = row;
    row += row < 0 ? 2 * run : run;
    if (row < rows) fetched = fetch();
    if constexpr (sums_down) {
      if (own_row < 0) {
        middles.enter(sums), middles.enter(entering);
        continue;
      }
#pragma unroll
      for (int n = 0; n < source_count; ++n) slide(sums[n], middles.of(n), entering[n]);
      middles.enter(entering);
    }
    Elements<run> elements = column.operands(own_row);
    if constexpr (sums_across) sum_across(sums, problem.axes[column_axis].taps, width);
    if (int(threadIdx.x) < width) column.store(sums, elements, own_row, gains);
  }
}
