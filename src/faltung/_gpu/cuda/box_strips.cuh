// Wide box sums and extrema by the runs of `runs.cuh`, without the overlap of `box.cuh`'s tiles.
//
// A strip is one run high, and `box_middles.cuh` has summed the rows between its leaving and entering ones. A
// block marches along it, a column for each thread at a time. The columns' sums wait in a ring in shared
// memory, so the results lag a window behind the loads:
//
//     ring    | leaving | ...the rest of the window... | new |     the results take the leaving columns'
//                                                                  places, and then the next new ones do

#include "runs.cuh"

constexpr int unit = run * channels;                   // a run of pixels
constexpr int width = threads_per_tile / unit * unit;  // of a step
constexpr int pitch = Config::ring_columns + 1;        // the padding spreads the rows over the banks

struct alignas(16) Shared {
  Accumulator lines[source_count][run * pitch];
  Accumulator totals[source_count][2 * Config::ring_columns];  // twice over, so that no middle wraps round
};

// A column's samples and middles, which may still be on their way from memory.
struct Step {
  Fetched fetched;
  Accumulator middles[source_count];

  DEVICE Step(const Problem& problem, const Arrays& arrays, const Gains& gains, const Position& origin,
              Index element) {
    const Column column(problem, origin, element - problem.axes[column_axis].left * channels);
    const int taps = problem.axes[row_axis].taps;
    fetched = column.fetch<1 + sums_down>(problem, arrays, 0, taps);
    Position at = column.first;
    at.along[row_axis] = origin.along[row_axis];
    repeat<sums_down * source_count>([&](auto source) {
      constexpr int n = decltype(source)::value;
      const Accumulator outside = arrays.cval(n) * (is_added(n) ? gains.per_unit * (taps - run) : 1);
      middles[n] = column.is_cval ? outside : middle_at<n>(arrays, at);
    });
  }

  DEVICE void sum_down(Runs& sums, const Arrays& arrays, const Gains& gains) const {
    fetched.sources(sums, 0, arrays, gains);
    if constexpr (sums_down) {
      Runs entering;
      fetched.sources(entering, 1, arrays, gains);
#pragma unroll
      for (int n = 0; n < source_count; ++n) slide(n, sums[n], middles[n], entering[n]);
    }
  }
};

class Ring {
 public:
  const int lag;  // whole cache lines, so that the stores are aligned

  DEVICE explicit Ring(int taps) : lag(round_up((taps - 1) * channels, 2 * unit)), taps(taps) {}

  // Takes each thread's new column of sums, and gives it the results of the column `lag` before.
  DEVICE void advance(Runs& sums, bool has_results) {
    Shared& shared = shared_memory<Shared>();
    const int thread = threadIdx.x, oldest = wrapped(newest + width);
    const auto in_column = [&](int start, int n, int i) -> Accumulator& {
      return shared.lines[n][i * pitch + wrapped(start + thread)];
    };
    // Along the rows, a thread has one channel of a run of pixels.
    const auto in_row = [&](int start, int n, int i) -> Accumulator& {
      const int first = wrapped(start + thread / unit * unit) + thread / run % channels;
      return shared.lines[n][thread % run * pitch + first + i * channels];
    };
    const bool has_column = width == threads_per_tile || thread < width;
    if (has_column) for_runs([&](int n, int i) { in_column(newest, n, i) = sums[n][i]; });
    __syncthreads();
    if (has_column) {
      for_runs([&](int n, int i) { sums[n][i] = in_row(newest, n, i); });
#pragma unroll
      for (int n = 0; n < source_count; ++n) {
        Accumulator* total = shared.totals[n] + wrapped(newest + thread);
        total[0] = total[lag + width] = total_of(n, sums[n]);
      }
    }
    newest = oldest;
    if (!has_results) return;
    __syncthreads();
    if (has_column) {
      const int beyond = wrapped(oldest + taps / run * unit), next = wrapped(beyond + unit);
      for_runs([&](int n, int i) { sums[n][i] = in_row(oldest, n, i); });
#pragma unroll
      for (int n = 0; n < source_count; ++n) {
        slide_across(n, sums[n], shared.totals[n] + wrapped(oldest + thread) + unit, taps,
                     [&](int i) { return in_row(i < run ? beyond : next, n, i % run); });
      }
    }
    __syncthreads();  // the results take the leaving columns' places
    if (has_column) for_runs([&](int n, int i) { in_row(oldest, n, i) = sums[n][i]; });
    __syncthreads();
    if (has_column) for_runs([&](int n, int i) { sums[n][i] = in_column(oldest, n, i); });
  }

 private:
  const int taps;
  int newest = 0;

  DEVICE int wrapped(int column) const { return column < lag + width ? column : column - lag - width; }
};

// The rows that enter one strip's windows leave those of the strip a window further down. Such strips run
// side by side, so that the cache serves the second reading. Under a low window, neighbours do that anyway.
DEVICE Position in_chains(Position origin, const Axis& down) {
  const Index strips = (down.outputs - 1) / run + 1, chains = down.taps / run;
  if (!sums_down || strips / chains >= chains) return origin;
  // The first chains have a strip more than the others.
  const Index length = strips / chains, longer = strips % chains, strip = origin.along[row_axis] / run;
  const bool in_longer = strip < longer * (length + 1);
  const Index place = in_longer ? strip : strip - longer, own_length = length + in_longer;
  origin.along[row_axis] = (place / own_length + place % own_length * chains) * run;
  return origin;
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    box_strips(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
               const __grid_constant__ Arrays arrays, const __grid_constant__ Gains gains) {
  const Position origin = in_chains(tiling.origin(blockIdx.x), problem.axes[row_axis]);
  const int columns =
      results_from(problem, column_axis, origin.along[column_axis], tiling.axes[column_axis].advance.value);
  const Index first = origin.along[column_axis] + threadIdx.x;
  Ring ring(problem.axes[column_axis].taps);
  Step step(problem, arrays, gains, origin, first);
#pragma unroll 1
  for (int done = -ring.lag; done < columns; done += width) {
    Runs sums;
    step.sum_down(sums, arrays, gains);
    if (done + width < columns) step = Step(problem, arrays, gains, origin, first + done + ring.lag + width);
    const Results results = {problem, arrays, origin, 0, first + done};
    Elements<run> elements = results.operands();
    ring.advance(sums, done + width > 0);
    if (threadIdx.x < width && is_inside(done + int(threadIdx.x), columns))
      results.store(sums, elements, gains);
  }
}
