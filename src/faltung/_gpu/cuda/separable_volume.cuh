// A separable filter of a volume, in one pass over memory: the march, with two passes over each plane.
//
//     patch --along the rows--> strip in shared memory --down the columns--> registers --depth--> pending

#include "factors.cuh"
#include "marching.cuh"

using Down = Sweep<rows_per_thread, Config::row_taps, Config::row_stride, Config::row_dilation>;
using Across = Sweep<columns_per_thread, Config::column_taps, Config::column_stride,
                     Config::column_dilation * channels, Config::lead>;
using Taps = TapsArgument<factor_weights>;

constexpr int pitch = Config::patch_columns, strip_pitch = threads_across * columns_per_thread;

struct Shared {
  MarchSpace march;
  Packed<Accumulator, Config::patch_rows * strip_pitch> strip;
  StagedTaps<factor_weights> taps;
};

template <bool skip_zeros>
DEVICE void filter_rows(const Accumulator* patch, const Weight* factor, Accumulator* strip) {
#pragma unroll
  for (int first = 0; first < Config::patch_rows; first += threads_down) {
    const int row = first + thread_down();
    if (first + threads_down > Config::patch_rows && row >= Config::patch_rows) break;
    Block<Accumulator, 1, columns_per_thread> line = {};
    accumulate<Sweep<1>, Across, pitch, skip_zeros>(line, patch + row * pitch + own_column() * Across::stride,
                                                    factor);
    line.write<strip_pitch>(strip + row * strip_pitch + own_column());
  }
}

template <class Care>
DEVICE void add_plane(const Care&, const Accumulator* patch, const Weight* factors, Accumulator* strip,
                      Pending& pending) {
  filter_rows<Care::skips_zeros>(patch, factors + column_factor, strip);
  __syncthreads();
  Sums plane = {};
  accumulate<Down, Sweep<columns_per_thread>, strip_pitch, Care::skips_zeros>(
      plane, strip + own_row() * Down::stride * strip_pitch + own_column(), factors + row_factor);
#pragma unroll
  for (int slot = 0; slot < depth_taps; ++slot) {
    const Weight weight = factors[depth_taps - 1 - slot];
    const Sums carried = slot + 1 < depth_taps ? pending[least(slot + 1, depth_taps - 1)] : Sums{};
    Sums::for_each([&](int row, int column) {
      pending[slot].at[row][column] =
          add_term<Care::skips_zeros>(weight, plane.at[row][column], carried.at[row][column]);
    });
  }
}

// x is not `__restrict__`, or ptxas would put off the loads of the next plane until after the step's barrier.
extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    separable_volume(const Input* x, Output* __restrict__ out, const __grid_constant__ Problem problem,
                     const __grid_constant__ Tiling tiling, const __grid_constant__ Taps taps) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  const Weight* factors = factor_taps(problem, taps, shared.taps.at);

  with_care(x, problem, locate_factors(taps), origin, [&](auto& care) {
    march(x, out, problem, tiling, origin, shared.march, care,
          [&](const Accumulator* patch, Pending& pending) {
            add_plane(care, patch, factors, shared.strip.at, pending);
          });
  });
}
