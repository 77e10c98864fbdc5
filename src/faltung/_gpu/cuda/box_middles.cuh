// For `box_strips.cuh`: the middle of the windows down each column, for every run of results.
//
// A tile is a warp wide and many runs high. Its warps take turns at the runs, and leave their totals in
// shared memory. A middle starts as the rest beyond its whole runs,
// and the thread that wrote that adds those later.

#include "runs.cuh"

constexpr int warps = threads_per_tile / warp_size;

struct alignas(16) Shared {
  Accumulator totals[source_count][Config::ring_runs][warp_size];
};

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    box_middles(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
                const __grid_constant__ Arrays arrays, const __grid_constant__ Gains gains) {
  auto& totals = shared_memory<Shared>().totals;
  const Position origin = tiling.origin(blockIdx.x);
  const int lane = threadIdx.x % warp_size, warp = threadIdx.x / warp_size;
  const int rows =
      results_from(problem, row_axis, origin.along[row_axis], tiling.axes[row_axis].advance.value);
  // Total k is of run k + 1, as no middle takes the first. So middle k starts with total k.
  const int whole = problem.axes[row_axis].taps / run - 1, count = ceil_div(rows, run) + whole;
  const Index element = origin.along[column_axis] + lane;
  const Column column(problem, origin, element);
  const auto for_middles = [&](int k, auto visit) {
    Position at = column.first;
    at.along[row_axis] = origin.along[row_axis] + (k - whole) * run;
    if (k < whole || element >= problem.axes[column_axis].length * channels) return;
    repeat<source_count>([&](auto n) { visit(n.value, middle_at<decltype(n)::value>(arrays, at)); });
  };
#pragma unroll 1
  for (int first = warp; first < count; first += 2 * warps) {
    const int further = first + warps < count ? warps : 0;
    const Fetched fetched = column.fetch<2>(problem, arrays, (first + 1) * run, further * run);
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int k = first + which * further;
      Runs samples;
      Accumulator rests[source_count];
      fetched.sources(samples, which, arrays, gains);
#pragma unroll
      for (int n = 0; n < source_count; ++n) {
        rests[n] = total_of<0, Config::row_rest>(n, samples[n]);
        totals[n][k][lane] = combine(n, rests[n], total_of<Config::row_rest, run>(n, samples[n]));
      }
      for_middles(k, [&](int n, Accumulator& middle) { middle = rests[n]; });
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int k = warp; k < count; k += warps) {
    for_middles(k, [&](int n, Accumulator& middle) {
      const Accumulator rest = middle;  // asked for first, and used last
      middle = combine(n, with_totals(n, neutral(n), &totals[n][k - whole][lane], warp_size, whole), rest);
    });
  }
}
