// A separable filter of a plane under long factors. A block marches down a strip,
// so no row is filtered twice.
//
//     x --stage--> patch --along the rows--> band --down the columns--> the same band --finish--> out
//
// Each phase deals the band out in its own way, to spend few reads of shared memory on many products:
//
//     along the rows      a thread takes a run of adjacent sums, and its neighbours the runs below
//     down the columns    a thread takes a column. Its unfinished sums wait in registers, one for each tap,
//                         and move up one place a row.

#include "care.cuh"
#include "factors.cuh"

constexpr int row_taps = Config::row_taps, run = tile_rows;
static_assert(threads_per_tile == tile_columns);

using Samples = Patch<tile_rows, Config::patch_columns>;
using Across = Sweep<run, Config::column_taps, 1, Config::column_dilation * channels, Config::lead>;
using Taps = TapsByValue<factor_weights>;

// With an odd number of chunks to a row, the rows of a warp lie in different banks.
constexpr int pitch = Config::patch_columns, band_pitch = tile_columns + chunk;

struct Shared {
  Samples::Buffer patch;
  Packed<Accumulator, tile_rows * band_pitch> band;
  StoreBuffer store_buffer;
};

// Replaces each of a column's values by the sum whose window it completes.
template <bool skip_zeros>
DEVICE void filter_column(Accumulator* column, Accumulator (&pending)[row_taps], const Weight* factor) {
#pragma unroll(skip_zeros ? 1 : tile_rows)
  for (int row = 0; row < tile_rows; ++row) {
    const Accumulator value = column[row * band_pitch];
#pragma unroll
    for (int slot = 0; slot < row_taps; ++slot) {
      const Accumulator carried =
          slot + 1 < row_taps ? pending[least(slot + 1, row_taps - 1)] : Accumulator{};
      pending[slot] = add_term<skip_zeros>(factor[row_taps - 1 - slot], value, carried);
    }
    column[row * band_pitch] = pending[0];
  }
}

template <class Care>
DEVICE void filter_strip(const Input* x, Output* out, const Problem& problem, const Tiling& tiling,
                         const Taps& taps, const Position& origin, Care& care) {
  Shared& shared = shared_memory<Shared>();
  const int rows = least<Index>(problem.axes[row_axis].outputs * row_pool - origin.along[row_axis],
                                tiling.axes[row_axis].advance.value);
  // The rows of x that complete the band of sums from this row of the strip on.
  const auto fetch = [&](int first) {
    Samples(problem, origin, first + row_taps - 1).stage(shared.patch, Plane(x, problem, origin, 0));
  };
  const int run_row = threadIdx.x % tile_rows, run_column = threadIdx.x / tile_rows * run;
  Accumulator pending[row_taps] = {};

  constexpr int run_up = round_up(row_taps - 1, tile_rows);
  fetch(-run_up);
#pragma unroll 1
  for (int first = -run_up; first < rows; first += tile_rows) {
    await_copies();
    if (!care.sync(shared.patch)) return;  // this patch has arrived, and the last band is done with
    Block<Accumulator, 1, run> across = {};
    accumulate<Sweep<1>, Across, pitch, Care::skips_zeros>(
        across, shared.patch.at + run_row * pitch + run_column, taps.values + column_factor);
    across.write<band_pitch>(shared.band.at + run_row * band_pitch + run_column);
    __syncthreads();
    if (first + tile_rows < rows) fetch(first + tile_rows);
    filter_column<Care::skips_zeros>(shared.band.at + threadIdx.x, pending, taps.values + row_factor);
    if (first < 0) continue;

    __syncthreads();
    Sums sums = Sums::read<band_pitch>(shared.band.at + own_row() * band_pitch + own_column());
    Position at = origin;
    at.along[row_axis] += first;
    care.check(sums, at);
    store(finished(sums, Epilogue(problem, at)), OutputTile(out, problem, at), shared.store_buffer);
  }
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    strips(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
           const __grid_constant__ Tiling tiling, const __grid_constant__ Taps taps) {
  const Position origin = tiling.origin(blockIdx.x);
  with_care(x, problem, locate_factors(taps), origin,
            [&](auto& care) { filter_strip(x, out, problem, tiling, taps, origin, care); });
}
