// A separable filter of a plane, in one pass over memory.
//
//     x --stage--> patch --down the columns--> the same patch --along the rows--> registers --finish--> out
//
// The first pass covers the patch's whole width, so the threads at its right end sit out the second.
//
// With `Config::pads_factors` the host has filled the factors up with zeros, so that a few compiled kernels
// serve every length. They then go a tap block at a time, and zeros are skipped.

#include "care.cuh"
#include "factors.cuh"

using Down = Sweep<rows_per_thread, Config::row_taps, Config::row_stride, Config::row_dilation>;
using Across = Sweep<columns_per_thread, Config::column_taps, Config::column_stride,
                     Config::column_dilation * channels, Config::lead>;
using Samples = Patch<Config::patch_rows, Config::patch_columns>;
using Taps = TapsArgument<factor_weights>;

constexpr int pitch = Config::patch_columns;

struct Shared {
  union {
    Samples::Buffer patch;
    StoreBuffer store_buffer;
  };
  StagedTaps<factor_weights> taps;
};

// One pass, whose taps lie `step` apart in the patch.
template <class Down, class Across, int step, bool skip_zeros>
DEVICE Sums filter(const Accumulator* corner, const Weight* factor) {
  Sums sums = {};
  if constexpr (Config::pads_factors) {
    constexpr int block = 8;
    using BlockDown = Sweep<Down::sums, least(Down::taps, block)>;
    using BlockAcross = Sweep<Across::sums, least(Across::taps, block), 1, Across::dilation>;
#pragma unroll 1
    for (int first = 0; first < Down::taps * Across::taps; first += block) {
      Weight weights[block];
      int count = 0;
#pragma unroll
      for (int tap = 0; tap < block; ++tap) count += !is_zero(weights[tap] = factor[first + tap]);
      if (count == 0) continue;
      Sums partial = {};
      accumulate<BlockDown, BlockAcross, pitch, true>(partial, corner + first * step, weights);
      sums += partial;
    }
  } else {
    accumulate<Down, Across, pitch, skip_zeros>(sums, corner, factor);
  }
  return sums;
}

template <class Care>
DEVICE void filter_tile(const Input* x, Output* out, const Problem& problem, const Taps& taps,
                        const Position& origin, Care& care) {
  Shared& shared = shared_memory<Shared>();
  Accumulator* patch = shared.patch.at;
  Samples(problem, origin).stage(shared.patch, Plane(x, problem, origin, 0));
  const Weight* factors = factor_taps(problem, taps, shared.taps.at);
  await_copies();
  care.sync(shared.patch);

  const Sums columns = filter<Down, Sweep<columns_per_thread>, pitch, Care::skips_zeros>(
      patch + own_row() * Down::stride * pitch + own_column(), factors + row_factor);
  // With one row of threads, each overwrites only columns that it alone has read.
  if constexpr (threads_down > 1) __syncthreads();
  columns.write<pitch>(patch + own_row() * pitch + own_column());
  __syncthreads();

  Sums sums = {};
  if (own_column() < tile_columns) {
    sums = filter<Sweep<rows_per_thread>, Across, channels, Care::skips_zeros>(
        patch + own_row() * pitch + own_column() * Across::stride, factors + column_factor);
  }
  care.check(sums, origin);
  if constexpr (Config::stages_stores) __syncthreads();  // the store buffer takes the patch's place
  store(finished(sums, Epilogue(problem, origin)), OutputTile(out, problem, origin), shared.store_buffer);
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    separable(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
              const __grid_constant__ Tiling tiling, const __grid_constant__ Taps taps) {
  const Position origin = tiling.origin(blockIdx.x);
  with_care(x, problem, locate_factors(taps), origin,
            [&](auto& care) { filter_tile(x, out, problem, taps, origin, care); });
}
