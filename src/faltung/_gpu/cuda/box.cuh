// Box sums and extrema by the runs of `runs.cuh`, in tiles that overlap by a window.
//
// A block marches down the rows, a run at a time. Each thread sums its own column from global memory, then a
// run along one of the rows from shared memory, and then finishes its own column's results. What it reads
// from global memory is asked for before the barriers, and used after them.

#include "runs.cuh"

constexpr int pitch = threads_per_tile + 1;  // the padding spreads the rows over the banks
constexpr int tile_runs = threads_per_tile / run;
// A low window's samples wait in shared memory until they leave it. Any others are read again.
constexpr bool keeps_samples = Config::kept_runs > 0;
constexpr int fetched_runs = sums_down && !keeps_samples ? 2 : 1;

struct alignas(16) Shared {
  Accumulator lines[source_count][sums_across ? run * pitch : 1];
  Accumulator totals[source_count][sums_across ? threads_per_tile : 1];
  // For each column, the totals of the last few whole runs, and then any samples that are kept.
  Accumulator rings[source_count][Config::ring_runs + Config::kept_runs * run]
                   [sums_down ? threads_per_tile : 1];
};

// What a thread holds of its column's windows. A run that enters ends one whole run, and begins the next with
// the rest.
class Windows {
 public:
  DEVICE explicit Windows(int taps) : runs(taps / run) {
#pragma unroll
    for (int n = 0; n < source_count; ++n) rests[n] = neutral(n);
  }

  DEVICE Accumulator middle(int source) const {
    return with_totals(source, rests[source], &ring(source, 0), threads_per_tile, runs - 1);
  }

  DEVICE void enter(const Runs& samples) {
#pragma unroll
    for (int n = 0; n < source_count; ++n) {
      ring(n, oldest) = combine(n, rests[n], total_of<0, ending>(n, samples[n]));
      rests[n] = total_of<ending, run>(n, samples[n]);
    }
    oldest = following(oldest, runs - 1);
  }

  // Keeps the entering samples in the places of those that leave.
  // The rest stay a step longer than the others.
  DEVICE void exchange(Runs& leaving, const Runs& entering) {
    for_runs([&](int n, int i) {
      Accumulator& place = ring(n, Config::ring_runs + (i < ending ? early : late) * run + i);
      leaving[n][(i + Config::row_rest) % run] = place;
      place = entering[n][i];
    });
    early = following(early, runs), late = following(late, runs + 1);
  }

 private:
  static constexpr int ending = run - Config::row_rest;
  const int runs;
  int oldest = 0, early = 0, late = 0;
  Accumulator rests[source_count];

  DEVICE static int following(int slot, int slots) { return slot + 1 < slots ? slot + 1 : 0; }
  DEVICE static Accumulator& ring(int source, int slot) {
    return shared_memory<Shared>().rings[source][slot][threadIdx.x];
  }
};

// Replaces each thread's column of sums by the sums along the rows from there on, as far as the tile is wide.
DEVICE void sum_across(Runs& sums, int taps, int width) {
  Shared& shared = shared_memory<Shared>();
  const int number = threadIdx.x / run, first = number / channels * channels * run + number % channels;
  const auto sample = [&](int n, int i) -> Accumulator& {
    return shared.lines[n][threadIdx.x % run * pitch + first + i * channels];
  };
  for_runs([&](int n, int i) { shared.lines[n][i * pitch + threadIdx.x] = sums[n][i]; });
  __syncthreads();
  if (number < tile_runs / channels * channels) {
    for_runs([&](int n, int i) { sums[n][i] = sample(n, i); });
#pragma unroll
    for (int n = 0; n < source_count; ++n) shared.totals[n][threadIdx.x] = total_of(n, sums[n]);
  }
  __syncthreads();
  if (first < width) {
#pragma unroll
    for (int n = 0; n < source_count; ++n) {
      slide_across(n, sums[n], shared.totals[n] + threadIdx.x + channels * run, taps,
                   [&](int i) { return sample(n, taps - Config::column_rest + i); });
    }
  }
  __syncthreads();  // the sums take the samples' places
  if (first < width) for_runs([&](int n, int i) { sample(n, i) = sums[n][i]; });
  __syncthreads();
  for_runs([&](int n, int i) { sums[n][i] = shared.lines[n][i * pitch + threadIdx.x]; });
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    box(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
        const __grid_constant__ Arrays arrays, const __grid_constant__ Gains gains) {
  const Position origin = tiling.origin(blockIdx.x);
  const int width = tiling.axes[column_axis].advance.value / (Config::folds ? run : 1);
  const int rows =
      results_from(problem, row_axis, origin.along[row_axis], tiling.axes[row_axis].advance.value);
  const int taps = sums_down ? problem.axes[row_axis].taps : 0;
  const Index element = origin.along[column_axis] + threadIdx.x;
  const Column column(problem, origin, element - problem.axes[column_axis].left * channels, width);
  Windows windows(taps);
  Runs sums, entering;
  // Before the first results, rows only enter. Any that come too early have left the ring again by then.
  int row = keeps_samples ? -round_up(taps, run) : -round_up(taps / run, 2) * run;
  const auto fetch = [&] {
    const bool only_enter = keeps_samples || row < 0;
    return column.fetch<fetched_runs>(problem, arrays, only_enter ? row + taps : row,
                                      only_enter ? run : taps);
  };
  Fetched fetched = fetch();
#pragma unroll 1
  while (row < rows) {
    if constexpr (!keeps_samples) fetched.sources(sums, 0, arrays, gains);
    if constexpr (sums_down) fetched.sources(entering, fetched_runs - 1, arrays, gains);
    const Results results = {problem, arrays, origin, row, element, width};
    row += row < 0 ? fetched_runs * run : run;
    if (row < rows) fetched = fetch();
    if constexpr (keeps_samples) windows.exchange(sums, entering);
    if constexpr (sums_down) {
      if (results.row < 0) {
        if (!keeps_samples) windows.enter(sums);
        windows.enter(entering);
        continue;
      }
#pragma unroll
      for (int n = 0; n < source_count; ++n) slide(n, sums[n], windows.middle(n), entering[n]);
      windows.enter(entering);
    }
    Elements<run> elements = results.operands();
    if constexpr (sums_across) sum_across(sums, problem.axes[column_axis].taps, width);
    if (int(threadIdx.x) < width) results.store(sums, elements, gains);
  }
}
